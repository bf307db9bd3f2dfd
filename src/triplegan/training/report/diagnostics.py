"""Detection of silent training failures, each with a remedy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from triplegan.training.run_directory import Record
from triplegan.utils.formatting import format_truncated_list

Summary = Mapping[str, Any]
Issues = Iterator[tuple[str, str, str]]  # kind, problem, remedy

MIN_EXPECTED_COUNT = 5  # classes with fewer expected predictions are not checked
MIN_PREDICTED_RATIO = 0.1  # relative to a class's expected prediction count
MIN_LABEL_COUNT = 5
MIN_DIVERSITY = 0.25  # relative to real images
MIN_CLASS_AGREEMENT = 0.5
MIN_ACCEPTANCE_RATE = 0.1


def diagnose(summary: Summary, records: Sequence[Record]) -> list[dict[str, str]]:
    """Return warnings, each with a machine-readable `kind` and the messages `problem` and `remedy`."""
    issues = [
        *_check_label_counts(summary),
        *_check_class_coverage(summary),
        *_check_samples(summary),
        *_check_acceptance_rate(records),
    ]
    return [{"kind": kind, "problem": problem, "remedy": remedy} for kind, problem, remedy in issues]


def _check_label_counts(summary: Summary) -> Issues:
    counts = summary["data"]["classes"]
    if rare := [f"{name!r} ({count})" for name, count in counts.items() if 0 < count < MIN_LABEL_COUNT]:
        yield (
            "few-labels",
            f"Classes with fewer than {MIN_LABEL_COUNT} labels: {format_truncated_list(rare)}.",
            "Their predictions and error estimates are unreliable. Label more of their images.",
        )


def _check_class_coverage(summary: Summary) -> Issues:
    """Compare each class's prediction count with its scored image count or, if low, its label frequency."""
    label_counts, predictions = summary["data"]["classes"], summary.get("unlabeled_predictions", {})
    per_label = sum(predictions.values()) / sum(label_counts.values())
    missing = []
    for name, count in label_counts.items():
        scored = summary.get("per_class", {}).get(name)
        if scored and scored["count"] >= MIN_EXPECTED_COUNT:
            expected, predicted = scored["count"], scored["predicted"]
        else:
            expected, predicted = count * per_label, predictions.get(name, 0)
        if expected >= MIN_EXPECTED_COUNT and predicted < MIN_PREDICTED_RATIO * expected:
            missing.append(repr(name))
    if missing:
        subject = "1 class" if len(missing) == 1 else f"{len(missing):,} classes"
        yield (
            "vanished-class",
            f"The classifier almost never predicts {subject}: {format_truncated_list(missing)}.",
            "Unless such images really are that rare, check their labels and add more, or train for longer.",
        )


def _check_samples(summary: Summary) -> Issues:
    if not (samples := summary.get("samples")):
        return
    ratios = samples["diversity"]
    collapsed = [repr(name) for name, ratio in ratios.items() if ratio is not None and ratio < MIN_DIVERSITY]
    if collapsed:
        scope = "" if len(collapsed) == len(ratios) else f" of {format_truncated_list(collapsed)}"
        yield (
            "collapsed-generator",
            f"Mode collapse: the generator's samples{scope} are nearly identical.",
            "Train for longer, or with another --seed. The classifier's scores remain valid.",
        )
    agreement = samples["own_classifier_agrees"]
    if agreement is not None and agreement < MIN_CLASS_AGREEMENT:
        yield (
            "off-class-samples",
            f"The model's own classifier assigns only {agreement:.0%} of the samples to the requested class.",
            "Train for longer before you use samples.",
        )


def _check_acceptance_rate(records: Sequence[Record]) -> Issues:
    accepted = [record["classifier/accepted"] for record in records if "classifier/accepted" in record]
    if not accepted:
        return
    window_means = [float(window.mean()) for window in np.array_split(accepted, min(10, len(accepted)))]
    last, peak = window_means[-1], max(window_means)
    if last < max(MIN_ACCEPTANCE_RATE, peak / 2):
        change = f"fell from {peak:.0%} to" if last < peak / 2 else "ended at"
        yield (
            "dry-pseudo-labels",
            f"The pseudo-label acceptance rate {change} {last:.0%}, so few unlabeled images are used.",
            "Train for longer, check that those images are of the labeled classes, "
            "or lower the threshold with --set method.regularizer.threshold=0.6.",
        )
