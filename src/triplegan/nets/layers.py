"""Layers that the papers use and PyTorch lacks, or has only in another form."""

import torch
from torch import Tensor, nn


class GaussianNoise(nn.Module):
    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, x: Tensor) -> Tensor:
        return x.add(torch.randn_like(x), alpha=self.std) if self.training and self.std else x


class UnitRange(nn.Module):
    """From [-1, 1] to [0, 1], where the MNIST networks were designed."""

    def forward(self, x: Tensor) -> Tensor:
        return (x + 1) / 2


class AppendLabel(nn.Module):
    """⊕y: concatenates the one-hot label to a vector, or as K constant planes to a feature map."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        one_hot = (y[:, None] == torch.arange(self.classes, device=y.device)).to(x.dtype)
        if x.ndim == 2:
            return torch.cat([x, one_hot], 1)
        planes = one_hot[:, None, None].expand(-1, *x.shape[2:], -1)
        return torch.cat([x.permute(0, 2, 3, 1), planes], 3).permute(0, 3, 1, 2)  # stays channels-last


class ConditionalSequential(nn.ModuleList):
    """Like `nn.Sequential`, but passes `y` to each `AppendLabel`."""

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        for layer in self:
            x = layer(x, y) if isinstance(layer, AppendLabel) else layer(x)
        return x


class ShiftedBatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch norm, of vectors or feature maps, with a learned shift and optionally a learned scale."""

    def __init__(self, width: int, eps: float = 1e-5, learn_scale: bool = True) -> None:
        super().__init__(width, eps)
        if not learn_scale:  # a constant, since not every backend takes a shift without a scale
            del self.weight
            self.register_buffer("weight", torch.ones(width), persistent=False)

    def _check_input_dim(self, input: Tensor) -> None:
        pass


class MeanOnlyBatchNorm(nn.modules.batchnorm._BatchNorm):
    """x − mean(x) + b (Salimans and Kingma). The base class gives it EMA and recalibration."""

    running_mean: Tensor
    momentum: float

    def __init__(self, width: int) -> None:
        super().__init__(width, momentum=0.001)
        self.weight = self.running_var = None  # type: ignore[assignment]

    def forward(self, input: Tensor) -> Tensor:
        mean = self.running_mean
        if self.training:
            mean = flatten_to_channels(input).mean(0, dtype=mean.dtype)
            self.running_mean.lerp_(mean.detach(), self.momentum)
        return input + broadcast_channels(self.bias - mean, input)


def flatten_to_channels(x: Tensor) -> Tensor:
    """`x` as a matrix with one column per channel."""
    return x.movedim(1, -1).flatten(0, -2)


def broadcast_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.ndim - 2))
