"""Kill runs at random times, a third during a checkpoint write, and check that resuming is bit-exact."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measurement import COMMAND, run_triplegan

from triplegan.data import DataOptions, load_dataset

KILLS_PER_RUN = 10
STEP_COUNT = 150


def count_logged_steps(run: Path) -> int:
    metrics = run / "metrics.jsonl"
    return metrics.read_text().count("\n") if metrics.exists() else 0


def start_and_kill(command: list[object], run: Path, rng: random.Random, during_save: bool) -> bool:
    """Return whether the kill left a partially written checkpoint."""
    target_step = count_logged_steps(run) + rng.randint(1, 12)
    stale_files = set(run.glob("checkpoints/.*.partial"))

    def is_saving() -> bool:
        return bool(set(run.glob("checkpoints/.*.partial")) - stale_files)

    with subprocess.Popen([*COMMAND, *map(str, command)], stderr=subprocess.DEVNULL) as process:
        while count_logged_steps(run) < target_step or (during_save and not is_saving()):
            if process.poll() is not None:
                sys.exit(f"{run} ended with status {process.returncode} before it could be killed.")
            time.sleep(0.0005)
        if not during_save:
            time.sleep(rng.uniform(0, 0.1))
        process.kill()
    return is_saving()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help=f"each is killed {KILLS_PER_RUN} times")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, partial_count = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, digits = (
            Path(temporary_directory),
            load_dataset(DataOptions(path="demo", size="12"), 0).train,
        )
        np.savez(directory / "digits.npz", x=digits.pixels, y=digits.labels)
        train = ["train", directory / "digits.npz", "--keep-labels", 100, "--steps", STEP_COUNT]
        train += ["--set", "checkpoint_every=2", "--set", "log_every=1", "--out"]
        run_triplegan(*train, directory / "reference")
        expected = (directory / "reference" / "model.safetensors").read_bytes()
        for run in (directory / f"run-{number}" for number in range(options.runs)):
            for index in range(KILLS_PER_RUN):
                command = ["resume", run] if index else [*train, run]
                partial_count += start_and_kill(command, run, rng, index % 3 == 1)
            run_triplegan("resume", run)
            if (run / "model.safetensors").read_bytes() != expected or count_logged_steps(run) != STEP_COUNT:
                sys.exit(f"{run.name} differs from the reference run.")
    kill_count = options.runs * KILLS_PER_RUN
    print(f"{kill_count} kills, {partial_count} of them during a save: all runs ended bit-identical.")


if __name__ == "__main__":
    main()
