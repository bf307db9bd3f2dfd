"""Improved-GAN's color generator, and V1's generator and discriminator, with the label at every layer."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from triplegan.nets.base import Discriminator, Generator, InputSpec
from triplegan.nets.layers import AppendLabel, ConditionalSequential, ShiftedBatchNorm
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.weights import Layer, fit_gains, init_gaussian, weight_norm
from triplegan.utils.settings import setting


class LabelAppendingG(ScaledNetwork):
    """The base of the generators that concatenate the label to each layer's input. The defaults are V1's."""

    latent: PositiveInt = setting("Latent dimension.", 100)
    lowest: float = setting("Noise minimum: z ~ U[lowest, 1).", 0.0)
    conditional: bool = setting("Condition on the class label.", True)
    norm_scale: bool = setting("Batch norm learns a scale as well as a shift.", False)
    norm_first: bool = setting("Batch norm precedes the activation.", True)
    weight_norm: bool = setting("Weight normalization of the output layer.", True)
    fitted_output: PositiveFloat | None = setting("Initial output std of that layer, if fitted.", None)

    @property
    def noise_distribution(self) -> str:
        return f"uniform({self.lowest:g}, 1)"

    def build_activation(self) -> nn.Module:
        return nn.ReLU(inplace=True)

    def get_label_width(self, shape: InputSpec) -> int:
        return shape.classes if self.conditional else 0

    def prepend_label_layer(self, shape: InputSpec, layer: nn.Module) -> list[nn.Module]:
        return [AppendLabel(shape.classes), layer] if self.conditional else [layer]

    def build_hidden_block(self, shape: InputSpec, layer: nn.Module, width: int) -> list[nn.Module]:
        norm = ShiftedBatchNorm(width, 1e-4 if self.norm_scale else 1e-6, self.norm_scale)
        tail = [norm, self.build_activation()] if self.norm_first else [self.build_activation(), norm]
        return self.prepend_label_layer(shape, layer) + tail


class DeconvolutionG(LabelAppendingG):
    name: str = "deconvolution-generator"

    def build(self, shape: InputSpec) -> Generator:
        self.check_input_size(shape, multiple=8)
        label_width, bias = self.get_label_width(shape), not self.norm_first
        widths = list(map(self.scale_width, (512, 256, 128)))
        stem_shape = (widths[0], shape.height // 8, shape.width // 8)

        def build_upsampling(in_width: int, out_width: int, bias: bool) -> nn.ConvTranspose2d:
            return init_gaussian(nn.ConvTranspose2d(in_width + label_width, out_width, 5, 2, 2, 1, bias=bias))

        stem = init_gaussian(nn.Linear(self.latent + label_width, math.prod(stem_shape), bias))
        layers = [*self.build_hidden_block(shape, stem, stem.out_features), nn.Unflatten(1, stem_shape)]
        for in_width, out_width in pairwise(widths):
            layers += self.build_hidden_block(shape, build_upsampling(in_width, out_width, bias), out_width)
        output = build_upsampling(widths[-1], shape.channels, bias=True)
        return UniformGenerator(self, shape, layers, output, nn.Tanh())


class ConvolutionD(ScaledNetwork):
    name: str = "convolution-discriminator"
    padded: bool = setting("Same padding in the last two convolutions too.", False)
    weight_norm: bool = setting("Weight normalization of every layer.", True)

    def build(self, shape: InputSpec) -> Discriminator:
        self.check_input_size(shape, min_side=1 if self.padded else 17)
        classes = shape.classes

        def init_layer[L: Layer](layer: L, train_gain: bool = False) -> L:
            return weight_norm(init_gaussian(layer), train_gain) if self.weight_norm else init_gaussian(layer)

        layers: list[nn.Module] = []
        in_width = shape.channels
        for stage, width in enumerate(map(self.scale_width, (32, 64, 128))):
            layers.append(nn.Dropout(0.2))
            for stride in (1, 2 if stage < 2 else 1):
                conv = nn.Conv2d(in_width + classes, width, 3, stride, padding=int(stage < 2 or self.padded))
                layers += [AppendLabel(classes), init_layer(conv), nn.LeakyReLU(0.2, inplace=True)]
                in_width = width
        score = init_layer(nn.Linear(in_width + classes, 1), train_gain=True)
        return LabelAppendingDiscriminator([*layers, _GlobalAvgPool(), AppendLabel(classes), score], classes)


class UniformGenerator(Generator):
    """Maps uniform noise through the layers `hidden`, `output` (with weight norm, if set) and `tail`."""

    def __init__(
        self,
        settings: LabelAppendingG,
        shape: InputSpec,
        hidden: list[nn.Module],
        output: Layer,
        *tail: nn.Module,
    ) -> None:
        super().__init__()
        self.settings, self.classes = settings, shape.classes
        self.latent, self.conditional = settings.latent, settings.conditional
        output = weight_norm(output) if settings.weight_norm else output
        self.layers = ConditionalSequential([*hidden, *settings.prepend_label_layer(shape, output), *tail])
        self.output_index = -1 - len(tail)

    def sample_noise(self, count: int, device: torch.device) -> Tensor:
        return torch.empty(count, self.latent, device=device).uniform_(self.settings.lowest, 1)

    def initialize(self, batches: Iterator[Tensor]) -> None:
        if self.settings.weight_norm and self.settings.fitted_output:
            images = next(batches)
            y = torch.randint(self.classes, (len(images),), device=images.device)
            target_stds = {self.layers[self.output_index]: self.settings.fitted_output}
            fit_gains(self, (self.sample_noise(len(y), y.device), y), target_stds)

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        return self.layers(z, y)


class LabelAppendingDiscriminator(Discriminator):
    """Takes the label from its first layer on, so each class needs its own forward pass."""

    def __init__(self, layers: list[nn.Module], classes: int) -> None:
        super().__init__()
        self.layers, self.classes = ConditionalSequential(layers), classes

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.layers(x, y)[:, 0]


class _GlobalAvgPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))
