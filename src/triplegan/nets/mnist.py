"""The MNIST networks of Improved-GAN, and their descendants in Triple-GAN-V1 and UGAN."""

from collections.abc import Iterator

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from triplegan.nets.base import Classifier, Discriminator, Generator, InputSpec, Prediction
from triplegan.nets.dcgan import LabelAppendingDiscriminator, LabelAppendingG, UniformGenerator
from triplegan.nets.layers import AppendLabel, GaussianNoise, ShiftedBatchNorm, UnitRange
from triplegan.nets.scaled import ScaledNetwork
from triplegan.nets.weights import fit_gains, init_gaussian, init_xavier, weight_norm
from triplegan.utils.settings import setting


class DigitC(ScaledNetwork):
    """Five convolutions with batch norm. The defaults are V1's."""

    name: str = "digit-classifier"
    noise: NonNegativeFloat = setting("Std of the Gaussian input noise.", 0.0)
    slope: NonNegativeFloat = setting("Negative slope of the leaky ReLU.", 0.0)
    padded: bool = setting("3 x 3 kernels with same padding in every convolution.", False)
    norm_first: bool = setting("Batch norm precedes the activation.", True)
    head: PositiveFloat = setting("Std of the output layer's initial weights.", 0.01)

    def build(self, shape: InputSpec) -> Classifier:
        self.check_input_size(shape, min_side=4 if self.padded else 12)
        return _ConvClassifier(shape, self)


class _Perceptron(ScaledNetwork):
    """Five weight-normed layers with fixed gains, and noise between them."""

    input_noise: NonNegativeFloat = setting("Std of the Gaussian input noise.", 0.3)
    noise: NonNegativeFloat = setting("Std of the Gaussian noise after each hidden layer.", 0.5)
    slope: NonNegativeFloat = setting("Negative slope of the leaky ReLU.", 0.0)

    def build_hidden_layers(self, shape: InputSpec, label_width: int) -> list[nn.Module]:
        layers: list[nn.Module] = [UnitRange(), nn.Flatten()]
        in_width, noise_std = shape.channels * shape.height * shape.width, self.input_noise
        for width in map(self.scale_width, (1000, 500, 250, 250, 250)):
            layers += [GaussianNoise(noise_std), *([AppendLabel(label_width)] if label_width else [])]
            layers += [_build_normed_linear(in_width + label_width, width), _build_relu(self.slope)]
            in_width, noise_std = width, self.noise
        return layers


class PerceptronC(_Perceptron):
    name: str = "perceptron-classifier"

    def build(self, shape: InputSpec) -> Classifier:
        head = _build_normed_linear(self.scale_width(250), shape.classes, train_gain=True)
        return _MlpClassifier(self.build_hidden_layers(shape, 0), GaussianNoise(self.noise), head)


class PerceptronD(_Perceptron):
    name: str = "perceptron-discriminator"

    def build(self, shape: InputSpec) -> Discriminator:
        classes = shape.classes
        score = _build_normed_linear(self.scale_width(250) + classes, 1)
        tail = [GaussianNoise(self.noise), AppendLabel(classes), score]
        return LabelAppendingDiscriminator(self.build_hidden_layers(shape, classes) + tail, classes)


class PerceptronG(LabelAppendingG):
    name: str = "perceptron-generator"
    norm_scale: bool = setting("Batch norm learns a scale as well as a shift.", True)

    def build(self, shape: InputSpec) -> Generator:
        label_width, width = self.get_label_width(shape), self.scale_width(500)
        layers: list[nn.Module] = []
        for in_width in (self.latent, width):
            linear = _build_xavier_linear(in_width + label_width, width, bias=not self.norm_first)
            layers += self.build_hidden_block(shape, linear, width)
        output = _build_xavier_linear(width + label_width, shape.channels * shape.height * shape.width)
        unflatten = nn.Unflatten(1, (shape.channels, shape.height, shape.width))
        return UniformGenerator(self, shape, layers, output, _Sigmoid(), unflatten)

    def build_activation(self) -> nn.Module:
        return nn.Softplus()


def _build_relu(slope: float) -> nn.Module:
    """A leaky ReLU of slope 0 is the same function, but several times slower."""
    return nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)


def _build_normed_linear(in_width: int, out_width: int, train_gain: bool = False) -> nn.Linear:
    return weight_norm(init_gaussian(nn.Linear(in_width, out_width), 0.1), train_gain, eps=0)


def _build_xavier_linear(in_width: int, out_width: int, bias: bool = True) -> nn.Linear:
    layer = init_xavier(nn.Linear(in_width, out_width, bias))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class _Sigmoid(nn.Module):
    """The papers' sigmoid, rescaled to [-1, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        return (x / 2).tanh()


class _ConvClassifier(Classifier):
    def __init__(self, shape: InputSpec, settings: DigitC) -> None:
        super().__init__()

        def build_block(in_width: int, width: int, kernel: int = 3, padding: int = 1) -> list[nn.Module]:
            kernel, padding = (3, 1) if settings.padded else (kernel, padding)
            conv = init_gaussian(nn.Conv2d(in_width, width, kernel, 1, padding, bias=not settings.norm_first))
            norm, activation = ShiftedBatchNorm(width, eps=1e-4), _build_relu(settings.slope)
            return [conv, norm, activation] if settings.norm_first else [conv, activation, norm]

        small, medium, large = map(settings.scale_width, (32, 64, 128))
        self.layers = nn.Sequential(
            UnitRange(),
            GaussianNoise(settings.noise),
            *build_block(shape.channels, small, kernel=5, padding=0),
            nn.MaxPool2d(2),
            nn.Dropout(0.5),
            *build_block(small, medium),
            *build_block(medium, medium, padding=0),
            nn.MaxPool2d(2),
            nn.Dropout(0.5),
            *build_block(medium, large),
            *build_block(large, large),
        )
        self.head = init_gaussian(nn.Linear(large, shape.classes), settings.head)

    def classify(self, x: Tensor) -> Prediction:
        features = self.layers(x).mean((2, 3))
        return Prediction(self.head(features), features)


class _MlpClassifier(Classifier):
    def __init__(self, hidden: list[nn.Module], noise: GaussianNoise, head: nn.Linear) -> None:
        super().__init__()
        self.layers, self.noise, self.head = nn.Sequential(*hidden), noise, head

    def initialize(self, batches: Iterator[Tensor]) -> None:
        fit_gains(self, (next(batches),), {m: 1.0 for m in self.modules() if isinstance(m, nn.Linear)})

    def classify(self, x: Tensor) -> Prediction:
        features = self.layers(x)
        return Prediction(self.head(self.noise(features)), features)
