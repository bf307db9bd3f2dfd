"""Active learning by k-means selection, as in TypiClust (Hacohen et al., 2022).

With few labels, their selection determines the accuracy (as the UGAN paper reports). Each of the largest
unlabeled clusters contributes its most central image. A model weights images by margin uncertainty.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from torch import Tensor

from triplegan.data import UNLABELED, Dataset, Split, hash_images
from triplegan.features.backbone_loading import load_backbone
from triplegan.features.extraction import extract_split_features
from triplegan.features.patches import extract_oriented_features, extract_rotation_invariant_features
from triplegan.inference.model import DIAGNOSTIC_IMAGE_COUNT, Model, get_diagnostic_image_count
from triplegan.nets.frozen import FrozenClassifier
from triplegan.recipes.backbone_selection import (
    download_backbone,
    is_unlike_pretraining_data,
)
from triplegan.recipes.invariances import has_canonical_orientation
from triplegan.recipes.options import TrainOptions
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError

MAX_CANDIDATES = 6000  # a random subset of this size preserves the clusters
MAX_BACKBONE_CANDIDATES = 1000
MAX_LABELED_IMAGES = 500  # clustered with the candidates, to identify labeled clusters
COMPONENT_COUNT = 48
LABELED_CLUSTER_PENALTY = 100  # per labeled image in a cluster


def select_images(
    data: Dataset,
    count: int,
    model: Model | None = None,
    seed: int = 0,
    backbone: str = "auto",
    device: torch.device = CPU,
) -> np.ndarray:
    """The indices of `count` unlabeled training images, the most useful first."""
    net = model.frozen_classifier if model else None
    if not (net or (model and backbone == "auto")):  # a model trained from scratch has decided `auto` already
        net = _load_backbone(backbone, data, device)
    image_count = get_diagnostic_image_count(model) if model else DIAGNOSTIC_IMAGE_COUNT
    max_count = MAX_BACKBONE_CANDIDATES if net else MAX_CANDIDATES * image_count // DIAGNOSTIC_IMAGE_COUNT
    indices = _select_candidates(data.train, count, max(max_count, 3 * count), seed)
    candidates = data.train.take(indices)
    is_labeled, is_oriented = candidates.labels != UNLABELED, has_canonical_orientation(candidates)

    with fork_rng(CPU, seed):
        if net:  # objects separate best in the last layer, and textures in earlier ones
            views = extract_split_features(net, candidates, "candidate").split(
                list(net.config.view_widths), 1
            )
            feature_sets = list(views[-1:] if is_oriented else views)
        else:
            feature_sets = (
                [*extract_oriented_features(candidates)]
                if is_oriented
                else [extract_rotation_invariant_features(candidates)]
            )
            feature_sets += [torch.from_numpy(model.extract_features(candidates.pixels))] if model else []
        points = F.normalize(torch.cat([*map(_reduce_dimensions, feature_sets)], 1)).numpy()
    weights = (
        _compute_margin_uncertainty(model.predict_probabilities(candidates))
        if model
        else np.ones(len(points))
    )

    clustering = KMeans(count + is_labeled.sum(), n_init=1, max_iter=30, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore"):  # near-duplicate images leave clusters empty
        clusters = clustering.fit_predict(points, sample_weight=weights)
    cluster_weights = np.bincount(clusters, weights, clustering.n_clusters)
    label_counts = np.bincount(clusters, is_labeled, clustering.n_clusters)
    priority = cluster_weights / (1 + LABELED_CLUSTER_PENALTY * label_counts)

    selected, is_excluded = [], is_labeled.copy()
    for center in clustering.cluster_centers_[np.argsort(-priority, kind="stable")[:count]]:
        selected.append(np.where(is_excluded, -np.inf, points @ center).argmax())
        is_excluded[selected[-1]] = True
    return indices[selected]


def _load_backbone(backbone: str, data: Dataset, device: torch.device) -> FrozenClassifier | None:
    """The backbone at the default resolution, which `train` prefers: it then finds the features cached."""
    if backbone == "auto" and is_unlike_pretraining_data(data):
        return None
    source = download_backbone(TrainOptions(backbone=backbone), data)
    return load_backbone(source, data, device) if source else None


def _select_candidates(train: Split, count: int, max_count: int, seed: int) -> np.ndarray:
    """Return the indices of some labeled images and of at most `max_count` distinct unlabeled images."""
    order = np.random.default_rng(seed).permutation(len(train))
    labeled, pool = order[train.labels[order] != UNLABELED], order[train.labels[order] == UNLABELED]
    if count < 1:
        raise UserError(f"--count {count}: the minimum is 1.")
    if not len(pool):
        raise UserError("Every training image has a label already. Add others, or pass --unlabeled PATH.")
    labeled_hashes = hash_images(train.take(labeled).pixels)
    for subset in (pool[:max_count], pool):  # hash the whole pool only if duplicates leave too few
        hashes, first_indices = np.unique(hash_images(train.take(subset).pixels), return_index=True)
        distinct = subset[np.sort(first_indices[~np.isin(hashes, labeled_hashes)])]
        if len(distinct) >= count:
            return np.sort(np.concatenate([labeled[:MAX_LABELED_IMAGES], distinct[:max_count]]))
    raise UserError(f"--count {count} exceeds the {len(distinct):,} different images without a label.")


def _reduce_dimensions(features: Tensor) -> Tensor:
    """Project onto the principal components, half whitened so that brightness does not dominate."""
    standardized = (features - features.mean(0)) / (features.std(0, correction=0) + 1e-6)
    rank = min(COMPONENT_COUNT, *standardized.shape)
    components, singular_values, _ = torch.pca_lowrank(standardized, rank, center=False)
    return F.normalize(components * singular_values.sqrt())


def _compute_margin_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Rank images by the ratio of their top two probabilities. Ranks do not depend on calibration."""
    second, first = np.sort(probabilities, 1)[:, -2:].T
    return rankdata(second / first) / len(probabilities)
