"""Loading DATA or Python arrays, in the format of a model if there is one."""

from dataclasses import dataclass, replace
from typing import Any, Self

from triplegan.data import DataOptions, Dataset, load_arrays, load_dataset, parse_size
from triplegan.inference.model import Model


@dataclass(frozen=True)
class ArrayInputs:
    """Images and labels passed in Python."""

    images: Any
    labels: Any
    size: str | int | tuple[int, int] | None = None

    def replace(self, size: str) -> Self:
        return replace(self, size=size)


def load_inputs(inputs: DataOptions | ArrayInputs, seed: int = 0, model: Model | None = None) -> Dataset:
    """With `model`, images are converted to its format, and its classes keep their indices."""
    format, classes = (model.metadata.image, model.metadata.class_values) if model else (None, None)
    if isinstance(inputs, ArrayInputs):
        data = load_arrays(inputs.images, inputs.labels, inputs.size, format, classes)
    else:
        data = load_dataset(inputs, seed, format, classes)
    if format and parse_size(inputs.size) not in (None, format.shape[:2]):
        data.warnings.append(f"--size is not used: the model's input size is {format.height}x{format.width}.")
    return data
