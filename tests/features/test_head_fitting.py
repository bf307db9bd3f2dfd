"""The classifier on frozen features, on synthetic clusters."""

import pytest
import torch

from triplegan.features.head_fitting import fit_feature_head


def make_features(count, noise, seed=0):
    """An uninformative view, a view with four Gaussian clusters, and the cluster indices."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 4
    uninformative, offsets = torch.randn(2, count, 32, generator=generator)
    centers = torch.randn(4, 32, generator=generator)
    return [uninformative, centers[labels] + noise * offsets], labels


def hide_labels(labels, count):
    return labels.masked_fill(torch.arange(len(labels)) >= count, -1)


def compute_error(probabilities, labels):
    return float((probabilities.argmax(1) != labels).float().mean())


def test_unlabeled_images_halve_the_error_of_the_linear_probe():
    views, labels = make_features(600, noise=1.8)
    fit = fit_feature_head(views, hide_labels(labels, 12), 4)
    probe_error = compute_error(views[-1] @ fit.probe_weights[:-1] + fit.probe_weights[-1], labels)
    assert compute_error(fit.pool_probabilities, labels) < probe_error / 2


def test_random_labels_give_chance_error_and_low_confidence():
    views, labels = make_features(300, noise=1000)
    fit = fit_feature_head(views, hide_labels(labels, 120), 4)
    error = compute_error(fit.out_of_fold_probabilities, labels[fit.validated_indices])
    assert error == pytest.approx(0.75, abs=0.1)
    assert fit.pool_probabilities[120:].max() < 0.7


def test_wrong_labels_have_the_lowest_out_of_fold_probability():
    views, labels = make_features(300, noise=1)
    given = hide_labels(labels, 60)
    given[:5] = (given[:5] + 1) % 4
    fit = fit_feature_head(views, given, 4)
    label_probabilities = fit.out_of_fold_probabilities.gather(1, given[fit.validated_indices, None])[:, 0]
    assert set(fit.validated_indices[label_probabilities.argsort()[:5]].tolist()) == set(range(5))


def test_one_label_per_class_is_enough_and_a_class_without_labels_is_never_predicted():
    views, labels = make_features(200, noise=0.5)
    fit = fit_feature_head(views, hide_labels(labels, 4), 5)
    assert compute_error(fit.pool_probabilities, labels) < 0.05
    assert (len(fit.validated_indices), float(fit.pool_probabilities[:, 4].max())) == (0, 0)


def test_copies_of_a_labeled_image_do_not_leak_into_cross_validation():
    views, labels = make_features(40, noise=1000)
    fit = fit_feature_head([view.repeat(3, 1) for view in views], labels.repeat(3), 4)
    assert compute_error(fit.out_of_fold_probabilities, labels.repeat(3)[fit.validated_indices]) > 0.55
