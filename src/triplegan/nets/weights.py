"""Weight initialization, weight normalization and spectral normalization."""

from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from triplegan.nets.layers import broadcast_channels, flatten_to_channels
from triplegan.utils.devices import disable_autocast

type Layer = nn.Linear | nn.Conv2d | nn.ConvTranspose2d | nn.Embedding


class WeightNorm(nn.Module):
    """w = g v / ‖v‖ for each output unit. Unlike PyTorch's, g can be fixed, as in most of V1's layers."""

    gain: Tensor

    def __init__(self, gain: Tensor, axis: int, train_gain: bool, eps: float) -> None:
        super().__init__()
        self.axis, self.eps = axis, eps
        if train_gain:
            self.gain = nn.Parameter(gain)
        else:
            self.register_buffer("gain", gain)

    def forward(self, v: Tensor) -> Tensor:
        squares = v.square().sum([axis for axis in range(v.ndim) if axis != self.axis], keepdim=True)
        return v * (self.gain.view(squares.shape) * (squares + self.eps).rsqrt())


def init_gaussian[L: Layer](layer: L, std: float = 0.05) -> L:
    """Initialize the weights from N(0, std²) and the bias to 0, as the Theano code bases do."""
    nn.init.normal_(layer.weight, std=std)
    if isinstance(bias := getattr(layer, "bias", None), Tensor):
        nn.init.zeros_(bias)
    return layer


def init_xavier[L: Layer](layer: L, gain: float = 1.0) -> L:
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer


def weight_norm[L: Layer](layer: L, train_gain: bool = True, eps: float = 1e-6, unit_gain: bool = True) -> L:
    """g starts at 1, or without `unit_gain` at ‖v‖, which preserves the layer's function."""
    axis = 1 if isinstance(layer, nn.ConvTranspose2d) else 0
    norms = layer.weight.detach().movedim(axis, 0).flatten(1).norm(dim=1)
    gain = torch.ones_like(norms) if unit_gain else norms
    register_parametrization(layer, "weight", WeightNorm(gain, axis, train_gain, eps))
    return layer


@torch.no_grad()
def fit_gains(net: nn.Module, inputs: tuple[Tensor, ...], target_stds: dict[nn.Module, float]) -> None:
    """Data-dependent initialization: give these weight-normed layers' outputs mean 0 and their std."""

    def fit_layer(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        std, mean = torch.std_mean(flatten_to_channels(output), 0, correction=0)
        factor = target_stds[layer] / std.clamp(min=1e-8)
        layer.get_submodule("parametrizations.weight.0").state_dict()["gain"].mul_(factor)
        if isinstance(layer.bias, Tensor):
            layer.bias.sub_(mean).mul_(factor)
            output = output - broadcast_channels(mean, output)
        return output * broadcast_channels(factor, output)

    with ExitStack() as hooks:
        for layer in target_stds:
            hooks.enter_context(layer.register_forward_hook(fit_layer))
        net(*inputs)


class SpectralNorm(nn.Module):
    """w / σ(w), with one power iteration per use (Miyato et al.). PyTorch's would iterate in bf16 on CUDA."""

    u: Tensor

    def __init__(self, row_count: int) -> None:
        super().__init__()
        self.register_buffer("u", F.normalize(torch.randn(row_count), dim=0))

    def forward(self, weight: Tensor) -> Tensor:
        # σ does not depend on the order of the columns, and this order is a view of channels-last memory.
        matrix = weight.movedim(1, -1).flatten(1)
        with disable_autocast(weight):
            with torch.no_grad():
                v = F.normalize(self.u @ matrix, dim=0)
                u = F.normalize(matrix @ v, dim=0)
                if self.training:
                    self.u.copy_(u)
            return weight / (u @ matrix @ v)


def spectral_norm[L: Layer](layer: L) -> L:
    register_parametrization(layer, "weight", SpectralNorm(len(layer.weight)), unsafe=True)
    return layer
