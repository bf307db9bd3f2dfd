"""Test error of the default recipe and its baselines, on benchmarks and on stress variants of them.

Prints the tables of docs/results.md. DATA is a directory that contains mnist/, fashion-mnist/, eurosat/,
flowers/, tiny-imagenet/ and cifar10/. Every run starts with an empty feature cache. To resume, run it
again with the same --out.
"""

import argparse
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from measurement import format_table, get_cached, run_triplegan
from sklearn.decomposition import PCA
from sklearn.semi_supervised import LabelSpreading

from triplegan.data import UNLABELED, DataOptions, load_dataset

Arrays = dict[str, np.ndarray]  # by .npz key
SCRATCH_OPTIONS = ["--backbone", "none"]
SUPERVISED_OPTIONS = [*SCRATCH_OPTIONS, "--method", "classifier", "--regularizer", "none"]
ARMS = {
    "default": [],
    "scratch": SCRATCH_OPTIONS,
    "labels-alone": SUPERVISED_OPTIONS,
    "no-gan": [*SCRATCH_OPTIONS, "--method", "classifier"],
    "label-spreading": [],
    "no-eq13": [*SCRATCH_OPTIONS, "--set", "method.synthetic=0"],
    "no-eq16": [*SCRATCH_OPTIONS, "--set", "method.adversarial=0"],
    "bad-generator": [*SCRATCH_OPTIONS, "--method", "ugan"],
    "gan-afterwards": [*SCRATCH_OPTIONS, "--set", "method.pretrain=0.7", "--set", "method.anchor.start=0.6"],
    "resnet-50": ["--backbone", "microsoft/resnet-50"],
}
REFERENCE_STEP_COUNT = 1000


@dataclass(frozen=True)
class Case:
    dataset: str
    label_count: int
    time: str
    short_time: str  # for comparisons, which need many runs
    seed_count: int = 1  # in the first table
    transform: Callable[[Arrays, int, Path], Arrays] | None = None  # takes `label_count` and DATA


def select_rows(arrays: Arrays, rows: np.ndarray, labeled_rows: np.ndarray) -> Arrays:
    y = np.where(np.isin(np.arange(len(arrays["y_train"])), labeled_rows), arrays["y_train"], UNLABELED)
    return arrays | {"x_train": arrays["x_train"][rows], "y_train": y[rows]}


def group_by_class(arrays: Arrays) -> list[np.ndarray]:
    return [np.flatnonzero(arrays["y_train"] == label) for label in np.unique(arrays["y_train"])]


