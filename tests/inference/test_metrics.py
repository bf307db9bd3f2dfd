"""The metrics, compared with known values or an independent computation."""

import math

import numpy as np
import pytest
from scipy import linalg, special, stats
from sklearn import metrics

from triplegan.inference.metrics.classification import (
    compute_calibration_error,
    compute_classification_scores,
    compute_mcnemar_p_value,
    compute_wilson_interval,
    fit_temperature,
)
from triplegan.inference.metrics.distributions import (
    compute_frechet_distance,
    compute_inception_score,
    compute_kernel_distance,
)
from triplegan.inference.metrics.pixel_metrics import find_nearest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_frechet_distance_matches_the_matrix_square_root_formula(rng):
    a, b = rng.normal(size=(300, 6)), rng.normal(1, 1, (200, 6)) @ rng.normal(size=(6, 6))
    covariance_a, covariance_b = np.cov(a.T), np.cov(b.T)
    trace = np.trace(covariance_a + covariance_b - 2 * linalg.sqrtm(covariance_a @ covariance_b).real)
    assert compute_frechet_distance(a, b) == pytest.approx(np.sum((a.mean(0) - b.mean(0)) ** 2) + trace)


def test_frechet_distance_supports_singular_covariances(rng):
    a = rng.normal(size=(5, 100))
    assert compute_frechet_distance(a, a + 2) == pytest.approx(4 * 100)


def test_kid_is_the_unbiased_polynomial_mmd(rng):
    a, b = rng.normal(size=(300, 8)), rng.normal(0.5, 1, (280, 8))
    aa, bb, ab = (metrics.pairwise.polynomial_kernel(x, y) for x, y in [(a, a), (b, b), (a, b)])
    expected = aa[~np.eye(300, dtype=bool)].mean() + bb[~np.eye(280, dtype=bool)].mean() - 2 * ab.mean()
    assert compute_kernel_distance(a, b) == pytest.approx(expected)


def test_inception_score_matches_exponentiated_mutual_information(rng):
    assert compute_inception_score(1000 * np.eye(10)[np.arange(70) % 7]) == pytest.approx(7)
    assert compute_inception_score(np.ones((20, 10))) == pytest.approx(1)
    p = special.softmax(logits := rng.normal(size=(50, 10)), axis=1)
    mutual_information = stats.entropy(p.mean(0)) - stats.entropy(p, axis=1).mean()
    assert compute_inception_score(logits) == pytest.approx(np.exp(mutual_information))


@pytest.mark.parametrize(("error_count", "count"), [(0, 10), (7, 60), (60, 60)])
def test_wilson_interval_matches_the_closed_form(error_count, count):
    z = stats.norm.ppf(0.975)
    center, radius = (
        error_count + z**2 / 2,
        z * np.sqrt(error_count * (count - error_count) / count + z**2 / 4),
    )
    expected = [(center - radius) / (count + z**2), (center + radius) / (count + z**2)]
    assert compute_wilson_interval(error_count, count) == pytest.approx(expected, abs=1e-6)


def test_mcnemar_p_value_depends_only_on_discordant_pairs():
    is_correct = np.array([True] * 12 + [False] * 4 + [True] * 50)
    is_other_correct = np.array([False] * 12 + [True] * 4 + [True] * 50)
    expected = 2 * sum(math.comb(16, count) for count in range(5)) / 2**16
    assert compute_mcnemar_p_value(is_correct, is_other_correct) == pytest.approx(expected)
    assert compute_mcnemar_p_value(is_correct, is_correct) == 1


def test_class_scores_match_direct_counts(rng):
    probabilities, labels = rng.dirichlet(np.ones(3), 200), rng.choice(3, 200, p=[0.7, 0.2, 0.1])
    scores, predicted = compute_classification_scores(probabilities, labels, "abc"), probabilities.argmax(1)
    precision = [np.mean(labels[predicted == label] == label) for label in range(3)]
    recall = [np.mean(predicted[labels == label] == label) for label in range(3)]
    assert [class_scores["precision"] for class_scores in scores["per_class"].values()] == pytest.approx(
        precision
    )
    assert [class_scores["recall"] for class_scores in scores["per_class"].values()] == pytest.approx(recall)
    assert 1 - scores["balanced_error"] == pytest.approx(np.mean(recall))
    confusion_count = np.sum((labels == 0) & (predicted == 2))
    assert {"label": "a", "predicted": "c", "count": confusion_count} in scores["confusions"]


def test_overconfidence_and_underconfidence_do_not_cancel():
    confidence, is_correct = np.array([1.0, 1.0, 0.6, 0.6]), np.array([True, False, True, True])
    assert compute_calibration_error(confidence, is_correct) == pytest.approx((0.5 + 0.4) / 2)


def test_fit_temperature_recovers_a_known_logit_scale(rng):
    logits = 2 * rng.normal(size=(5000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_fit_temperature_bounds_confidence_on_few_correct_labels():
    logits, labels = 5 * np.eye(2)[np.arange(8) % 2], np.arange(8) % 2
    assert special.expit(5 / fit_temperature(logits, labels)) == pytest.approx(9 / 10, abs=1e-3)


def test_find_nearest_returns_index_and_distance_of_a_copy(rng):
    pixels = rng.integers(0, 250, (2500, 32, 32, 1), np.uint8)
    indices, distances = find_nearest((pixels[[2400, 3]] + 5).astype(np.float32) / 255, pixels)
    assert indices.tolist() == [2400, 3]
    assert distances == pytest.approx(5 / 255, rel=0.01)
