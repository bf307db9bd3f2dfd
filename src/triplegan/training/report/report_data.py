"""Post-training measurements: the values of `summary.json` and the images of the report page."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triplegan.data import UNLABELED, Dataset, Split, subsets
from triplegan.features.extraction import extract_split_features
from triplegan.features.teacher import Teacher
from triplegan.inference import figures
from triplegan.inference.figures import FigureRow
from triplegan.inference.metrics.classification import compute_classification_scores, compute_mcnemar_p_value
from triplegan.inference.metrics.pixel_metrics import compute_diversity, normalize_pixels, quantize_pixels
from triplegan.inference.model import Model, get_diagnostic_image_count
from triplegan.recipes.config import Config

MAX_SEARCH_VALUES = 2**26  # pixel values of the training images in the nearest-neighbor search
MAX_LABEL_ISSUES = 200
MAX_GALLERY_IMAGES = 12  # images in a gallery, and rows in a figure other than the grid


@dataclass
class ReportData:
    summary: dict[str, Any] = field(default_factory=dict)
    galleries: dict[str, np.ndarray] = field(default_factory=dict)  # images of summary[key]
    figures: dict[str, list[FigureRow]] = field(default_factory=dict)


def compute_report_data(
    config: Config, model: Model, data: Dataset, baseline: Model | None, teacher: Teacher | None
) -> ReportData:
    summary = dict.fromkeys(["error", "scored_on", "baseline", "linear_probe", "cross_validation"])
    report = ReportData(summary | {"count": 0, "excluded": data.excluded})
    image_count = get_diagnostic_image_count(model)
    labeled = subsets.subsample_labeled(data.train, image_count)
    if "classifier" in model.nets:
        report.summary["temperature"] = model.metadata.temperature
        _evaluate_classifier(report, model, data, baseline, teacher)
        _count_unlabeled_predictions(report, model, data.train, teacher)
        if teacher:
            _cross_validate(report, model, data.train, teacher)
        else:
            _rank_suspect_labels(report, model, labeled, model.predict_probabilities(labeled))
    if "generator" in model.nets:
        _evaluate_samples(report, config, model, data.train, labeled)
    if "bad_generator" in model.nets:
        report.figures["bad"] = figures.generate_grid(model, min(40, image_count), bad=True)
    if augmentations := figures.get_training_augmentations(config.method):
        examples = subsets.subsample_split(labeled, 4)
        copies = figures.augment_examples(
            model, np.asarray(examples.pixels), augmentations, figures.COLUMN_COUNT - 1
        )
        titles = [data.classes[label] for label in examples.labels]
        report.figures["augmented"] = list(map(FigureRow, titles, copies, strict=True))
    return report


def _evaluate_classifier(
    report: ReportData, model: Model, data: Dataset, baseline: Model | None, teacher: Teacher | None
) -> None:
    if (scored := subsets.get_scored_split(data)) is None:
        return
    name, split = scored
    probabilities = model.predict_probabilities(split)
    scores = compute_classification_scores(probabilities, split.labels, data.classes)
    report.summary |= {"scored_on": name} | scores
    is_correct = probabilities.argmax(1) == split.labels
    by_confidence = np.argsort(-probabilities.max(1), kind="stable")
    _add_gallery(report, "mistakes", model, split, probabilities, by_confidence[~is_correct[by_confidence]])
    references = {"baseline": baseline.predict_logits(split)} if baseline else {}
    if teacher:
        references["linear_probe"] = teacher.compute_probe_logits(extract_split_features(teacher.net, split))
    for key, logits in references.items():
        is_reference_correct = logits.argmax(1).numpy() == split.labels
        report.summary[key] = {
            "error": float(np.mean(~is_reference_correct)),
            "p_value": compute_mcnemar_p_value(is_correct, is_reference_correct),
        }


def _cross_validate(report: ReportData, model: Model, train: Split, teacher: Teacher) -> None:
    """Score the out-of-fold predictions for the labeled images, and rank the labels by them."""
    fit, classes = teacher.fit, model.metadata.classes
    split = train.take(teacher.indices[fit.validated_indices.numpy()])
    probabilities = fit.out_of_fold_probabilities.numpy()
    _rank_suspect_labels(report, model, split, probabilities)
    if len(split):
        scores = compute_classification_scores(probabilities, split.labels, classes)
        probe_error = np.mean(fit.probe_out_of_fold_probabilities.argmax(1).numpy() != split.labels)
        estimate = {key: scores[key] for key in ("error", "interval", "count")}
        report.summary["cross_validation"] = estimate | {"linear_probe_error": float(probe_error)}


def _rank_suspect_labels(report: ReportData, model: Model, labeled: Split, probabilities: np.ndarray) -> None:
    """Rank the labels by ascending predicted probability."""
    # Sum the other classes, because the label's probability may round to 1.
    is_other_class = np.arange(probabilities.shape[1]) != labeled.labels[:, None]
    other_probability = probabilities.sum(1, where=is_other_class)
    suspects = np.argsort(-other_probability, kind="stable")[: math.ceil(len(labeled) / 4)]
    report.summary["labels_checked"] = len(labeled)
    _add_gallery(report, "doubted_labels", model, labeled, probabilities, suspects)
    classes, alternatives = model.metadata.classes, np.where(is_other_class, probabilities, -1).argmax(1)
    report.summary["label_issues"] = [
        {
            "path": labeled.names[index],
            "label": classes[labeled.labels[index]],
            "suggested_label": classes[alternatives[index]],
            "score": float(other_probability[index]),
        }
        for index in suspects[:MAX_LABEL_ISSUES]
    ]


def _add_gallery(
    report: ReportData, key: str, model: Model, split: Split, probabilities: np.ndarray, ranked: np.ndarray
) -> None:
    """Add the first images of `ranked` as gallery `key`, each with its most probable other class."""
    entries, classes = [], model.metadata.classes
    for index in ranked[:MAX_GALLERY_IMAGES]:
        p, label = probabilities[index], split.labels[index]
        top_other_class = np.where(np.arange(len(p)) == label, -1, p).argmax()
        entry = {"path": split.names[index], "label": classes[label], "rival": classes[top_other_class]}
        entries.append(entry | {"rival_probability": float(p[top_other_class])})
    report.summary[key] = entries
    report.galleries[key] = normalize_pixels(split.pixels[ranked[:MAX_GALLERY_IMAGES]])


def _count_unlabeled_predictions(
    report: ReportData, model: Model, train: Split, teacher: Teacher | None
) -> None:
    classes, is_unlabeled = model.metadata.classes, train.labels == UNLABELED
    if teacher:
        probabilities = teacher.fit.pool_probabilities.numpy()[is_unlabeled[teacher.indices]]
    else:
        unlabeled = subsets.subsample_split(train, get_diagnostic_image_count(model), is_unlabeled)
        probabilities = model.predict_probabilities(unlabeled)
    if len(probabilities):
        counts = np.bincount(probabilities.argmax(1), minlength=len(classes))
        report.summary["unlabeled_predictions"] = dict(zip(classes, counts.tolist(), strict=True))


def _evaluate_samples(report: ReportData, config: Config, model: Model, train: Split, labeled: Split) -> None:
    image_count = get_diagnostic_image_count(model)
    rows = figures.generate_grid(model, image_count)
    samples, conditional = np.concatenate([row.images for row in rows]), model.get_generator().conditional
    groups = rows if conditional else [FigureRow("all", samples)]
    agreement = None
    if conditional and "classifier" in model.nets:
        predicted = model.predict_probabilities(quantize_pixels(samples, train.pixels.dtype)).argmax(1)
        agreement = float(np.mean([row.label for row in rows] == predicted.reshape(len(rows), -1).T))
    candidates = subsets.select_labeled_first(train, MAX_SEARCH_VALUES)
    report.summary["samples"] = {
        "count": len(samples),
        "own_classifier_agrees": agreement,
        "diversity": {group.title: compute_diversity(group.images, group.label, labeled) for group in groups},
        "images_searched": len(candidates),
    }
    query_rows = [rows[index] for index in subsets.sample_indices(len(rows), MAX_GALLERY_IMAGES)]
    augmentations = figures.get_training_augmentations(config.method)
    interpolation_count = min(MAX_GALLERY_IMAGES * figures.COLUMN_COUNT, image_count)
    report.figures["grid"] = rows
    report.figures["interpolation"] = figures.generate_interpolations(model, interpolation_count)
    report.figures["neighbors"] = figures.find_neighbors(model, query_rows, train, augmentations, candidates)
