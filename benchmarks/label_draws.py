"""Test error and confidence of a finished `--keep-labels` run, and of its classifier under other seeds.

With a frozen backbone, the classifier does not depend on the game. Fitting its head again on another
seed's labels, at the run's resolution and image count, therefore gives the classifier of that seed's run.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from measurement import format_table

from triplegan.data import UNLABELED, Dataset, load_dataset
from triplegan.features.extraction import extract_split_features
from triplegan.features.teacher import Teacher
from triplegan.inference.model import Model
from triplegan.training.distributed import DistributedContext
from triplegan.training.run_directory import RunDirectory
from triplegan.training.teacher_training import train_teacher
from triplegan.utils.devices import CPU, configure_malloc

MIN_CONFIDENCE = 0.9
NOISY_LABEL_COUNT, WRONG_LABEL_COUNT, REVIEWED_LABEL_COUNT = 100, 10, 12


def score_predictions(probabilities: np.ndarray, labels: np.ndarray) -> list[float]:
    """The error, the fraction of confident predictions, and the error among those."""
    is_wrong, is_confident = probabilities.argmax(1) != labels, probabilities.max(1) >= MIN_CONFIDENCE
    return [is_wrong.mean(), is_confident.mean(), is_wrong[is_confident].sum() / max(1, is_confident.sum())]


def score_teacher(teacher: Teacher, data: Dataset) -> list[float]:
    features, fit = extract_split_features(teacher.net, data.test), teacher.fit
    validated_labels = data.train.labels[teacher.indices[fit.validated_indices]]
    return [
        *score_predictions(teacher.net.compute_logits(features).softmax(1).numpy(), data.test.labels),
        np.mean(teacher.compute_probe_logits(features).argmax(1).numpy() != data.test.labels),
        np.mean(fit.out_of_fold_probabilities.argmax(1).numpy() != validated_labels),
    ]


def corrupt_labels(data: Dataset, seed: int) -> tuple[Dataset, np.ndarray]:
    rng, labels = np.random.default_rng(seed), data.train.labels.copy()
    rows = rng.choice(np.flatnonzero(labels != UNLABELED), WRONG_LABEL_COUNT, replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, len(data.classes), len(rows))) % len(data.classes)
    return replace(data, train=replace(data.train, labels=labels)), rows


def find_suspect_rows(teacher: Teacher, data: Dataset) -> np.ndarray:
    rows = teacher.indices[teacher.fit.validated_indices]
    probabilities = teacher.fit.out_of_fold_probabilities.numpy()[range(len(rows)), data.train.labels[rows]]
    return rows[probabilities.argsort()[:REVIEWED_LABEL_COUNT]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--label-noise", action="store_true", help="count the wrong labels that are found")
    options = parser.parse_args()
    configure_malloc()
    config = RunDirectory(options.run).read_config()

    def fit(data: Dataset, seed: int) -> Teacher:
        return train_teacher(config.backbone, data, None, CPU, DistributedContext(), seed)

    header, rows = ["Seed", "Error", "Confident", "Wrong among those"], []
    if config.backbone is None:
        test = load_dataset(config.origin.data, config.origin.seed).test
        scores = score_predictions(Model.load(options.run).predict_probabilities(test), test.labels)
        rows.append([str(config.origin.seed), *(f"{score:.2%}" for score in scores)])
    elif options.label_noise:
        header = ["Seed", f"Of {WRONG_LABEL_COUNT} wrong labels, among the first {REVIEWED_LABEL_COUNT}"]
        for seed in range(options.seeds):
            data = load_dataset(config.origin.data.replace(keep_labels=NOISY_LABEL_COUNT), seed)
            data, wrong_rows = corrupt_labels(data, seed)
            rows.append([str(seed), str(np.isin(wrong_rows, find_suspect_rows(fit(data, seed), data)).sum())])
    else:
        header += ["Linear probe", "Cross-validated"]
        for seed in range(options.seeds):
            data = load_dataset(config.origin.data, seed)
            rows.append([str(seed), *(f"{score:.2%}" for score in score_teacher(fit(data, seed), data))])
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
