"""A calibrated semi-supervised classifier on frozen features, with nested cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.features import propagation
from triplegan.nets.frozen import COMPONENT_COUNT, append_ones, build_head_inputs

FOLD_COUNT = 5
NEIGHBOR_COUNT = 15
WHITENING_EXPONENT = 0.4  # separates textures; objects separate better in the unwhitened probe embedding
MAX_NESTED_CLASS_COUNT = 20
MIN_IMAGES_PER_CLASS = 10  # Below this mean, most graph edges connect different classes.
SELECTION_STRENGTH = 1.5
ABSENT_CLASS_LOGIT = -1e4


@dataclass(frozen=True)
class HeadFit:
    """Out-of-fold rows follow `validated_indices`: the labeled images of classes with 2 or more labels."""

    projections: Tensor  # this and `weights` are the buffers of `FrozenClassifier`
    weights: Tensor
    pool_probabilities: Tensor  # [image, class]; the given labels are not substituted.
    validated_indices: Tensor
    out_of_fold_probabilities: Tensor
    probe_weights: Tensor  # [probe_width + 1, class]; the last row is the bias.
    probe_out_of_fold_probabilities: Tensor


@dataclass(frozen=True)
class Candidate:
    """Linear classifiers [holdout, column + 1, class] on `columns` of the head's inputs."""

    classifiers: Tensor
    columns: slice
    prior: float

    def select_inputs(self, inputs: Tensor) -> Tensor:
        return append_ones(inputs[:, self.columns])


