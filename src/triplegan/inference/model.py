"""A trained classifier and generator with their metadata, stored as one self-contained file."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat, ValidationError, model_validator
from torch import Tensor, nn

from triplegan.data import ImageFormat, Split
from triplegan.features.extraction import extract_split_features
from triplegan.nets.allocation import AllocationLimit
from triplegan.nets.augmentation import Augmentation
from triplegan.nets.base import Generator, InputSpec, NetworkConfig, NetworkModule, move_to_device
from triplegan.nets.frozen import FrozenClassifier
from triplegan.nets.preprocessing import as_tensor, resize_images, to_images, to_unit_range
from triplegan.nets.wrappers import Custom
from triplegan.utils import tensor_files
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError
from triplegan.utils.files import CONFIG_FILE_NAME, MODEL_FILE_NAME
from triplegan.utils.formatting import format_truncated_list
from triplegan.utils.settings import Settings, format_validation_error, setting
from triplegan.utils.tensor_files import select_prefix

SAVED_PLAYERS = ("classifier", "generator", "bad_generator")
FROZEN_CLASSIFIER = "frozen_classifier"
MAX_PARAMETER_COUNT = 2_000_000_000  # per network in a model file
BATCH_PIXEL_COUNT = 2**18
DIAGNOSTIC_IMAGE_COUNT = 512
MAX_DIAGNOSTIC_VALUES = 2**22
LARGE_NETWORK_PARAMETER_COUNT = 2_000_000


class ModelMetadata(Settings):
    """The header of a model file."""

    method: str = setting("Name of the training method.")
    classes: list[str] = setting("Class names, in index order.")
    class_values: list[bool | int | float | str] = setting("Class labels as passed in Python.")
    image: ImageFormat = setting("Format of the user's images.")
    shape: InputSpec = setting("Network input shape, at the working resolution.")
    networks: dict[str, NetworkConfig] = setting("Network configuration of each saved player.")
    view: Augmentation = setting("Test-time augmentation: the flips to average over.", Augmentation())
    temperature: PositiveFloat | None = setting("Calibration temperature; None if uncalibrated.", None)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not len(self.classes) == len(self.class_values) == self.shape.classes:
            raise ValueError("its classes do not match its networks")
        if self.image.channels != self.shape.channels:
            raise ValueError("its images do not match its networks")
        return self


def _create_empty_hashes() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class Model:
    metadata: ModelMetadata
    nets: Mapping[str, NetworkModule]
    device: torch.device = CPU
    trained_on: np.ndarray = field(default_factory=_create_empty_hashes)  # of the labeled training images
    held_out: np.ndarray = field(default_factory=_create_empty_hashes)  # of the validation images

    @property
    def batch_size(self) -> int:
        pixels = BATCH_PIXEL_COUNT * (1 if self.device.type == "cpu" else 8)
        return max(1, min(1024, pixels // (self.metadata.image.height * self.metadata.image.width)))

    @property
    def classifier(self) -> NetworkModule:
        if "classifier" not in self.nets:
            raise UserError(
                f"This model has no classifier: '{self.metadata.method}' trains none. "
                "Train with --method triple-gan to get predictions."
            )
        return self.nets["classifier"]

    @property
    def frozen_classifier(self) -> FrozenClassifier | None:
        """The classifier on pretrained features. If there is one, it makes all predictions."""
        net = self.nets.get(FROZEN_CLASSIFIER)
        return net if isinstance(net, FrozenClassifier) else None

    @property
    def input_format(self) -> ImageFormat:
        """The format in which images are read for prediction."""
        height, width = (
            self.frozen_classifier.config.read_size
            if self.frozen_classifier
            else self.metadata.image.shape[:2]
        )
        return self.metadata.image.replace(height=height, width=width)

    def attach_frozen_classifier(self, net: FrozenClassifier, is_calibrated: bool) -> Model:
        networks = self.metadata.networks | {FROZEN_CLASSIFIER: net.config.strip_source()}
        metadata = self.metadata.replace(networks=networks, temperature=1.0 if is_calibrated else None)
        return replace(self, metadata=metadata, nets={**self.nets, FROZEN_CLASSIFIER: net})

    def compute_logits(self, images: Tensor) -> Tensor:
        """Calibrated logits for a batch of `iterate_batches`."""
        if self.frozen_classifier:
            logits = self.frozen_classifier(images).logits
        else:
            views = self.metadata.view.get_test_time_views(images)
            logits = torch.stack([self.classifier(view).logits for view in views]).mean(0)
        return logits / (self.metadata.temperature or 1.0)

    def iterate_batches(self, pixels: np.ndarray) -> Iterator[Tensor]:
        """Yield stored `pixels` as network input batches on the model's device."""
        shape = self.metadata.shape
        size = pixels.shape[1:3] if self.frozen_classifier else (shape.height, shape.width)
        for start in range(0, len(pixels), self.batch_size):
            batch = np.ascontiguousarray(pixels[start : start + self.batch_size])
            yield to_images(as_tensor(batch).to(self.device), size)

    @torch.no_grad()
    def predict_logits(self, images: Split | np.ndarray) -> Tensor:
        """A frozen backbone reads the original images of a split, and caches their features."""
        if isinstance(images, Split) and (net := self.frozen_classifier):
            logits = net.compute_logits(extract_split_features(net, images, "scored").to(self.device))
            return logits.cpu() / (self.metadata.temperature or 1.0)
        batches = self.iterate_batches(images.pixels if isinstance(images, Split) else images)
        logits_by_batch = [self.compute_logits(batch).float().cpu() for batch in batches]
        return torch.cat([torch.empty(0, len(self.metadata.classes)), *logits_by_batch])

    def predict_probabilities(self, images: Split | np.ndarray) -> np.ndarray:
        return self.predict_logits(images).softmax(1).numpy()

    @torch.no_grad()
    def extract_features(self, pixels: np.ndarray) -> np.ndarray:
        net = self.frozen_classifier or self.classifier
        return torch.cat([net(images).features.cpu() for images in self.iterate_batches(pixels)]).numpy()

    def get_generator(self, bad: bool = False) -> Generator:
        """Return the generator or, with `bad`, the complement generator of UGAN or a two-player method."""
        net = self.nets.get("bad_generator") if bad else None
        if net is None:
            net = self.nets.get("generator")
        if not isinstance(net, Generator) or (bad and net.conditional):
            kind, method = ("bad generator", "ugan") if bad else ("generator", "triple-gan")
            reason = f"'{self.metadata.method}' trains none"
            raise UserError(f"This model has no {kind}: {reason}. Train with --method {method}.")
        return net

    def get_class_index(self, name: str, bad: bool = False) -> int:
        """Return the index of class `name`, for conditioning the generator."""
        if not self.get_generator(bad).conditional:
            raise UserError(
                f"Cannot generate class '{name}': the {'bad generator' if bad else 'generator'} that "
                f"'{self.metadata.method}' trains is unconditional. Omit the class."
            )
        if name not in self.metadata.classes:
            class_list = format_truncated_list(self.metadata.classes, 30)
            raise UserError(f"This model has no class '{name}'. Its classes are: {class_list}.")
        return self.metadata.classes.index(name)

    def sample_noise(self, count: int, *entropy: int, bad: bool = False) -> Tensor:
        """Sample latent codes that depend only on `entropy`, not on the device."""
        with fork_rng(CPU, *entropy):
            return self.get_generator(bad).sample_noise(count, CPU)

    def generate_tensor(self, z: Tensor, labels: Tensor, bad: bool = False) -> Tensor:
        """G(z, y) in [-1, 1], at the size of the user's images."""
        return resize_images(self.get_generator(bad)(z, labels), self.metadata.image.shape[:2])

    @torch.no_grad()
    def generate(self, z: Tensor, labels: Tensor, bad: bool = False) -> np.ndarray:
        """G(z, y) as NHWC values in [0, 1]."""
        batches = zip(z.split(self.batch_size), labels.split(self.batch_size), strict=True)
        images = (self.generate_tensor(z.to(self.device), y.to(self.device), bad) for z, y in batches)
        return np.concatenate([to_unit_range(batch) for batch in images])

    def iterate_samples(self, label: int, count: int, seed: int, bad: bool = False) -> Iterator[np.ndarray]:
        """Yield batches of class `label`. Each sample is independent of `count` and of other classes."""
        block_size = 64
        for start in range(0, count, block_size):
            z = self.sample_noise(block_size, seed, label, start, bad=bad)[: count - start]
            yield self.generate(z, torch.full((len(z),), label), bad)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple]:
        """Pickle the weights instead of the modules, because parametrized modules cannot be pickled."""
        weights = {
            name: {key: t.cpu() for key, t in net.state_dict().items()} for name, net in self.nets.items()
        }
        return _assemble_model, (self.metadata, weights, self.device, self.trained_on, self.held_out)

    def save(self, path: Path) -> None:
        tensors = {
            f"{name}/{key}": t for name, net in self.nets.items() for key, t in net.state_dict().items()
        }
        for name, hashes in [("trained_on", self.trained_on), ("held_out", self.held_out)]:
            tensors[name] = torch.from_numpy(hashes.view(np.int64).copy())
        tensor_files.write_tensors(path, "model", self.metadata.to_dict(), tensors)

    @classmethod
    def load(
        cls, path: Path, device: torch.device = CPU, modules: Mapping[str, nn.Module] | None = None
    ) -> Model:
        """Load a run directory or a model file. `modules` supplies the modules of custom networks."""
        file = path / MODEL_FILE_NAME if path.is_dir() else path
        if not file.is_file():
            remedy = "Pass a run directory or its model file."
            if (path / CONFIG_FILE_NAME).is_file():
                remedy = f"Finish it with: triplegan resume {path}"
            raise UserError(f"There is no model at {path}. {remedy}")
        header, tensors = tensor_files.read_tensors(file, "model")
        try:
            metadata = ModelMetadata.model_validate(header)
            metadata = metadata.replace(networks=attach_modules(metadata.networks, modules or {}))
            weights = {name: select_prefix(tensors, name) for name in metadata.networks}
            hashes = [tensors[name].numpy().view(np.uint64) for name in ("trained_on", "held_out")]
            return _assemble_model(metadata, weights, device, *hashes)
        except UserError:
            raise
        except (RuntimeError, KeyError, TypeError, ValueError, OverflowError) as error:
            reason = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
            first_line = reason.splitlines()[0]
            raise UserError(f"{file} is not a model that this release can open: {first_line}") from None


