"""Throughput of a step of the default recipe, as a fraction of that of a large matrix product.

Only convolutions and matrix products are counted, and every loss term is active. The matrix product
has the step's precision.
"""

import argparse
import time

import torch
from measurement import format_table
from torch.utils.flop_counter import FlopCounterMode

from triplegan.data import DataOptions, load_dataset
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.resolver import resolve_config
from triplegan.recipes.sizing import measure_flops
from triplegan.training.distributed import DistributedContext
from triplegan.training.model_builder import build_trainer
from triplegan.utils.devices import CPU, configure_malloc

PROGRESS = 0.9  # at which all loss terms are active
STEP_COUNT = 15
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--keep-labels", type=int, default=100)
    parser.add_argument("--time", default="5m", help="the budget that the recipe is sized for")
    parser.add_argument("--precision", choices=DTYPES, help="default: selected for this machine")
    options = parser.parse_args()

    configure_malloc()
    data = load_dataset(DataOptions(path=options.data, keep_labels=options.keep_labels))
    settings = [f"compute.precision={options.precision}"] if options.precision else []
    config = resolve_config(TrainOptions(time=options.time, settings=settings), data, None, CPU, None)
    trainer = build_trainer(config, data, CPU, DistributedContext(), None)
    with FlopCounterMode(display=False) as counter:
        trainer.step(PROGRESS)
    trainer.step(PROGRESS)

    start_time = time.perf_counter()
    for _ in range(STEP_COUNT):
        trainer.step(PROGRESS)
    seconds, operation_count = (time.perf_counter() - start_time) / STEP_COUNT, counter.get_total_flops()
    peak_flops = measure_flops(CPU, DTYPES[config.compute.precision])
    row = [
        f"{torch.get_num_threads()}",
        config.compute.precision,
        f"{operation_count / 1e9:.1f}",
        f"{seconds:.3f}",
        f"{peak_flops / 1e9:.0f}",
        f"{operation_count / seconds / peak_flops:.0%}",
    ]
    header = ["Threads", "Precision", "GFLOP per step", "Seconds", "Matrix product, GFLOP/s", "Utilization"]
    print(format_table(header, [row]))


if __name__ == "__main__":
    main()