def select_balanced(groups: list[np.ndarray], count: int) -> np.ndarray:
    return np.concatenate([rows[: count // len(groups)] for rows in groups])


def make_long_tailed(arrays: Arrays, label_count: int, _: Path, imbalanced_labels: bool) -> Arrays:
    groups = group_by_class(arrays)
    fractions = np.geomspace(1, 1 / 50, len(groups))
    groups = [rows[: round(fraction * len(rows))] for rows, fraction in zip(groups, fractions, strict=True)]
    counts = np.ceil(label_count * fractions / fractions.sum()).astype(int)
    imbalanced_rows = np.concatenate([rows[:count] for rows, count in zip(groups, counts, strict=True)])
    labeled_rows = imbalanced_rows if imbalanced_labels else select_balanced(groups, label_count)
    return select_rows(arrays, np.concatenate(groups), labeled_rows)


def add_out_of_distribution(arrays: Arrays, label_count: int, data_directory: Path) -> Arrays:
    count, side, _, channels = arrays["x_train"].shape
    arrays = select_rows(arrays, np.arange(count), select_balanced(group_by_class(arrays), label_count))
    other_path = data_directory / ("cifar10" if channels == 3 else "fashion-mnist")
    outliers = load_dataset(DataOptions(path=str(other_path), size=str(side))).train.pixels[: count * 3 // 7]
    return arrays | {
        "x_train": np.concatenate([arrays["x_train"], outliers]),
        "y_train": np.concatenate([arrays["y_train"], np.full(len(outliers), UNLABELED)]),
    }


def select_two_classes(arrays: Arrays, label_count: int, _: Path) -> Arrays:
    groups, test_mask = group_by_class(arrays)[3:9:5], np.isin(arrays["y_test"], [3, 8])
    arrays = select_rows(arrays, np.concatenate(groups), select_balanced(groups, label_count // 5))
    return arrays | {name: arrays[name][test_mask] for name in ("x_test", "y_test")}


def subsample_images(arrays: Arrays, label_count: int, _: Path, image_count: int) -> Arrays:
    groups = group_by_class(arrays)
    return select_rows(arrays, select_balanced(groups, image_count), select_balanced(groups, label_count))


TRANSFORMS = {
    "long-tailed-pool": partial(make_long_tailed, imbalanced_labels=False),
    "long-tailed-labels": partial(make_long_tailed, imbalanced_labels=True),
    "foreign": add_out_of_distribution,
    "two-classes": select_two_classes,
    "1000-images": partial(subsample_images, image_count=1000),
    "no-unlabeled": partial(subsample_images, image_count=100),
}
BENCHMARKS = {
    "mnist-100": Case("mnist", 100, "5m", "1m", seed_count=3),
    "mnist-20": Case("mnist", 20, "5m", "1m", seed_count=3),
    "fashion-250": Case("fashion-mnist", 250, "5m", "1m", seed_count=3),
    "eurosat-100": Case("eurosat", 100, "10m", "1m", seed_count=3),
    "flowers-25": Case("flowers", 25, "10m", "1m", seed_count=3),
    "tiny-imagenet-50": Case("tiny-imagenet", 50, "10m", "1m", seed_count=3),
    "cifar10-4000": Case("cifar10", 4000, "20m", "3m"),
}
STRESS_CASES = {
    f"{dataset}-{name}": Case(dataset, 100, "40s", "40s", transform=transform)
    for dataset in ("mnist", "eurosat")
    for name, transform in TRANSFORMS.items()
}
CASES = BENCHMARKS | STRESS_CASES


@dataclass(frozen=True)
class Study:
    """One table, with a row for each case and a column for each arm."""

    cases: list[str]
    arms: list[str]
    use_short_time: bool = False
    use_all_seeds: bool = False  # or only seed 0


COMPARED_ARMS = ["scratch", "no-gan", "labels-alone"]
STUDIES = {
    "headline": Study([*BENCHMARKS], ["default", "scratch", "label-spreading"], use_all_seeds=True),
    "equal-time": Study([*BENCHMARKS], COMPARED_ARMS),
    "short-time": Study([*BENCHMARKS], COMPARED_ARMS, use_short_time=True),
    "ablations": Study(
        ["mnist-100", "eurosat-100"],
        ["scratch", "no-eq13", "no-eq16", "bad-generator", "gan-afterwards"],
        use_short_time=True,
    ),
    "awkward": Study([*STRESS_CASES], ["default", "scratch", "labels-alone"]),
}


def prepare_data(case: Case, seed: int, data_directory: Path, output_directory: Path) -> DataOptions:
    path = str(data_directory / case.dataset)
    if case.transform is None:
        return DataOptions(path=path, keep_labels=case.label_count)
    data, transformed_file = load_dataset(DataOptions(path=path)), output_directory / "transformed.npz"
    train = data.train.take(np.random.default_rng(seed).permutation(len(data.train)))
    arrays = {"x_train": train.pixels, "y_train": train.labels}
    arrays |= {"x_test": data.test.pixels, "y_test": data.test.labels}
    np.savez(transformed_file, **case.transform(arrays, case.label_count, data_directory))
    return DataOptions(path=str(transformed_file))


def measure_training(data: DataOptions, run: Path, *options: object) -> dict[str, float]:
    shutil.rmtree(run, ignore_errors=True)  # a resumed run's time would not be comparable
    label_options = ["--keep-labels", data.keep_labels] if data.keep_labels else []
    os.environ["TRIPLEGAN_CACHE"] = str(run.parent / "cache")
    shutil.rmtree(run.parent / "cache", ignore_errors=True)
    measurement = run_triplegan("train", data.path, *label_options, "--out", run, *options)
    summary = json.loads((run / "summary.json").read_text())
    result = {"error": summary["error"], "seconds": measurement.seconds, "gigabytes": measurement.gigabytes}
    return result | ({"probe_error": summary["linear_probe"]["error"]} if summary["linear_probe"] else {})


def measure_label_spreading(options: DataOptions, seed: int) -> dict[str, float]:
    data = load_dataset(options, seed)
    x, x_test = (split.pixels.reshape(len(split), -1).astype(np.float32) for split in (data.train, data.test))
    pca = PCA(50, random_state=seed).fit(x)
    model = LabelSpreading(kernel="knn", alpha=0.99, max_iter=200).fit(pca.transform(x), data.train.labels)
    return {"error": 1 - model.score(pca.transform(x_test), data.test.labels)}


def measure_arm(
    case_name: str, time: str, arm: str, seed: int, options: argparse.Namespace
) -> tuple[Path, dict[str, float]]:
    run = options.out / f"{case_name}-{time}-{arm}-{seed}"

    def measure_uncached() -> dict[str, float]:
        data = prepare_data(CASES[case_name], seed, options.data, options.out)
        if arm == "label-spreading":
            return measure_label_spreading(data, seed)
        return measure_training(data, run, "--time", time, "--seed", seed, *ARMS[arm])

    return run, get_cached(Path(f"{run}.json"), measure_uncached)


def score_samples(case: Case, run: Path, options: argparse.Namespace) -> dict[str, float]:
    """Score with two independent classifiers: one trained on all true labels, one on samples only."""
    data, reference_run = options.data / case.dataset, options.out / f"judge-{case.dataset}"
    train_options = [*SUPERVISED_OPTIONS, "--steps", REFERENCE_STEP_COUNT, "--seed", 100]
    train_reference = partial(measure_training, DataOptions(path=str(data)), reference_run, *train_options)
    reference = get_cached(reference_run.with_suffix(".json"), train_reference)
    evaluate_options = ["--samples", "--features", "none", "--judge", reference_run, "--json"]
    scores = json.loads(run_triplegan("evaluate", run, data, *evaluate_options).output)["samples"]
    shutil.rmtree(sample_directory := options.out / "samples", ignore_errors=True)
    run_triplegan("sample", run, "--out", sample_directory, "--per-class", 1000)
    samples = DataOptions(path=str(sample_directory))
    synthetic = measure_training(samples, options.out / "synthetic-only", "--test", data, *train_options)
    return scores | {"judge": reference["error"], "pupil": synthetic["error"]}


def build_error_table(study: Study, options: argparse.Namespace) -> str:
    rows, arms = [], options.arms or study.arms
    for name in options.cases or study.cases:
        case = CASES[name]
        time = options.time or (case.short_time if study.use_short_time else case.time)
        seeds = range(options.seeds or (case.seed_count if study.use_all_seeds else 1))
        results = [[measure_arm(name, time, arm, seed, options)[1] for seed in seeds] for arm in arms]
        cells = [format_errors([result["error"] for result in arm_results]) for arm_results in results]
        costs = [max(result.get(key, 0) for result in chain(*results)) for key in ("seconds", "gigabytes")]
        probe_errors = [result["probe_error"] for result in results[0] if "probe_error" in result]
        rows.append([name, time, *cells, format_errors(probe_errors), *(f"{cost:.1f}" for cost in costs)])
    return format_table(["Case", "Time", *arms, "linear probe", "Longest, s", "Peak, GB"], rows)


def format_errors(errors: list[float]) -> str:
    per_seed = ", ".join(f"{error:.2%}" for error in errors)
    return f"{np.mean(errors):.2%} ({per_seed})" if len(errors) > 1 else per_seed


def build_sample_table(options: argparse.Namespace) -> str:
    rows = []
    for name in options.cases or BENCHMARKS:
        run, _ = measure_arm(name, options.time or CASES[name].time, "default", 0, options)
        scores = get_cached(Path(f"{run}-samples.json"), partial(score_samples, CASES[name], run, options))
        rates = scores["in_class"]["rate"], scores["judge"], scores["pupil"]
        metrics = scores["diversity"]["ratio"], *map(scores["nearest"].get, ("median", "held_out_median"))
        rows.append([name, *(f"{rate:.1%}" for rate in rates), *(f"{value:.3f}" for value in metrics)])
    header = ["In class", "Reference error", "Synthetic-only error", "Diversity", "Nearest", "Test's nearest"]
    return format_table(["Case", *header], rows)


def main() -> None:
    tables = [*STUDIES, "samples"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    overrides = parser.add_argument_group("overrides of each table's defaults")
    overrides.add_argument("--cases", nargs="+", choices=CASES)
    overrides.add_argument("--arms", nargs="+", choices=ARMS)
    overrides.add_argument("--seeds", type=int)
    overrides.add_argument("--time")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    for name in options.tables:
        text = build_sample_table(options) if name == "samples" else build_error_table(STUDIES[name], options)
        print(f"## {name}\n\n{text}\n", flush=True)


if __name__ == "__main__":
    main()
