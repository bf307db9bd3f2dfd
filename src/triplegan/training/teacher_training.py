"""The first stage of a run with a backbone: extract the features, and fit the classifier on them."""

import math

import torch

from triplegan.data import Dataset
from triplegan.features.backbone_loading import load_extractor
from triplegan.features.extraction import extract_split_features
from triplegan.features.teacher import BackboneConfig, Teacher, fit_teacher, order_by_priority
from triplegan.inference.model import Model
from triplegan.nets.frozen import FrozenClassifier
from triplegan.recipes.backbone_selection import get_min_image_count
from triplegan.training.distributed import DistributedContext


def train_teacher(
    config: BackboneConfig,
    data: Dataset,
    initial_model: Model | None,
    device: torch.device,
    ranks: DistributedContext,
    seed: int,
    deadline: float = math.inf,
) -> Teacher:
    """At `deadline`, a value of `time.monotonic()`, the features of further training images are omitted."""
    inherited = initial_model.frozen_classifier if initial_model else None
    extractor = inherited.extractor if inherited else load_extractor(config.network.extractor, data, device)
    net = FrozenClassifier(config.network, extractor, len(data.classes)).to(device).eval()
    if deadline < math.inf:  # filling the cache now makes the time left for the game predictable
        extract_split_features(net, data.val, "validation")
        extract_split_features(net, data.test, "test")
    min_count = get_min_image_count(data)
    split = data.train.take(order_by_priority(data.train)[: max(config.image_count, min_count)])
    features = extract_split_features(net, split, "training", deadline, min_count)
    (negated_count,) = ranks.all_reduce_max(-len(features))
    return fit_teacher(net, data, features[: int(-negated_count)], seed)
