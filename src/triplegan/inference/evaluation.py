"""Evaluation of a trained model on a dataset, and the scores as text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from triplegan.data import UNLABELED, Dataset, Split, hash_images
from triplegan.data.subsets import get_scored_split
from triplegan.inference.metrics.classification import compute_classification_scores, sort_classes_by_recall
from triplegan.inference.metrics.generation import SampleOptions, compute_sample_scores
from triplegan.inference.model import Model
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_percent, format_truncated_list

MAX_LISTED_CLASSES = 20  # in the text output; the JSON output lists all classes


def evaluate_model(model: Model, data: Dataset, samples: SampleOptions | None) -> dict[str, Any]:
    """Score the classifier and, with `samples`, the generator. `data` must be in the model's format."""
    data = data.exclude_from_scores(model.trained_on)
    scores: dict[str, Any] = {"error": None, "count": 0, "scored_on": None, "excluded": data.excluded}
    if samples is None or "classifier" in model.nets:
        _ = model.classifier  # raises UserError if the model has no classifier
        if (scored := get_scored_split(data)) is None:
            labeled = data.train.take(data.train.labels != UNLABELED)
            is_seen = np.isin(hash_images(labeled.pixels), model.trained_on)
            scores["excluded"] |= {"labeled": int(is_seen.sum())} if is_seen.any() else {}
            scored = "labeled", labeled.take(~is_seen)
        name, split = scored
        if len(split):
            scores |= _score_classifier(model, split, data.classes) | {"scored_on": name}
        elif samples is None:
            raise UserError(
                "There is nothing to score: every image is unlabeled or was a labeled training image. "
                "Label other images, one directory per class, and pass them as DATA or --test."
            )
    return scores | ({"samples": compute_sample_scores(model, data, samples)} if samples else {})


def _score_classifier(model: Model, split: Split, classes: list[str]) -> dict[str, Any]:
    model_classes = model.metadata.classes
    if unknown := [repr(classes[label]) for label in np.unique(split.labels) if label >= len(model_classes)]:
        class_list = format_truncated_list([*map(repr, model_classes)], 10)
        raise UserError(
            f"The model has no class {format_truncated_list(unknown)}; its classes are {class_list}. "
            "Correct the spelling, remove those images, or add the class with `triplegan train --from`."
        )
    probabilities = model.predict_probabilities(split)
    scores = compute_classification_scores(probabilities, split.labels, model_classes)
    return scores | {"calibrated": model.metadata.temperature is not None}


def format_error_rate(scores: Mapping[str, Any]) -> str:
    low, high = scores["interval"]
    return (
        f"Error: {format_percent(scores['error'])} on {scores['count']:,} {scores['scored_on']} images "
        f"(95% interval {format_percent(low)} to {format_percent(high)})."
    )


def format_exclusions(scores: Mapping[str, Any]) -> list[str]:
    return [
        f"{count:,} {split} images are not scored, because the model was trained on their labels."
        for split, count in scores["excluded"].items()
    ]


def format_scores(scores: Mapping[str, Any]) -> str:
    lines = [*_format_class_scores(scores)] if scores["count"] else ["There is no estimate of the error."]
    if "samples" in scores:
        lines += ["", *_format_sample_scores(scores["samples"])]
    return "\n".join(lines)


def _format_class_scores(scores: Mapping[str, Any]) -> Iterator[str]:
    yield format_error_rate(scores)
    yield from format_exclusions(scores)
    yield f"Balanced error (mean over classes): {format_percent(scores['balanced_error'])}."
    state = "calibrated" if scores["calibrated"] else "uncalibrated"
    yield f"Confidence is {state}; its expected calibration error is {scores['calibration_error']:.3f}."
    rows = [(name, entry) for name, entry in scores["per_class"].items() if entry["count"]]
    if is_truncated := len(rows) > MAX_LISTED_CLASSES:
        rows = sort_classes_by_recall(scores)[:MAX_LISTED_CLASSES]
    width = max(len("Class"), *(len(name) for name, _ in rows))
    yield f"\n{'Class':{width}}   Images   Recall  Precision"
    for name, entry in rows:
        recall, precision = format_percent(entry["recall"]), format_percent(entry["precision"])
        yield f"{name:{width}} {entry['count']:8,} {recall:>8} {precision:>10}"
    if is_truncated:
        yield f"These are the {MAX_LISTED_CLASSES} weakest classes; --json lists them all."


def _format_sample_scores(scores: Mapping[str, Any]) -> Iterator[str]:
    yield f"{scores['count']:,} samples" + (" of the bad generator:" if scores["generator"] == "bad" else ":")
    if in_class := scores["in_class"]:
        judge = "the --judge model" if in_class["judge"] == "independent" else "the model's own classifier"
        yield f"  In the requested class, according to {judge}: {format_percent(in_class['rate'])}"
    if (ratio := scores["diversity"]["ratio"]) is not None:
        yield f"  Pixel diversity relative to real images: {ratio:.2f}"
    nearest = scores["nearest"]
    median = nearest["held_out_median"]
    held_out = "" if median is None else f"; held-out images: {median:.3f}"
    yield (
        f"  Pixel distance to the nearest of {nearest['real_count']:,} real images: "
        f"median {nearest['median']:.3f}, minimum {nearest['least']:.3f}{held_out}"
    )
    for entry in scores["distances"]:
        metrics = f"Fréchet distance {entry['frechet_distance']:.1f}"
        if "fid" in entry:
            metrics = f"Inception Score {entry['inception_score']:.2f}, FID {entry['fid']:.1f}"
        reference = f"On {entry['features']}, against {entry['real_count']:,} real images"
        yield f"  {reference}: {metrics}, KID {entry['kid']:.4f}"
