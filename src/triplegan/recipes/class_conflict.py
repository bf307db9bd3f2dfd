"""A hypothesis test for whether a flip or rotation maps the images of one class onto another class."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor

from triplegan.recipes.orientation import Descriptor, Transform

MAX_DISTANCE_RATIO = 0.5  # of two class means' squared distance after and before the transform


class Thresholds(NamedTuple):
    significance_level: float  # over all pairs of classes, with the Bonferroni correction
    min_effect_size: float  # squared distance of two class means, relative to the within-class variance


def merges_classes(
    descriptor: Descriptor, labels: Tensor, transform: Transform, thresholds: Thresholds
) -> bool:
    """Whether `transform` maps the mean descriptor of some class onto that of another.

    Each pair of classes that `transform` brings closer gets Box's ANOVA-type test on the features that
    `transform` changes. A bias that all classes share, such as the illumination, brings no pair closer.
    `labels` are consecutive indices, at least one of which repeats.
    """
    features, transformed = descriptor.get_features(), descriptor.get_features(transform)
    membership = F.one_hot(labels).to(features.dtype)
    counts = membership.sum(0)
    averaging = membership.T / counts[:, None]
    residual_count = len(labels) - len(counts)

    def compute_pair_variances(residuals: Tensor) -> Tensor:
        """The expected squared distance between the sample means of two identical classes."""
        squares = membership.T @ residuals.square().sum(1)
        # The pooled variance is a lower bound, since few labels often underestimate that of their class.
        variances = (squares / (counts - 1).clamp(min=1)).clamp(min=squares.sum() / residual_count + 1e-9)
        return variances / counts + (variances / counts)[:, None]

    means = averaging @ features
    variances = compute_pair_variances(features - means[labels])
    distances = torch.cdist(means, means).square() - variances
    transformed_distances = torch.cdist(averaging @ transformed, means).square() - variances
    is_closer = transformed_distances < MAX_DISTANCE_RATIO * distances

    changes = features - transformed
    mean_changes = averaging @ changes
    residuals = changes - mean_changes[labels]
    scatter = residuals.T @ residuals
    effects = torch.cdist(mean_changes, mean_changes).square()
    is_large = effects > thresholds.min_effect_size * scatter.trace() / residual_count
    f_statistic = float((is_closer * is_large * effects / compute_pair_variances(residuals)).max())
    effective_rank = max(1.0, float(scatter.trace().square() / scatter.square().sum().clamp(min=1e-30)))
    p_value = stats.f.sf(f_statistic, effective_rank, effective_rank * residual_count)
    return float(p_value) * max(1, math.comb(len(counts), 2)) < thresholds.significance_level