def fit_candidates(
    inputs: Tensor, view_count: int, probe_width: int, masked_labels: Tensor
) -> dict[str, Candidate]:
    """Fit two supervised candidates (the probe first) and the self-trained ones on columns of `inputs`."""
    *views, embedding = (
        slice(index * COMPONENT_COUNT, (index + 1) * COMPONENT_COUNT) for index in range(view_count + 1)
    )
    all_views, probe = slice(0, embedding.start), slice(embedding.stop, embedding.stop + probe_width)
    candidates = {}
    for name, columns, penalty, prior in [("probe", probe, 1.0, 1.0), ("supervised", all_views, 0.03, 0.5)]:
        classifiers = propagation.fit_logistic_regression(inputs[:, columns], masked_labels, penalty)
        candidates[name] = Candidate(classifiers, columns, prior)
    images_per_class = len(inputs) // (int(masked_labels.max()) + 1)
    if images_per_class < MIN_IMAGES_PER_CLASS:
        return candidates
    subsets = [(f"view_{index}", columns, 0.2) for index, columns in enumerate(views[:-1])]
    for name, columns, prior in [
        *subsets,
        ("all_views", all_views, 1.5),
        ("probe_embedding", embedding, 2.0),
    ]:
        embeddings, neighbor_count = inputs[:, columns], min(NEIGHBOR_COUNT, images_per_class // 3)
        graph = propagation.build_neighbor_graph(F.normalize(embeddings), neighbor_count)
        classifiers = propagation.fit_self_training(embeddings, graph, masked_labels)
        candidates[name] = Candidate(classifiers, columns, prior)
    return candidates


def assign_folds(labels: Tensor, features: Tensor, seed: int) -> Tensor:
    """Return stratified fold indices; -1 for unlabeled images and for the only labeled image of a class.

    Identical images share a fold, so that no copy of a held-out image is trained on.
    """
    labeled = (labels >= 0).nonzero()[:, 0]
    _, groups = features[labeled].unique(dim=0, return_inverse=True)
    first_rows = torch.zeros(int(groups.max()) + 1, dtype=torch.long)
    first_rows.scatter_reduce_(0, groups, labeled, "amin", include_self=False)
    order = first_rows.sort().values
    order = order[torch.randperm(len(order), generator=torch.Generator().manual_seed(seed))]
    order = order[labels[order].argsort(stable=True)]
    order = order[labels[order].bincount()[labels[order]] > 1]
    folds = torch.full_like(labels, -1).index_put((order,), torch.arange(len(order)) % FOLD_COUNT)
    return folds.index_put((labeled,), folds[first_rows[groups]])


def fit_logit_scale(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inverse temperature (Guo et al., 2017) and its loss, on smoothed targets (Platt, 1999)."""
    scales, smoothing = torch.logspace(-1.5, 0.5, 31), 1 / (len(labels) + 2)
    losses = torch.stack(
        [F.cross_entropy(scale * logits, labels, label_smoothing=smoothing) for scale in scales]
    )
    return scales[losses.argmin()], losses.min()


def fit_mixture(logits: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    """Return coefficients for `logits` [candidate, image, class]: exponential weights (Catoni, 2007)."""
    if len(labels) == 0:
        return 0.8 * prior / prior.sum()
    scales, losses = map(torch.stack, zip(*(fit_logit_scale(row, labels) for row in logits), strict=True))
    weights = scales * (prior.log() - SELECTION_STRENGTH * len(labels) ** 0.5 * losses).softmax(0)
    return weights * fit_logit_scale(torch.tensordot(weights, logits, 1), labels)[0]


@torch.no_grad()
def fit_feature_head(
    views: Sequence[Tensor], labels: Tensor, class_count: int, probe_width: int | None = None, seed: int = 0
) -> HeadFit:
    """Fit on CPU tensors. `views` holds one matrix [image, width] per layer, the deepest last.

    `labels` holds -1 for unlabeled images. The linear probe reads the first `probe_width` columns of the
    last view (default: all). Above MAX_NESTED_CLASS_COUNT classes, the inner loop reuses the outer loop's
    predictions, so only the mixture is refitted per fold.
    """
    classes = labels[labels >= 0].unique()
    labels = torch.where(labels >= 0, torch.searchsorted(classes, labels.contiguous()), -1)

    folds = assign_folds(labels, views[-1], seed)
    fold_indices, is_nested = folds[folds >= 0].unique().tolist(), len(classes) <= MAX_NESTED_CLASS_COUNT
    holdouts = [pair for size in range(2 + is_nested) for pair in combinations(fold_indices, size)]
    masks = [torch.isin(folds, torch.tensor(holdout, dtype=torch.long)) for holdout in holdouts]
    masked_labels = torch.stack([labels.masked_fill(mask, -1) for mask in masks])

    probe_features = views[-1][:, :probe_width]
    probe_projection = propagation.fit_projection(probe_features, 0.0)
    padding = torch.zeros(views[-1].shape[1] - probe_features.shape[1], COMPONENT_COUNT)
    projections = [propagation.fit_projection(view, WHITENING_EXPONENT) for view in views]
    projections.append(torch.cat([probe_projection[:-1], padding, probe_projection[-1:]]))
    inputs = build_head_inputs(views, projections)
    candidates = fit_candidates(inputs, len(views), probe_features.shape[1], masked_labels)
    prior = torch.tensor([candidate.prior for candidate in candidates.values()])

    validated = (folds >= 0).nonzero()[:, 0]
    known_labels, known_folds = labels[validated], folds[validated]
    candidate_inputs = [candidate.select_inputs(inputs[validated]) for candidate in candidates.values()]

    def predict_out_of_fold(excluded: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return logits without each image's fold and `excluded`, and whether its class kept a label."""
        logits = torch.zeros(len(candidates), len(validated), len(classes))
        is_usable = torch.zeros(len(validated), dtype=torch.bool)
        for fold in fold_indices:
            index, rows = holdouts.index(tuple(sorted({fold, *excluded}))), known_folds == fold
            is_usable[rows] = torch.isin(known_labels[rows], masked_labels[index])
            for output, values, candidate in zip(logits, candidate_inputs, candidates.values(), strict=True):
                output[rows] = values[rows] @ candidate.classifiers[index]
        return logits, is_usable

    logits, _ = predict_out_of_fold(())
    nested_logits = torch.zeros(len(validated), len(classes))
    for fold in fold_indices:
        inner_logits, is_usable = predict_out_of_fold((fold,) if is_nested else ())
        rows = is_usable & (known_folds != fold)
        coefficients = fit_mixture(inner_logits[:, rows], known_labels[rows], prior)
        nested_logits[known_folds == fold] = torch.tensordot(coefficients, logits[:, known_folds == fold], 1)

    coefficients = fit_mixture(logits, known_labels, prior)
    weights = torch.zeros(inputs.shape[1], len(classes))
    for coefficient, candidate in zip(coefficients, candidates.values(), strict=True):
        weights[candidate.columns] += coefficient * candidate.classifiers[0, :-1]
        weights[-1] += coefficient * candidate.classifiers[0, -1]

    def expand_classes(values: Tensor, last_row: float = 0.0) -> Tensor:
        """Insert zero columns for the classes without labels, with `last_row` as their last element."""
        expanded = torch.zeros(len(values), class_count)
        expanded[-1:] = last_row
        return expanded.index_copy(1, classes, values)

    return HeadFit(
        projections=torch.cat(projections),
        weights=expand_classes(weights, ABSENT_CLASS_LOGIT),
        pool_probabilities=expand_classes((inputs @ weights).softmax(1)),
        validated_indices=validated,
        out_of_fold_probabilities=expand_classes(nested_logits.softmax(1)),
        probe_weights=expand_classes(candidates["probe"].classifiers[0], ABSENT_CLASS_LOGIT),
        probe_out_of_fold_probabilities=expand_classes(logits[0].softmax(1)),
    )
