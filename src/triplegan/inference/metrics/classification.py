"""Error rate, per-class scores and calibration, from predicted probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

CALIBRATION_BIN_COUNT = 10
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.05, 20.0


def compute_classification_scores(
    probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the JSON-serializable classifier scores of `evaluate` and the report."""
    predicted = probabilities.argmax(1)
    is_correct = predicted == labels
    indices = np.arange(len(classes))
    matrix = confusion_matrix(labels, predicted, labels=indices)
    precision, recall, _, support = precision_recall_fscore_support(
        labels, predicted, labels=indices, average=None, zero_division=0
    )
    off_diagonal = np.argwhere(matrix - np.diag(matrix.diagonal())).tolist()
    return {
        "error": float(np.mean(~is_correct)),
        "count": len(labels),
        "interval": compute_wilson_interval(int(np.sum(~is_correct)), len(labels)),
        "balanced_error": float(1 - recall[support > 0].mean()),
        "calibration_error": compute_calibration_error(probabilities.max(1), is_correct),
        "per_class": {
            name: {
                "count": int(support[index]),
                "predicted": int(predicted_count),
                "recall": float(recall[index]) if support[index] else None,
                "precision": float(precision[index]) if predicted_count else None,
            }
            for index, name, predicted_count in zip(indices, classes, matrix.sum(0), strict=True)
        },
        # Nonzero off-diagonal entries only, so that the list stays short with many classes.
        "confusions": [
            {"label": classes[row], "predicted": classes[column], "count": int(matrix[row, column])}
            for row, column in sorted(off_diagonal, key=lambda cell: -matrix[*cell])
        ],
    }


def sort_classes_by_recall(scores: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return (class, scores) pairs by ascending recall. Classes without a scored image come last."""
    return sorted(scores["per_class"].items(), key=lambda row: (not row[1]["count"], row[1]["recall"] or 0))


def compute_wilson_interval(error_count: int, count: int) -> list[float]:
    """Return the 95% Wilson interval of the error rate, which is valid for small counts and zero errors."""
    return [float(bound) for bound in binomtest(error_count, count).proportion_ci(method="wilson")]


def compute_mcnemar_p_value(is_correct: np.ndarray, is_other_correct: np.ndarray) -> float:
    """Return the p-value of McNemar's exact test for two classifiers on the same images."""
    wins = is_correct[is_correct != is_other_correct]  # one entry per image on which they disagree
    return float(binomtest(int(wins.sum()), len(wins)).pvalue) if len(wins) else 1.0


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error (ECE) over equal-width confidence bins."""
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the T that minimizes the cross-entropy of softmax(logits / T) (Guo et al., 2017).

    With no errors the optimal T is 0, so each of the n labels is smoothed (Platt, 1999): a weight of
    1 / (n + 2) moves to the top other class.
    """
    logits, is_label = logits.astype(np.float64), np.arange(logits.shape[1]) == labels[:, None]
    label_logits, top_other_logits = logits[is_label], np.where(is_label, -np.inf, logits).max(1)
    target = np.mean(label_logits + (top_other_logits - label_logits) / (len(labels) + 2))

    def compute_gradient(temperature: float) -> float:
        """The derivative of the loss with respect to 1 / T, which decreases with T."""
        return np.mean((softmax(logits / temperature, axis=1) * logits).sum(1)) - target

    if not compute_gradient(MIN_TEMPERATURE) > 0:  # also for NaN logits
        return MIN_TEMPERATURE
    if compute_gradient(MAX_TEMPERATURE) >= 0:
        return MAX_TEMPERATURE
    return brentq(compute_gradient, MIN_TEMPERATURE, MAX_TEMPERATURE)
