"""Timing trial steps and predictions, so that the whole command fits into `--time`."""

import math
import time
from collections.abc import Callable

from triplegan.data import Dataset
from triplegan.features.extraction import measure_image_seconds
from triplegan.features.teacher import Teacher
from triplegan.inference.model import Model
from triplegan.recipes.backbone_selection import REPORT_IMAGE_COUNT
from triplegan.training import report
from triplegan.training.baseline import BASELINE_TIME_FRACTION
from triplegan.training.budget import Budget
from triplegan.training.trainer import Trainer
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_duration

MIN_STEP_COUNT = 20


def check_time_budget(budget: Budget, trainer: Trainer) -> None:
    """Refuse a `--time` that is too short for MIN_STEP_COUNT steps. The trainer's state is restored."""
    assert budget.seconds is not None
    initial_state = {name: tensor.clone() for name, tensor in trainer.state_dict().items()}
    is_cpu = trainer.device.type == "cpu"
    for _ in range(2 if is_cpu else 3):  # the first steps load kernels and capture CUDA graphs
        start_time = time.monotonic()
        for loss in trainer.step(0.9).values():
            loss.item()  # synchronizes with the device
        step_seconds = time.monotonic() - start_time
        if is_cpu and step_seconds > 2:
            break
    trainer.load_state_dict(initial_state)
    required = budget.elapsed_seconds + MIN_STEP_COUNT * step_seconds + budget.reserved_seconds
    (required,) = trainer.ranks.all_reduce_max(required / (1 - BASELINE_TIME_FRACTION))
    if required > budget.seconds:
        raise UserError(
            f"--time {format_duration(budget.seconds)} is too short for this job on this machine. "
            f"Give at least --time {5 * math.ceil(1.2 * required / 5)}s."
        )


def estimate_final_seconds(
    create_model: Callable[[], Model],
    data: Dataset,
    teacher: Teacher | None,
    has_report: bool,
    has_baseline: bool,
) -> float:
    """The duration of calibration and the report, extrapolated from classifying a few images."""
    start_time, model = time.monotonic(), create_model()
    snapshot_seconds, image_seconds = time.monotonic() - start_time, 0.0
    pixels = data.train.pixels[: 64 if model.device.type == "cpu" else model.batch_size]
    for _ in range(2 if "classifier" in model.nets else 0):  # the first pass is a warm-up
        start_time = time.monotonic()
        model.predict_probabilities(pixels)
        image_seconds = (time.monotonic() - start_time) / len(pixels)
    if not has_report:
        return snapshot_seconds + image_seconds * len(data.val)
    # With a backbone, the features of held-out images are cached by now, and those of samples are not.
    backbone_seconds = (
        REPORT_IMAGE_COUNT * measure_image_seconds(teacher.net, data.format.channels) if teacher else 0
    )
    image_count = report.count_classified_images(data, has_baseline, model)
    return (
        2 * snapshot_seconds + report.REPORT_OVERHEAD_SECONDS + backbone_seconds + image_seconds * image_count
    )
