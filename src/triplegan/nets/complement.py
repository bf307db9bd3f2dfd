"""Bad GAN's auxiliary networks: an encoder for the entropy bound, and a density model."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from triplegan.nets.base import InputSpec, NetworkModule
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.weights import init_gaussian, weight_norm
from triplegan.utils.settings import setting


class Encoder(ScaledNetwork):
    """x ↦ (μ, log σ) of q(z|x)."""

    name: str = "encoder"
    latent: PositiveInt = setting("Latent dimension of the generator.", 100)

    def build(self, shape: InputSpec) -> NetworkModule:
        self.check_input_size(shape, multiple=8)
        return _Encoder(shape, self)


class PixelCNN(ScaledNetwork):
    """x ↦ log p(x), autoregressive with Bernoulli pixels. Gray values are soft targets."""

    name: str = "pixel-cnn"

    def build(self, shape: InputSpec) -> NetworkModule:
        return _PixelCNN(shape.channels, self.scale_width(32))


class _Encoder(NetworkModule):
    def __init__(self, shape: InputSpec, settings: Encoder) -> None:
        super().__init__()
        widths = [shape.channels, *map(settings.scale_width, (128, 256, 512))]
        self.layers = nn.Sequential()
        for in_width, width in pairwise(widths):
            conv = nn.Conv2d(in_width, width, 5, 2, 2, bias=False)
            self.layers.extend([conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        feature_count = math.prod((widths[-1], shape.height // 8, shape.width // 8))
        self.output = weight_norm(init_gaussian(nn.Linear(feature_count, 2 * settings.latent)))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.output(self.layers(x).flatten(1)).chunk(2, 1)


class _CausalConv(nn.Conv2d):
    """A masked convolution over the preceding pixels in raster order, and the center unless `is_first`."""

    mask: Tensor

    def __init__(self, in_width: int, out_width: int, kernel: int, is_first: bool = False) -> None:
        super().__init__(in_width, out_width, kernel, padding=kernel // 2)
        mask = torch.arange(kernel**2) < kernel**2 // 2 + (not is_first)
        self.register_buffer("mask", mask.view(kernel, kernel), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, self.weight * self.mask, self.bias, padding=self.padding)


class _PixelCNN(NetworkModule):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_CausalConv(channels, width, 7, is_first=True), nn.ELU())
        for _ in range(2):
            self.layers.extend([_CausalConv(width, width, 3), nn.ELU()])
        self.layers.append(nn.Conv2d(width, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        nll = F.binary_cross_entropy_with_logits(self.layers(x), (x + 1) / 2, reduction="none")
        return -nll.sum((1, 2, 3))
