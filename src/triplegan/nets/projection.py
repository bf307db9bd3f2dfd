"""Triple-GAN-V2's generator and discriminator: residual networks after Miyato and Koyama (2018)."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from triplegan.nets.base import Discriminator, Generator, InputSpec
from triplegan.nets.convolution import Conv3x3
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.weights import init_xavier, spectral_norm
from triplegan.utils.settings import setting

RELU_GAIN = math.sqrt(2)


class ResNetG(ScaledNetwork):
    name: str = "resnet-generator"
    latent: PositiveInt = setting("Latent dimension.", 256)

    def build(self, shape: InputSpec) -> Generator:
        self.check_input_size(shape, multiple=8)
        return _Generator(shape, self.latent, self.scale_width(256))


class ProjectionD(ScaledNetwork):
    name: str = "projection-discriminator"

    def build(self, shape: InputSpec) -> Discriminator:
        self.check_input_size(shape, min_side=16)
        return _Discriminator(shape, self.scale_width(256))


def _upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class _ClassNorm(nn.Module):
    """Class-conditional batch norm, then ReLU."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width, affine=False)
        self.scale = nn.Parameter(torch.ones(classes, width))
        self.shift = nn.Parameter(torch.zeros(classes, width))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        scale, shift = (F.embedding(y, table)[:, :, None, None] for table in (self.scale, self.shift))
        return torch.addcmul(shift, self.norm(x), scale).relu_()


class _UpBlock(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _ClassNorm(width, classes), init_xavier(Conv3x3(width, width), RELU_GAIN)
        self.norm2, self.conv2 = _ClassNorm(width, classes), init_xavier(Conv3x3(width, width), RELU_GAIN)
        self.shortcut = init_xavier(nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        residual = self.conv2(self.norm2(self.conv1(_upsample(self.norm1(x, y))), y))
        return residual.add_(_upsample(self.shortcut(x)))  # a 1 x 1 convolution commutes with upsampling


class _Generator(Generator):
    def __init__(self, shape: InputSpec, latent: int, width: int) -> None:
        super().__init__()
        self.latent, self.stem_shape = latent, (width, shape.height // 8, shape.width // 8)
        self.seed = init_xavier(nn.Linear(latent, math.prod(self.stem_shape)))
        self.blocks = nn.ModuleList(_UpBlock(width, shape.classes) for _ in range(3))
        self.norm = nn.BatchNorm2d(width)
        self.pixels = init_xavier(nn.Conv2d(width, shape.channels, 1))

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        x = self.seed(z).unflatten(1, self.stem_shape).contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            x = block(x, y)
        return self.pixels(self.norm(x).relu_()).tanh()


class _DownBlock(nn.Module):
    def __init__(self, in_width: int, width: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.conv1 = spectral_norm(init_xavier(Conv3x3(in_width, width), RELU_GAIN))
        self.conv2 = spectral_norm(init_xavier(Conv3x3(width, width, pooled=True), RELU_GAIN))
        self.shortcut = spectral_norm(init_xavier(nn.Conv2d(in_width, width, 1)))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv2(self.conv1(x if self.is_first else x.relu()).relu_())
        return residual.add_(self.shortcut(F.avg_pool2d(x, 2)))  # a 1 x 1 convolution commutes with pooling


class _Discriminator(Discriminator):
    """d(x, y) = wᵀh + b + e_yᵀh, so one pass scores every class."""

    def __init__(self, shape: InputSpec, width: int) -> None:
        super().__init__()
        self.classes = shape.classes
        self.blocks = nn.Sequential(_DownBlock(shape.channels, width, is_first=True))
        self.blocks.extend([_DownBlock(width, width, is_first=False) for _ in range(3)])
        self.score = spectral_norm(init_xavier(nn.Linear(width, 1)))
        self.embedding = spectral_norm(init_xavier(nn.Linear(width, shape.classes, bias=False)))

    def score_all_classes(self, x: Tensor) -> Tensor:
        h = self.blocks(x).relu().sum((2, 3))
        return self.score(h) + self.embedding(h)
