"""The classifier of a run with a pretrained backbone. It is fitted first, and labels the pool."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from triplegan.data import UNLABELED, Dataset, Split
from triplegan.features.head_fitting import HeadFit, fit_feature_head
from triplegan.nets.dinov2 import Dinov2
from triplegan.nets.frozen import FrozenBackbone, FrozenClassifier, append_ones
from triplegan.utils.settings import Settings, setting


class BackboneConfig(Settings):
    network: FrozenBackbone = setting("Frozen backbone and its input resolution.")
    image_count: PositiveInt = setting("Training images whose features are extracted, labeled ones first.")


@dataclass(frozen=True)
class Teacher:
    net: FrozenClassifier
    indices: np.ndarray  # the rows of the training split that have features
    fit: HeadFit  # its row numbers refer to `indices`

    @property
    def config(self) -> BackboneConfig:
        return BackboneConfig(network=self.net.config, image_count=len(self.indices))

    def compute_probe_logits(self, features: Tensor) -> Tensor:
        """The logits of the plain linear probe: logistic regression on the last layer and the labels only."""
        last_view = features[:, -self.net.config.view_widths[-1] :]
        return append_ones(last_view[:, : len(self.fit.probe_weights) - 1]) @ self.fit.probe_weights

    def get_pseudo_labels(self, labels: np.ndarray) -> Tensor:
        """p(y|x) for each training image: one-hot if it has a label, and zeros if it has no features."""
        probabilities = torch.zeros(len(labels), self.fit.pool_probabilities.shape[1])
        probabilities[self.indices] = self.fit.pool_probabilities
        labeled = np.flatnonzero(labels != UNLABELED).tolist()
        probabilities[labeled] = torch.eye(probabilities.shape[1])[labels[labeled]]
        return probabilities


def order_by_priority(split: Split) -> np.ndarray:
    """Labeled images, alternating between classes, and then unlabeled ones.

    The shuffle depends on neither the seed nor the labels, so that other runs find the same images cached.
    """
    order = np.random.default_rng(0).permutation(len(split))
    labels, ranks = split.labels[order], np.full(len(split), len(split))
    for label in np.unique(labels[labels != UNLABELED]):
        ranks[labels == label] = np.arange(np.count_nonzero(labels == label))
    return order[np.argsort(ranks, kind="stable")]


def fit_teacher(net: FrozenClassifier, data: Dataset, features: Tensor, seed: int) -> Teacher:
    """Fit the head of `net` on `features`, those of the first images of `order_by_priority`."""
    indices, widths = order_by_priority(data.train)[: len(features)], net.config.view_widths
    # The first half of a DINOv2 view is its class token, which is all that the linear probe reads.
    probe_width = widths[-1] // 2 if isinstance(net.config.extractor, Dinov2) else widths[-1]
    labels = torch.from_numpy(data.train.labels[indices])
    fit = fit_feature_head(features.split(list(widths), 1), labels, len(data.classes), probe_width, seed)
    net.projections.copy_(fit.projections)
    net.weights.copy_(fit.weights)
    return Teacher(net, indices, fit)
