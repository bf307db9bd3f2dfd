"""Select the automatic recipe's network widths, batch size and working resolution for a budget."""

import math
import time
from typing import NamedTuple

import torch

from triplegan.data import Dataset, ImageFormat
from triplegan.nets.base import InputSpec

# Cost of one step of the default game at width 32 and batch size 32 on 32 x 32 images, as the
# floating-point operations that a large matrix product performs in the same time.
STEP_OPERATIONS = 13e9
BASE_STEP_COUNT = 3000  # the budget, in such steps, for which that size is optimal
MIN_STEP_COUNT = 600  # below this, twice the steps at half the batch size give higher accuracy
MIN_STEP_SECONDS = 0.07  # overhead per step, independent of the device's throughput
OVERHEAD_SECONDS = 8  # of startup and the report
BF16_SPEEDUP = 1.5


class ModelSize(NamedTuple):
    width: int
    gan_width: int
    channel_multiple: int  # channels per vector register; batch norm is several times slower on a partial one
    batch_size: int  # labeled images per step; the other batch sizes are multiples of it
    step_count: float  # estimated from the budget
    resolution: int  # the working shape has at most resolution² pixels


def select_model_size(
    seconds: float | None, steps: int | None, device: torch.device, data: Dataset, bf16: bool
) -> ModelSize:
    """Doubling the width quadruples both the cost of a step and the optimal step count."""
    on_cpu = device.type == "cpu"
    batch_size = 32 if on_cpu else 128
    if seconds is not None:
        flops = measure_flops(device) * (BF16_SPEEDUP if bf16 else 1)
        base_step_seconds = STEP_OPERATIONS * batch_size / 32 / flops
        compute_ratio = seconds / base_step_seconds / BASE_STEP_COUNT
    else:
        compute_ratio = ((steps or 1) / BASE_STEP_COUNT) ** 2
    width = 8 * round(min(max(4 * compute_ratio**0.25, 3 if on_cpu else 8), 12 if on_cpu else 16))
    width = max(width, 8 * math.ceil(min(len(data.classes), 256) / 32))  # at least one feature per class
    side = 32 if compute_ratio < 0.1 else 64 if compute_ratio < 100 else 128 if compute_ratio < 2000 else 256
    side = side if on_cpu else max(side, 64)
    # The stages that larger images add are narrow, so the cost is linear in the side length, not the area.
    cost_factor = max(1, min(side, math.sqrt(data.format.height * data.format.width)) / 32)
    step_count: float = steps or 1
    if seconds is not None:
        step_seconds = max(base_step_seconds * (width / 32) ** 2, MIN_STEP_SECONDS)
        step_count = max(seconds - OVERHEAD_SECONDS, seconds / 2) / (step_seconds * cost_factor)
        if step_count < MIN_STEP_COUNT:
            batch_size, step_count = batch_size // 2, 2 * step_count
    return ModelSize(width, min(width, 64), 16 if bf16 else 8, batch_size, step_count, side)


def get_working_shape(image: ImageFormat, class_count: int, resolution: int) -> InputSpec:
    scale = min(1.0, resolution / math.sqrt(image.height * image.width))
    height, width = (max(8, round(length * scale)) for length in (image.height, image.width))
    return InputSpec(channels=image.channels, height=height, width=width, classes=class_count)


def measure_flops(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    side = 768 if device.type == "cpu" else 4096
    matrix, min_seconds = torch.ones(side, side, device=device, dtype=dtype), math.inf
    for _ in range(8):
        start_time = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return 2 * side**3 / min_seconds
