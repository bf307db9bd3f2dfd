"""Networks that wrap other networks."""

import copy
from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt, PrivateAttr
from torch import Tensor, nn

from triplegan.nets.base import (
    Classifier,
    Discriminator,
    Generator,
    InputSpec,
    NetworkConfig,
    NetworkModule,
    Prediction,
)
from triplegan.utils.errors import UserError
from triplegan.utils.settings import setting


class Paired(NetworkConfig):
    """DADA's 2K outputs: logits a_k + a_{K+k} for the class, and a_k − a_{K+k} for real against generated."""

    name: str = "paired"
    network: NetworkConfig = setting("The wrapped classifier, which is built with 2K classes.")

    def build(self, shape: InputSpec) -> Classifier:
        return _Paired(self.network.build(shape.replace(classes=2 * shape.classes)))

    def get_backbone(self) -> NetworkConfig | None:
        return self.network.get_backbone()

    def strip_source(self) -> Paired:
        return self.replace(network=self.network.strip_source())


class _Paired(Classifier):
    def __init__(self, inner: NetworkModule) -> None:
        super().__init__()
        self.inner = inner

    def initialize(self, batches: Iterator[Tensor]) -> None:
        self.inner.initialize(batches)

    def classify(self, x: Tensor) -> Prediction:
        logits, features, _ = self.inner(x)
        real, generated = logits.unflatten(1, (-1, 2)).unbind(2)
        return Prediction(real + generated, features, real - generated)


class Custom(NetworkConfig):
    """A user-supplied module. A model file stores its weights, but never its code.

    A classifier maps images to logits, or to (logits, features); a generator maps (z, y) to images,
    where z has `module.latent` values (default 64); a discriminator maps (x, y) to scores.
    """

    name: str = "custom"
    role: Literal["classifier", "generator", "discriminator"] = setting("Interface of the module.")
    latent: PositiveInt = setting("Latent dimension, for a generator.", 64)
    _module: nn.Module | None = PrivateAttr(None)

    def with_module(self, module: nn.Module) -> Custom:
        custom = self.replace(latent=getattr(module, "latent", self.latent))
        custom._module = module
        return custom

    def build(self, shape: InputSpec) -> NetworkModule:
        if self._module is None:
            raise UserError(
                f"This model's {self.role} is your own module, and model files store no code. "
                f"Open it in Python: TripleGAN.load(path, {self.role}=YourModule())."
            )
        module = copy.deepcopy(self._module)  # training must not modify the caller's module
        net = _ADAPTERS[self.role]()
        if isinstance(module, type(net).__bases__):
            return module  # type: ignore[return-value]
        net.module, net.latent, net.classes = module, self.latent, shape.classes  # type: ignore[assignment]
        return net


class _ClassifierAdapter(Classifier):
    module: nn.Module

    def classify(self, x: Tensor) -> Prediction:
        output = self.module(x.contiguous())
        return Prediction(output, output) if isinstance(output, Tensor) else Prediction(*output)


class _GeneratorAdapter(Generator):
    module: nn.Module

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        return self.module(z, y)


class _DiscriminatorAdapter(Discriminator):
    module: nn.Module

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.module(x.contiguous(), y).reshape(len(x))


_ADAPTERS: dict[str, type[NetworkModule]] = {
    "classifier": _ClassifierAdapter,
    "generator": _GeneratorAdapter,
    "discriminator": _DiscriminatorAdapter,
}
