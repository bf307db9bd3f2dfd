"""Linear classifiers on frozen features: label propagation with self-training, and logistic regression.

Each classifier is a matrix [width + 1, class_count] whose last row is the bias. Label -1 means unlabeled.
"""

import math
from dataclasses import dataclass

import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.nets.frozen import COMPONENT_COUNT, append_ones

PROPAGATION_DECAY = 0.95
PROPAGATION_STEPS = 20
SELF_TRAINING_STEPS = 12
LABELED_WEIGHT = 0.2
RIDGE_PENALTY = 1.0
LOGIT_MARGIN = 3.5
CURVATURE = 0.005  # A typical p (1 - p) at the optimum of logistic regression; affects convergence only.
ALIGNMENT_STRENGTH = 0.75  # 1 forces uniform class frequencies, which fails on a long-tailed pool.


def fit_projection(features: Tensor, whitening_exponent: float) -> Tensor:
    """Return the affine PCA map, with components scaled by eigenvalue^-exponent (Mukundan et al., 2019)."""
    mean, variance = features.mean(0), features.var(0, correction=0)
    scale = (variance + 1e-3 * variance.mean() + 1e-12).rsqrt()
    standardized = (features - mean) * scale
    eigenvalues, eigenvectors = torch.linalg.eigh(standardized.T @ standardized / len(features))
    count = min(COMPONENT_COUNT, len(features) - 1)
    gains = eigenvalues[-count:].clamp(min=1e-3) ** -whitening_exponent
    matrix = scale[:, None] * eigenvectors[:, -count:] * gains
    return F.pad(torch.cat([matrix, -mean[None] @ matrix]), (0, COMPONENT_COUNT - matrix.shape[1]))


@dataclass(frozen=True)
class NeighborGraph:
    """A sparse adjacency matrix in CSR format."""

    columns: Tensor
    row_offsets: Tensor
    weights: Tensor

    def __matmul__(self, values: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns, values, self.row_offsets, mode="sum", per_sample_weights=self.weights
        )


def build_neighbor_graph(embeddings: Tensor, neighbor_count: int) -> NeighborGraph:
    """Return D^-1/2 (A + A^T) D^-1/2, with cubed cosine similarities in A (Iscen et al., 2019, eq. 9)."""
    row_count = len(embeddings)
    similarities = torch.empty(row_count, neighbor_count)
    neighbors = torch.empty(row_count, neighbor_count, dtype=torch.long)
    for start in range(0, row_count, 256):
        rows = slice(start, start + 256)
        block = embeddings[rows] @ embeddings.T
        block.diagonal(start).fill_(-torch.inf)
        similarities[rows], neighbors[rows] = block.topk(neighbor_count)
    coordinates = torch.arange(row_count).repeat_interleave(neighbor_count), neighbors.flatten()
    adjacency = scipy.sparse.csr_array(
        (similarities.clamp(min=1e-2).pow(3).flatten().numpy(), [axis.numpy() for axis in coordinates]),
        shape=(row_count, row_count),
    )
    adjacency = adjacency + adjacency.T
    scale = scipy.sparse.diags_array(adjacency.sum(1) ** -0.5)
    adjacency = (scale @ adjacency @ scale).tocsr()
    return NeighborGraph(
        torch.tensor(adjacency.indices), torch.tensor(adjacency.indptr[:-1]), torch.tensor(adjacency.data)
    )


def propagate_labels(graph: NeighborGraph, labels: Tensor, class_count: int) -> Tensor:
    """Iterate F = decay S F + Y (Zhou et al., 2004) with centered sources Y (Calder et al., 2020)."""
    sources = F.normalize(F.one_hot(labels + 1, class_count + 1)[:, 1:].float(), p=1, dim=0)
    scores = sources = sources - sources.mean(1, keepdim=True)
    for _ in range(PROPAGATION_STEPS):
        scores = torch.add(sources, graph @ scores, alpha=PROPAGATION_DECAY)
    return F.normalize(scores - scores.mean(0), dim=0)


