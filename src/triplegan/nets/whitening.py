"""Whitening and standardization of a classifier's input, fitted to the training images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from triplegan.nets.augmentation import Augmentation
from triplegan.nets.base import Classifier, InputSpec, NetworkModule
from triplegan.utils.devices import disable_autocast


def compute_covariance_power(
    covariance: Tensor, exponent: float, relative_floor: float = 0.0, epsilon: float = 1e-8
) -> Tensor:
    """U (Λ + relative_floor · mean(Λ) + ε)^exponent Uᵀ for `covariance` = U Λ Uᵀ. Exponent −1/2 whitens."""
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance.double())
    scales = (eigenvalues.clamp(min=0) + relative_floor * eigenvalues.mean() + epsilon).pow(exponent)
    return (eigenvectors * scales @ eigenvectors.T).float()


class ZCA(NetworkModule):
    """x ↦ (x − μ) U (Λ + εI)^(−1/2) Uᵀ, where U Λ Uᵀ is the covariance of whole images."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, shape: InputSpec, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        dimension = shape.channels * shape.height * shape.width
        self.register_buffer("mean", torch.zeros(dimension))
        self.register_buffer("matrix", torch.eye(dimension))

    def initialize(self, batches: Iterator[Tensor]) -> None:
        mean, covariance = _compute_moments(batch.flatten(1) for batch in batches)
        self.mean.copy_(mean)
        self.matrix.copy_(compute_covariance_power(covariance, -1 / 2, epsilon=self.epsilon))

    def forward(self, x: Tensor) -> Tensor:
        with disable_autocast(x):
            return ((x.flatten(1) - self.mean) @ self.matrix).view(x.shape)


class Standardize(NetworkModule):
    """Mean 0 and standard deviation 1 in each channel."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: InputSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape.channels))
        self.register_buffer("deviation", torch.ones(shape.channels))

    def initialize(self, batches: Iterator[Tensor]) -> None:
        mean, covariance = _compute_moments(batch.movedim(1, -1).flatten(0, 2) for batch in batches)
        self.mean.copy_(mean)
        self.deviation.copy_(covariance.diagonal().clamp(min=1e-8).sqrt())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean[:, None, None]) / self.deviation[:, None, None]


class WhitenedClassifier(Classifier):
    """Whitens, and in training mode then augments, so each forward pass draws a new augmentation."""

    def __init__(self, whitening: NetworkModule | None, view: Augmentation) -> None:
        super().__init__()
        self.whitening, self.view = whitening, view

    def initialize(self, batches: Iterator[Tensor]) -> None:
        if self.whitening is not None:
            self.whitening.initialize(batches)

    def preprocess(self, x: Tensor) -> Tensor:
        if self.whitening is not None:
            x = self.whitening(x)
        return self.view(x) if self.training else x


def _compute_moments(batches: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and covariance of all rows, summed in double precision."""
    count, total, products = 0, torch.zeros(()).double(), torch.zeros(()).double()
    for rows in batches:
        count += len(rows)
        total = total + rows.sum(0).cpu().double()
        products = products + (rows.T @ rows).cpu().double()
    mean = total / count
    return mean, products / count - mean.outer(mean)
