"""Small, fast networks whose depth follows the image size. The default recipe uses these."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triplegan.nets.base import Classifier, Discriminator, Generator, InputSpec, NetworkConfig, Prediction
from triplegan.nets.weights import spectral_norm
from triplegan.nets.whitening import compute_covariance_power
from triplegan.utils.devices import disable_autocast
from triplegan.utils.settings import setting

EMBEDDING_SIZE = 64  # of the class embedding
THUMBNAIL_SIDE = 16  # input resolution of the generator's encoder


class CompactNetwork(NetworkConfig):
    width: int = setting("Base width: the last stage has 4 * width channels.", 32, ge=2)
    grain: int = setting("Channel multiple: each layer's channel count is rounded up to it.", 1, ge=1, le=64)

    def get_stage_widths(self, shape: InputSpec) -> list[int]:
        """The channel counts at 1/2 resolution, 1/4 and so on, down to a feature map of about 4 x 4."""
        stage_count = max(2, math.ceil(math.log2(math.sqrt(shape.height * shape.width) / 5.6)))
        widths = [max(self.width // 2, 4 * self.width >> depth) for depth in reversed(range(stage_count))]
        return [self.grain * math.ceil(width / self.grain) for width in widths]


class CompactC(CompactNetwork):
    name: str = "compact-classifier"
    depth: int = setting("Residual convolutions per stage.", 1, ge=0, le=16)
    pooled: bool = setting("Downsample by max pooling instead of strided convolution.", False)

    def build(self, shape: InputSpec) -> Classifier:
        return _Classifier(shape, self)


class CompactG(CompactNetwork):
    has_encoder = True
    name: str = "compact-generator"
    latent: int = setting("Latent dimension.", 32, ge=1)
    conditional: bool = setting("Condition on the class label.", True)

    def build(self, shape: InputSpec) -> Generator:
        return _Generator(shape, self)


class CompactD(CompactNetwork):
    name: str = "compact-discriminator"

    def build(self, shape: InputSpec) -> Discriminator:
        return _Discriminator(shape, self)


def _fit_patch_transform(images: Tensor, side: int, exponent: float, floor: float = 1e-3) -> Tensor:
    """Σ^exponent for the covariance Σ of image patches: −1/2 is whitening, and 1/2 is coloring."""
    patches = F.unfold(images.cpu(), side, stride=3).mT.flatten(0, 1)
    return compute_covariance_power(patches.T.cov(), exponent, relative_floor=floor)


def _build_conv_block(in_width: int, out_width: int, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(in_width, out_width, 3, stride, 1, bias=False)
    return [conv, nn.BatchNorm2d(out_width), nn.ReLU(inplace=True)]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Classifier(Classifier):
    """Its first layer is learned in whitened patch space, which amplifies low-contrast texture."""

    whitening: Tensor

    def __init__(self, shape: InputSpec, settings: CompactC) -> None:
        super().__init__()
        widths = settings.get_stage_widths(shape)
        self.stem = nn.Parameter(nn.init.orthogonal_(torch.empty(widths[0], shape.channels * 16)))
        self.register_buffer("whitening", torch.eye(shape.channels * 16))
        layers: list[nn.Module] = [nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)]
        if len(widths) <= 3:
            layers += _build_conv_block(widths[0], widths[0])
        for in_width, out_width in pairwise(widths):
            layers += [nn.MaxPool2d(2, ceil_mode=True)] if settings.pooled else []
            layers += _build_conv_block(in_width, out_width, stride=1 if settings.pooled else 2)
            layers += [Residual(*_build_conv_block(out_width, out_width)) for _ in range(settings.depth)]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], shape.classes)

    def initialize(self, batches: Iterator[Tensor]) -> None:
        self.whitening.copy_(_fit_patch_transform(next(batches), 4, -1 / 2))

    def classify(self, x: Tensor) -> Prediction:
        x = F.pad(x, (1, 1, 1, 1), mode="replicate")  # zeros would be a false edge, which whitening amplifies
        with disable_autocast(x):  # rounding would be amplified too
            filters = (self.stem @ self.whitening).view(len(self.stem), -1, 4, 4)
            x = F.conv2d(x.float(), filters.to(memory_format=torch.channels_last), stride=2)
        # Averaged in memory order, so that the gradient stays channels-last.
        features = self.layers(x).permute(0, 2, 3, 1).mean((1, 2))
        return Prediction(self.head(features), features)


class _Stage(nn.Module):
    """`layer`, then class-conditional batch norm, then ReLU."""

    def __init__(self, layer: nn.Module, width: int) -> None:
        super().__init__()
        self.layer = layer
        self.norm = nn.BatchNorm2d(width, affine=False)
        self.style = nn.Linear(EMBEDDING_SIZE, 2 * width)
        nn.init.zeros_(self.style.weight)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.style(embedding)[:, :, None, None].chunk(2, 1)
        x = self.norm(self.layer(x).contiguous(memory_format=torch.channels_last))
        return (x * (1 + scale)).add_(shift).relu_()


class _Generator(Generator):
    """The class enters only through batch norm. If concatenated to z, it makes G ignore z."""

    coloring: Tensor
    mean: Tensor

    def __init__(self, shape: InputSpec, settings: CompactG) -> None:
        super().__init__()
        self.latent, self.conditional, self.shape = settings.latent, settings.conditional, shape
        widths = settings.get_stage_widths(shape)[::-1]
        rows, columns = (math.ceil(side / 2 ** len(widths)) for side in (shape.height, shape.width))
        self.embedding = nn.Embedding(shape.classes if self.conditional else 1, EMBEDDING_SIZE)
        nn.init.normal_(self.embedding.weight, std=0.3)
        projection = nn.Linear(self.latent, widths[0] * rows * columns)
        stem = nn.Sequential(projection, nn.Unflatten(1, (-1, rows, columns)))
        self.stages = nn.ModuleList([_Stage(stem, widths[0])])
        for level, (in_width, out_width) in zip(range(len(widths) - 1, 0, -1), pairwise(widths), strict=True):
            # Upsamples from n to 2n or 2n − 1. Average pooling cancels the checkerboard artifacts.
            odd = tuple(math.ceil(side / 2**level) % 2 for side in (shape.height, shape.width))
            upsample = nn.ConvTranspose2d(in_width, out_width, 3, 2, odd, odd, bias=False)
            self.stages.append(_Stage(nn.Sequential(upsample, nn.AvgPool2d(2, 1)), out_width))
        self.cells = nn.Conv2d(widths[-1], 4 * shape.channels, 3, padding=1)  # 2 x 2 pixels per position
        self.register_buffer("coloring", torch.eye(4 * shape.channels))
        self.register_buffer("mean", torch.zeros(shape.channels, 1, 1))
        self.encoder = nn.Sequential(
            nn.Linear(shape.channels * THUMBNAIL_SIDE**2 + EMBEDDING_SIZE, 8 * settings.width),
            nn.ReLU(),
            nn.Linear(8 * settings.width, 2 * self.latent),
        )

    def initialize(self, batches: Iterator[Tensor]) -> None:
        images = next(batches)
        self.coloring.copy_(_fit_patch_transform(images, 2, 1 / 2))
        self.mean.copy_(images.mean((0, 2, 3)).clamp(-0.9, 0.9).atanh()[:, None, None])

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        x, embedding = z, self._embed_labels(y)
        for stage in self.stages:
            x = stage(x, embedding)
        x = F.pixel_shuffle(_mix_channels(self.cells(x), self.coloring), 2) + self.mean
        return x[..., : self.shape.height, : self.shape.width].tanh()

    def encode(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x = F.interpolate(x - self.mean.tanh(), (THUMBNAIL_SIDE,) * 2, mode="bilinear", antialias=True)
        return self.encoder(torch.cat([x.flatten(1), self._embed_labels(y)], 1)).float().chunk(2, 1)

    def _embed_labels(self, y: Tensor) -> Tensor:
        return self.embedding(y if self.conditional else 0 * y)


class _Discriminator(Discriminator):
    """One score shared by all classes plus one per class: a projection discriminator (Miyato and Koyama)."""

    whitening: Tensor
    mean: Tensor

    def __init__(self, shape: InputSpec, settings: CompactD) -> None:
        super().__init__()
        self.classes = shape.classes
        widths = settings.get_stage_widths(shape)
        self.register_buffer("whitening", torch.eye(4 * shape.channels))
        self.register_buffer("mean", torch.zeros(shape.channels, 1, 1))
        convolutions = [nn.Conv2d(4 * shape.channels, widths[0], 3, padding=1)]
        convolutions += [nn.Conv2d(in_width, out_width, 3, 2, 1) for in_width, out_width in pairwise(widths)]
        self.layers = nn.Sequential()
        for convolution in convolutions:
            self.layers += nn.Sequential(spectral_norm(convolution), nn.LeakyReLU(0.2, inplace=True))
        positions = math.prod(math.ceil(side / 2 ** len(widths)) for side in (shape.height, shape.width))
        self.scores = nn.Linear(widths[-1] * positions, 1 + shape.classes)

    def initialize(self, batches: Iterator[Tensor]) -> None:
        images = next(batches)
        self.whitening.copy_(_fit_patch_transform(images, 2, -1 / 2, floor=1e-2))
        self.mean.copy_(images.mean((0, 2, 3))[:, None, None])

    def score_all_classes(self, x: Tensor) -> Tensor:
        # Space-to-depth, because gradients through a convolution over few channels are slow.
        x = F.pixel_unshuffle(F.pad(x - self.mean, (0, x.shape[3] % 2, 0, x.shape[2] % 2)), 2)
        scores = self.scores(self.layers(_mix_channels(x, self.whitening)).permute(0, 2, 3, 1).flatten(1))
        return scores[:, :1] + scores[:, 1:]


def _mix_channels(x: Tensor, matrix: Tensor) -> Tensor:
    """Multiply the channels at every position by a symmetric matrix."""
    with disable_autocast(x):
        return (x.permute(0, 2, 3, 1).float() @ matrix).permute(0, 3, 1, 2)
