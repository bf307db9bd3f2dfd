"""Compare the test error with suggested labels (active learning) and with random labels.

For each seed it trains four models: on random labels, on suggested labels, and from the latter with a
second round of random or suggested labels. DATA's labels simulate the annotator. To resume, run it
again with the same --out.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from measurement import get_cached, run_triplegan

from triplegan.data import UNLABELED, DataOptions, Dataset, load_dataset, write_table
from triplegan.inference.model import Model
from triplegan.utils.files import write_atomically, write_bytes

# Each arm and its parent arm, whose labels and model it starts from.
ARMS = {"random": None, "suggested": None, "then-random": "suggested", "then-suggested": "suggested"}


def read_indices(table: Path) -> list[int]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return [int(row["path"]) for row in csv.DictReader(file)]


def select_indices(
    arm: str, directory: Path, seed: int, data: Dataset, options: argparse.Namespace
) -> list[int]:
    """The images that are labeled in this arm, including those of its parent arm."""
    parent_arm = ARMS[arm]
    if arm.endswith("random"):
        known_indices = read_indices(directory / f"{parent_arm}.csv") if parent_arm else []
        candidates = np.setdiff1d(np.arange(len(data.train)), known_indices)
        new_indices = np.random.default_rng(seed).choice(candidates, options.count, replace=False)
        return [*new_indices.tolist(), *known_indices]
    template = directory / f"{arm}-blank.csv"
    for stale_file in (template, template.with_suffix(".png")):
        stale_file.unlink(missing_ok=True)
    parent_options = (
        ["--labels", directory / f"{parent_arm}.csv", "--model", directory / parent_arm] if parent_arm else []
    )
    pool = options.out / "pool.npz"
    run_triplegan(
        "suggest", pool, "--count", options.count, "--seed", seed, "--out", template, *parent_options
    )
    return read_indices(template)


def measure_arm(arm: str, seed: int, data: Dataset, options: argparse.Namespace) -> dict[str, float]:
    directory, parent_arm = options.out / f"seed-{seed}", ARMS[arm]
    run, table = directory / arm, directory / f"{arm}.csv"
    if not table.exists():
        indices = select_indices(arm, directory, seed, data, options)
        rows = [(str(index), data.classes[data.train.labels[index]]) for index in indices]
        write_table(table, ["path", "label"], rows)
    if (run / "config.json").exists():
        run_triplegan("resume", run)
    else:
        budget_options = ["--steps", options.steps] if options.steps else ["--time", options.time]
        parent_options = ["--from", directory / parent_arm] if parent_arm else []
        inputs = [options.out / "pool.npz", "--labels", table]
        run_triplegan("train", *inputs, "--seed", seed, "--out", run, *budget_options, *parent_options)
    # `evaluate` is not used: the labels may lack a class, whose test images must then count as errors.
    model = Model.load(run)
    predicted = np.array(model.metadata.classes)[model.predict_probabilities(data.test).argmax(1)]
    error = float(np.mean(predicted != np.array(data.classes)[data.test.labels]))
    return {"error": error, "classes": len(model.metadata.classes)}


def get_error(arm: str, seed: int, data: Dataset, options: argparse.Namespace) -> float:
    result = options.out / f"seed-{seed}" / f"{arm}.json"
    return get_cached(result, lambda: measure_arm(arm, seed, data, options))["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="DATA with a test split, and a label for every training image")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=50, help="labels per round")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--time", default="2m", help="budget per run")
    parser.add_argument("--steps", type=int, help="instead of --time")
    options = parser.parse_args()

    data = load_dataset(DataOptions(path=options.data))
    if not len(data.test) or (data.train.labels == UNLABELED).any() or data.train.pixels.dtype != np.uint8:
        parser.error("DATA needs 8-bit images, a test split, and a label for every training image.")
    settings = json.dumps([data.compute_fingerprint(), options.count, options.steps or options.time]).encode()
    if not (settings_file := options.out / "settings.json").exists():
        # The commands receive only this file, so they read neither hidden labels nor test images.
        with write_atomically(options.out / "pool.npz") as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, x=data.train.pixels)
        write_bytes(settings_file, settings)
    elif settings_file.read_bytes() != settings:
        parser.error(f"{options.out} was started with other data or options. Choose another --out.")

    errors = np.array(
        [[get_error(arm, seed, data, options) for arm in ARMS] for seed in range(options.seeds)]
    )
    print("| Labels | Mean test error | Each seed |\n|---|---|---|")
    for arm, arm_errors in zip(ARMS, errors.T, strict=True):
        print(f"| {arm} | {arm_errors.mean():.1%} | {', '.join(f'{error:.1%}' for error in arm_errors)} |")
    first_ratio, second_ratio = errors.mean(0)[1::2] / errors.mean(0)[::2]
    print(f"\nSuggested over random error: {first_ratio:.2f} in round 1, {second_ratio:.2f} in round 2.")


if __name__ == "__main__":
    main()