def align_distribution(probabilities: Tensor) -> Tensor:
    """Move class frequencies toward uniform by unbalanced Sinkhorn iterations (Chizat et al., 2018)."""
    scale = torch.ones(probabilities.shape[1])
    for _ in range(5):
        frequencies = (probabilities @ scale).reciprocal() @ probabilities / len(probabilities)
        scale = frequencies.clamp(min=1e-8) ** -ALIGNMENT_STRENGTH
    return F.normalize(probabilities * scale, p=1)


def fit_self_training(embeddings: Tensor, graph: NeighborGraph, masked_labels: Tensor) -> Tensor:
    """Return one classifier per row of `masked_labels`: ridge regression on pseudo-labels (Lee, 2013).

    Pseudo-labels come from approximate leave-one-out scores (Allen, 1974), so that none confirms itself.
    Their temperature fixes the mean margin; a constant one lets them decay to uniform with many classes.
    """
    inputs, class_count = append_ones(embeddings), int(masked_labels.max()) + 1
    gram = inputs.T @ inputs + RIDGE_PENALTY * torch.eye(inputs.shape[1])
    leverages = (inputs @ gram.inverse() * inputs).sum(1, keepdim=True)
    degrees = graph @ torch.ones(len(inputs), 1)
    classifiers = []
    for labels in masked_labels:
        indices = (labels >= 0).nonzero()[:, 0]
        known_inputs, known_targets = inputs[indices], F.one_hot(labels[indices], class_count).float()
        weight = max(1.0, LABELED_WEIGHT * len(inputs) / len(indices))
        own_weights = leverages * (labels < 0)[:, None]
        factor = torch.linalg.cholesky(gram + (weight - 1) * known_inputs.T @ known_inputs)
        targets = F.one_hot(propagate_labels(graph, labels, class_count).argmax(1), class_count).float()
        for _ in range(SELF_TRAINING_STEPS):
            targets[indices] = weight * known_targets
            classifier = torch.cholesky_solve((targets.T @ inputs).T, factor)
            scores = (inputs @ classifier - own_weights * targets) / (1 - own_weights)
            scores = (scores + graph @ scores / degrees) / 2
            margin = (scores.amax(1) - scores.mean(1)).mean().clamp(min=1e-3)
            scale = (math.log(class_count) + LOGIT_MARGIN) / margin
            targets = align_distribution((scale * scores).softmax(1))
        classifiers.append(scale * classifier)
    return torch.stack(classifiers)


def fit_logistic_regression(features: Tensor, masked_labels: Tensor, penalty: float = 1.0) -> Tensor:
    """Return one classifier per row of `masked_labels`, minimizing sum(cross-entropy) + penalty |W|^2 / 2.

    L-BFGS (Liu and Nocedal, 1989) runs in the row space of the labeled features, preconditioned by a
    multiple of their scatter matrix (Böhning, 1992).
    """
    is_labeled, class_count = (masked_labels >= 0).any(0), int(masked_labels.max()) + 1
    labels, features = masked_labels[:, None, is_labeled], features[is_labeled]
    mean = features.mean(0)
    _, singular_values, directions = torch.linalg.svd(features - mean, full_matrices=False)
    basis = directions.T * (penalty + CURVATURE * singular_values**2).rsqrt()
    transform = torch.block_diag(basis, torch.tensor((CURVATURE * len(features)) ** -0.5))
    transform[-1, :-1] = -mean @ basis
    inputs, penalties = append_ones(features) @ transform, F.pad(penalty * basis.square().sum(0), (0, 1))
    weights = torch.zeros(len(labels), class_count, inputs.shape[1])
    mask, indices = (labels >= 0).float(), labels.clamp(min=0)

    def compute_loss() -> Tensor:
        log_probabilities = (weights @ inputs.T).log_softmax(1)
        loss = (penalties * weights.square()).sum() / 2 - (mask * log_probabilities.gather(1, indices)).sum()
        residuals = log_probabilities.clamp_(min=-50).exp_().mul_(mask).scatter_add_(1, indices, -mask)
        weights.grad = residuals @ inputs + penalties * weights
        return loss

    torch.optim.LBFGS([weights], max_iter=50, history_size=8, line_search_fn="strong_wolfe").step(
        compute_loss
    )
    return transform @ weights.mT
