"""The 13-layer classifier. Every paper here uses its layout for color images, each with its own details."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from triplegan.nets.augmentation import Augmentation
from triplegan.nets.base import Classifier, InputSpec, Prediction
from triplegan.nets.convolution import Conv3x3
from triplegan.nets.layers import GaussianNoise, MeanOnlyBatchNorm, ShiftedBatchNorm
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.weights import Layer, fit_gains, init_gaussian, weight_norm
from triplegan.nets.whitening import ZCA, WhitenedClassifier
from triplegan.utils.settings import setting

V2_WIDTHS = (128, 256, 512, 256, 128)


class ThirteenLayers(ScaledNetwork):
    """Two stages of three convolutions, an unpadded one, two of 1 x 1, and a pool. The defaults are V2's."""

    name: str = "13-layer"
    widths: tuple[PositiveInt, ...] = setting("Channel counts.", V2_WIDTHS, min_length=5, max_length=5)
    halving: Literal["pool", "stride"] = setting("Downsampling: max pooling or strided convolution.", "pool")
    summary: Literal["mean", "max"] = setting("Global pooling.", "mean")
    slope: NonNegativeFloat = setting("Negative slope of the leaky ReLU.", 0.1)

    zca: PositiveFloat | None = setting("ε of ZCA whitening; null disables it.", None)
    view: Augmentation = setting("Augmentation inside the network, after whitening.", Augmentation())
    noise: NonNegativeFloat = setting("Std of the Gaussian input noise.", 0.0)
    input_dropout: float = setting("Dropout probability of the input.", 0.0, ge=0, lt=1)
    dropout: float = setting("Dropout probability after each stage.", 0.5, ge=0, lt=1)
    whole_channels: Literal["never", "input", "always"] = setting("Where to use spatial dropout.", "never")

    start: Literal["pytorch", "gaussian"] = setting("Weight initialization.", "pytorch")
    gains: Literal["trained", "fixed"] | None = setting("Weight-norm gains; null disables it.", "trained")
    norm: Literal["batch", "mean-only"] | None = setting("Batch-norm variant; null disables it.", "batch")
    norm_epsilon: PositiveFloat = setting("ε of batch norm.", 1e-5)
    normalized_logits: bool = setting("Batch norm on the logits too.", False)
    fitted_logits: PositiveFloat | None = setting("Logit std of data-dependent initialization.", None)

    def build(self, shape: InputSpec) -> Classifier:
        self.check_input_size(shape, min_side=12)
        return _Classifier(shape, self)

    def init_layer[L: Layer](self, layer: L, train_gain: bool) -> L:
        if self.start == "pytorch":
            return weight_norm(layer, train_gain, eps=0, unit_gain=False) if self.gains else layer
        return weight_norm(init_gaussian(layer), train_gain) if self.gains else init_gaussian(layer)

    def build_norm(self, width: int) -> nn.Module:
        if self.norm == "batch":
            return ShiftedBatchNorm(width, self.norm_epsilon)
        return MeanOnlyBatchNorm(width) if self.norm else nn.Identity()


class _Classifier(WhitenedClassifier):
    def __init__(self, shape: InputSpec, settings: ThirteenLayers) -> None:
        super().__init__(ZCA(shape, settings.zca) if settings.zca else None, settings.view)
        self.settings = settings
        first, second, third, fourth, last = map(settings.scale_width, settings.widths)
        bias = settings.norm != "mean-only"

        def build_block(conv: nn.Conv2d) -> list[nn.Module]:
            return [
                settings.init_layer(conv, train_gain=settings.gains == "trained"),
                settings.build_norm(conv.out_channels),
                nn.LeakyReLU(settings.slope, inplace=True),
            ]

        def build_stage(in_width: int, width: int) -> list[nn.Module]:
            layers = build_block(Conv3x3(in_width, width, bias)) + build_block(Conv3x3(width, width, bias))
            if settings.halving == "pool":
                layers += [*build_block(Conv3x3(width, width, bias)), nn.MaxPool2d(2)]
            else:
                layers += build_block(nn.Conv2d(width, width, 3, 2, 1, bias=bias))
            dropout = nn.Dropout2d if settings.whole_channels == "always" else nn.Dropout
            return [*layers, dropout(settings.dropout)]

        self.layers = nn.Sequential(
            GaussianNoise(settings.noise),
            (nn.Dropout if settings.whole_channels == "never" else nn.Dropout2d)(settings.input_dropout),
            *build_stage(shape.channels, first),
            *build_stage(first, second),
            *build_block(nn.Conv2d(second, third, 3, bias=bias)),
            *build_block(nn.Conv2d(third, fourth, 1, bias=bias)),
            *build_block(nn.Conv2d(fourth, last, 1, bias=bias)),
        )
        head = nn.Linear(last, shape.classes, bias=not settings.normalized_logits)
        self.head = settings.init_layer(head, train_gain=True)
        self.output = settings.build_norm(shape.classes) if settings.normalized_logits else nn.Identity()

    def initialize(self, batches: Iterator[Tensor]) -> None:
        first_batch = next(batches)
        super().initialize(chain([first_batch], batches))
        if self.settings.gains and self.settings.fitted_logits:
            target_stds: dict[nn.Module, float] = {m: 1.0 for m in self.layers if isinstance(m, nn.Conv2d)}
            fit_gains(self, (first_batch,), target_stds | {self.head: self.settings.fitted_logits})

    def classify(self, x: Tensor) -> Prediction:
        x = self.layers(x)
        features = x.mean((2, 3)) if self.settings.summary == "mean" else x.amax((2, 3))
        return Prediction(self.output(self.head(features)), features)
