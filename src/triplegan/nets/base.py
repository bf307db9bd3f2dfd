"""The network interfaces. Images are [batch, channels, height, width] in [-1, 1]."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from triplegan.utils.errors import UserError
from triplegan.utils.settings import RegisteredConfig, Settings, setting


class InputSpec(Settings):
    """The input shape and class count of the networks."""

    channels: PositiveInt = setting("Channel count.")
    height: int = setting("Image height, in pixels.", ge=1, le=256)
    width: int = setting("Image width, in pixels.", ge=1, le=256)
    classes: PositiveInt = setting("Class count.")


class NetworkModule(nn.Module):
    def initialize(self, batches: Iterator[Tensor]) -> None:
        """Data-dependent initialization, such as whitening. `batches` is one shuffled epoch."""


class NetworkConfig(RegisteredConfig):
    """The settings of an architecture. Model files store these and the weights."""

    has_encoder: ClassVar[bool] = False  # whether the built generator implements `encode`

    @property
    def noise_distribution(self) -> str:
        """The distribution of a generator's noise, as stated in exported models."""
        return "normal(0, 1)"

    def build(self, shape: InputSpec) -> NetworkModule:
        raise NotImplementedError

    def get_backbone(self) -> NetworkConfig | None:
        """The pretrained network that this one is or contains."""
        return None

    def strip_source(self) -> NetworkConfig:
        """These settings as a model file stores them: without the location of pretrained weights."""
        return self


class Prediction(NamedTuple):
    logits: Tensor
    features: Tensor
    auxiliary: Tensor | None = None  # a second head's logits

    def select_rows(self, rows: slice) -> Prediction:
        auxiliary = None if self.auxiliary is None else self.auxiliary[rows]
        return Prediction(self.logits[rows], self.features[rows], auxiliary)


class Classifier(NetworkModule):
    def preprocess(self, x: Tensor) -> Tensor:
        """Whiten and, in training mode, augment, where a paper makes that part of its network."""
        return x

    def classify(self, x: Tensor) -> Prediction:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Prediction:
        return self.classify(self.preprocess(x))


class Generator(NetworkModule):
    """`forward(z, y)` returns images. An unconditional generator ignores `y`."""

    latent: int
    conditional: bool = True

    def sample_noise(self, count: int, device: torch.device) -> Tensor:
        return torch.randn(count, self.latent, device=device)

    def encode(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of q(z|x, y). Only `VaeLoss` calls this."""
        raise UserError("This generator has no encoder. Add --set method.anchor=null.")


class Discriminator(NetworkModule):
    """Scores pairs (x, y). Implement `score_all_classes`, or `forward` if each label needs a pass."""

    classes: int

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.score_all_classes(x).gather(1, y[:, None])[:, 0]

    def score_all_classes(self, x: Tensor) -> Tensor:
        """d(x, k) for every class k: [batch, classes]."""
        labels = torch.arange(self.classes, device=x.device)
        return torch.stack([self(x, label.expand(len(x))) for label in labels], 1)


def classify_concatenated(classifier: Classifier, *batches: Tensor) -> list[Prediction]:
    """Classify several batches in one pass.

    In separate passes, batch norm would erase the differences between them, which are exactly
    what feature matching and the real/fake losses measure.
    """
    joint = classifier(torch.cat(batches))
    offsets = list(accumulate(map(len, batches), initial=0))
    return [joint.select_rows(slice(start, stop)) for start, stop in pairwise(offsets)]


def move_to_device(net: NetworkModule, device: torch.device) -> NetworkModule:
    """Freeze `net`, and move it to `device` in channels-last layout."""
    return net.to(device, memory_format=torch.channels_last).requires_grad_(False)  # type: ignore[call-overload]
