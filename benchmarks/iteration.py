"""Time a full-game `v2-cifar10` iteration: the literal transcription, then the library.

Each runs in a separate process, in fp32 and eager mode unless a flag is set, on random images.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from literal_v2 import LiteralV2

from triplegan.methods import TripleGANMethod
from triplegan.nets.base import InputSpec
from triplegan.recipes.config import ComputeConfig
from triplegan.recipes.presets import PRESETS, scale_network_widths
from triplegan.training.cuda_graphs import CudaGraphTrainer
from triplegan.training.sampler import BatchSource
from triplegan.training.trainer import Trainer
from triplegan.utils.devices import configure_malloc, get_thread_count, select_device

SHAPE = InputSpec(channels=3, height=32, width=32, classes=10)
STEP_INDEX = 100_000  # at this step, every loss weight has reached its final value
WARM_UP_BATCH_SIZE = 2


def create_random_batches(device: torch.device) -> BatchSource:
    pixels = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8)
    return BatchSource(pixels, np.arange(1000) % 10, SHAPE, device)


def build_v2_method(scale: float, batch_size: int) -> TripleGANMethod:
    """The preset's method, with its batches of 100 and their labeled subsets of 10 resized in proportion."""
    method = scale_network_widths(PRESETS["v2-cifar10"]().method, scale)
    labeled_count = max(1, batch_size // 10)
    assert isinstance(method, TripleGANMethod)
    return method.replace(
        regularizer=method.regularizer.replace(
            labeled_batch=labeled_count, unlabeled_batch=batch_size - labeled_count
        ),
        batch=batch_size,
        true_pairs=labeled_count,
        pseudo_pairs=batch_size - labeled_count,
        pseudo_batch=batch_size,
        classifier_pairs=batch_size,
    )


def build_literal_iteration(options: argparse.Namespace, batch_size: int) -> Callable[[], object]:
    game = LiteralV2(create_random_batches(options.device), options.device, options.scale, batch_size)
    return lambda: list(game.iteration(STEP_INDEX))


def build_library_iteration(options: argparse.Namespace, batch_size: int) -> Callable[[], object]:
    configure_malloc()  # as the command does
    compute = ComputeConfig(
        threads=options.threads, precision=options.precision, compile=options.compile, graphs=options.graphs
    )
    trainer_class = CudaGraphTrainer if options.graphs else Trainer
    method = build_v2_method(options.scale, batch_size)
    trainer = trainer_class(method, SHAPE, create_random_batches(options.device), compute=compute)
    if options.compile:
        for player in trainer.players.values():
            player.compile()
    progress = STEP_INDEX / PRESETS["v2-cifar10"]().steps
    return lambda: trainer.step(progress)


IMPLEMENTATIONS = {"literal": build_literal_iteration, "triplegan": build_library_iteration}


def measure_iteration(name: str, options: argparse.Namespace) -> tuple[float, float, float]:
    """The median seconds and CPU seconds per iteration, and the peak memory in GB."""
    torch.set_num_threads(options.threads)
    on_cpu = options.device.type == "cpu"
    if on_cpu:  # a full-size iteration takes minutes, and a tiny one loads the same kernels
        IMPLEMENTATIONS[name](options, WARM_UP_BATCH_SIZE)()
    run_iteration = IMPLEMENTATIONS[name](options, options.batch)
    warm_up_count, times = 0 if on_cpu and not options.compile else 5, []
    for _ in range(warm_up_count + (options.repeats or (1 if on_cpu else 20))):
        start_time, cpu_start_time = time.perf_counter(), time.process_time()
        run_iteration()
        if not on_cpu:
            torch.accelerator.synchronize(options.device)
        times.append((time.perf_counter() - start_time, time.process_time() - cpu_start_time))
    if options.device.type == "cuda":
        peak_memory = torch.cuda.max_memory_reserved(options.device)
    else:
        unit_bytes = 1 if sys.platform == "darwin" else 1024
        peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
    seconds, cpu_seconds = np.median(times[warm_up_count:], 0)
    return seconds, cpu_seconds, peak_memory / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the networks' widths")
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--device", type=select_device, default="cpu")
    parser.add_argument("--threads", type=int, default=get_thread_count())
    parser.add_argument("--repeats", type=int, help="timed iterations (default: 1 on a CPU, otherwise 20)")
    parser.add_argument("--only", choices=IMPLEMENTATIONS)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="for the library only")
    parser.add_argument("--compile", action="store_true", help="for the library only")
    parser.add_argument("--graphs", action="store_true", help="for the library only")
    options = parser.parse_args()

    print(f"{options.device}, {options.threads} threads, scale {options.scale:g}, batch {options.batch}\n")
    print("| Code | Seconds per iteration | Speed | CPU seconds | Peak memory (GB) |")
    print("|---|--:|--:|--:|--:|")
    baseline_seconds = None
    for name in [options.only] if options.only else IMPLEMENTATIONS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            seconds, cpu_seconds, peak_memory = executor.submit(measure_iteration, name, options).result()
        baseline_seconds = baseline_seconds or seconds
        speedup = baseline_seconds / seconds
        print(
            f"| {name} | {seconds:.3f} | {speedup:.2f}x | {cpu_seconds:.1f} | {peak_memory:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