def _assemble_model(
    metadata: ModelMetadata,
    weights: Mapping[str, Mapping[str, Tensor]],
    device: torch.device,
    *hashes: np.ndarray,
) -> Model:
    nets = {
        name: move_to_device(_restore_network(network, metadata.shape, weights[name]), device).eval()
        for name, network in metadata.networks.items()
    }
    return Model(metadata, nets, device, *hashes)


def attach_modules(
    networks: Mapping[str, NetworkConfig], modules: Mapping[str, nn.Module]
) -> dict[str, NetworkConfig]:
    return {
        name: config.with_module(modules[name]) if isinstance(config, Custom) and name in modules else config
        for name, config in networks.items()
    }


def _restore_network(config: NetworkConfig, shape: InputSpec, weights: Mapping[str, Tensor]) -> NetworkModule:
    """Build a network and load `weights`, aborting if it allocates far more parameters than they hold."""
    stored_count = sum(tensor.numel() for tensor in weights.values())
    max_count = min(MAX_PARAMETER_COUNT, 2 * stored_count + 2**20)  # margin for temporary allocations
    with fork_rng(CPU), AllocationLimit(max_count):
        net = config.build(shape)
    net.load_state_dict(weights)
    return net


def get_diagnostic_image_count(model: Model) -> int:
    """Return the image count per diagnostic: deterministic, and lower for large networks or images."""
    parameter_count = max(sum(p.numel() for p in net.parameters()) for net in model.nets.values())
    count = DIAGNOSTIC_IMAGE_COUNT // (4 if parameter_count > LARGE_NETWORK_PARAMETER_COUNT else 1)
    return max(48, min(count, MAX_DIAGNOSTIC_VALUES // math.prod(model.metadata.image.shape)))
