"""Undecoded images: the common representation of every form of DATA."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from triplegan.data.format import MAX_CHANNELS, ImageFormat, Layout, has_channels_first
from triplegan.data.labels import Label, convert_tensor, normalize_labels
from triplegan.utils.errors import UserError


class SkippedFile(NamedTuple):
    path: str
    reason: str


class ImageArray:
    """The user's array of images, as an NHWC view."""

    def __init__(self, array: np.ndarray, origin: str) -> None:
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise UserError(f"{origin}: images must be numbers, not {array.dtype}. Use uint8 or float32.")
        self.origin = origin
        self.original = array
        self.dtype = array.dtype.newbyteorder("=")
        self.layout = _detect_layout(array.shape, origin)
        match self.layout:
            case "first":
                array = array.transpose(0, 2, 3, 1)
            case "absent":
                array = array[..., None]
            case "flat":
                side = math.isqrt(array.shape[1])
                array = array.reshape(len(array), side, side, 1)
        self.values = array

    def __len__(self) -> int:
        return len(self.values)


def _detect_layout(shape: tuple[int, ...], origin: str) -> Layout:
    match shape:
        case (_, length) if _is_flat_length(length):
            return "flat"
        case (_, height, width) if min(height, width) > 4:
            return "absent"
        case (_, first, middle, last) if min(first, middle, last) > 0:
            is_channels_first = has_channels_first(first, middle, last)
            if (first if is_channels_first else last) <= MAX_CHANNELS:
                return "first" if is_channels_first else "last"
    raise UserError(
        f"{origin}: an array of shape {shape} is not a batch of images. Use (count, height, width), "
        f"with up to {MAX_CHANNELS} channels before or after the sides; put a single image in a list."
    )


def _is_flat_length(length: int) -> bool:
    return length >= 64 and math.isqrt(length) ** 2 == length


ImageItem = str | os.PathLike | Image.Image | ImageArray  # one image; an array here has length one


@dataclass(frozen=True)
class ImageSource:
    images: ImageArray | Sequence[ImageItem]
    names: list[str]
    labels: list[Label | None]

    def __len__(self) -> int:
        return len(self.names)


@dataclass
class SplitSources:
    """The sources of one DATA argument, by split."""

    train: list[ImageSource] = field(default_factory=list)
    val: list[ImageSource] = field(default_factory=list)
    test: list[ImageSource] = field(default_factory=list)
    ignored: list[SkippedFile] = field(default_factory=list)  # files that are not images

    @property
    def splits(self) -> dict[str, list[ImageSource]]:
        return {"train": self.train, "val": self.val, "test": self.test}

    def add_array(self, split: str, array: np.ndarray, labels: Any, origin: object, prefix: str = "") -> None:
        """Images are named by index, prefixed with `prefix` or a held-out split's name to stay distinct."""
        images = ImageArray(array, str(origin))
        prefix = prefix or ("" if split == "train" else f"{split}:")
        names = [f"{prefix}{index}" for index in range(len(images))]
        labels = normalize_labels(labels, len(images), images.origin)
        self.splits[split].append(ImageSource(images, names, labels))


def convert_images(images: Any, format: ImageFormat | None) -> ImageArray | list[ImageItem]:
    """Convert a Python caller's images. With a model's `format`, one image is a batch of one."""
    images = _convert_array(images)
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    if hasattr(images, "__array__"):
        images = images if isinstance(images, np.memmap) else np.asarray(images)
        if images.dtype.kind not in "OU":
            return create_batch(images, "images", format)
        if images.ndim == 2 and images.shape[1] == 1:  # a table's column of paths
            images = images[:, 0]
    if not isinstance(images, Iterable):
        raise UserError(f"images: got {type(images).__name__}. Pass an array, or a list of images or paths.")
    items = [_convert_array(item) for item in images]
    has_only_arrays = not any(isinstance(item, str | os.PathLike | Image.Image) for item in items)
    if has_only_arrays and len({(np.shape(item), np.asarray(item).dtype) for item in items}) == 1:
        # A list of 2-D arrays is explicitly a batch; a list of 1-D arrays may be the rows of one image.
        return create_batch(np.array(items), "images", format if np.ndim(items[0]) == 1 else None)
    return [_create_item(item, index) for index, item in enumerate(items)]


def create_batch(array: np.ndarray, origin: str, format: ImageFormat | None) -> ImageArray:
    """Wrap `array`, adding the batch axis if it is a single image for a model of `format`."""
    is_single_image = _is_single_image(array.shape, format) if format else False
    if is_single_image is None:
        raise UserError(
            f"{origin}: shape {array.shape} may be a single image or a batch. Put one image in a list or "
            "add a batch axis (image[None]); give a batch the shape (count, height, width, channels)."
        )
    return ImageArray(array[None] if is_single_image else array, origin)


def _is_single_image(shape: tuple[int, ...], format: ImageFormat) -> bool | None:
    """None if `shape` is ambiguous."""
    match shape:
        case (height, width) if not _is_flat_length(width):
            return min(height, width) > 4
        case (height, width):  # or a batch of flattened squares
            is_flat_size = width == format.height * format.width
            if format.layout == "flat":
                return None if height == width and not is_flat_size else False
            if shape == format.shape[:2]:
                return True
            return None if height == width or (not is_flat_size and 1 / 3 < height / width < 3) else False
        case (first, middle, last):  # or a batch of gray images
            if format.channels not in (1, 3):
                return format.channels in (first, last)
            if last == format.channels:
                return True
            if first == format.channels == 3:
                return True if format.layout == "first" else None
            return None if (first, middle) == format.shape[:2] != (middle, last) else False
    return False


def _convert_array(value: Any) -> Any:
    """Tensors become arrays, and a masked array's masked values become NaN."""
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return value.astype(np.result_type(value.dtype, np.float32)).filled(np.nan)
    return convert_tensor(value)


def _create_item(item: Any, index: int) -> ImageItem:
    if isinstance(item, str | os.PathLike | Image.Image):
        return item
    return ImageArray(np.asarray(item)[None], f"images[{index}]")


def get_image_names(images: ImageArray | Sequence[ImageItem], start: int, stop: int) -> list[str]:
    """Paths as given, and indices for everything else."""
    if isinstance(images, ImageArray):
        return list(map(str, range(start, min(stop, len(images)))))
    items = enumerate(images[start:stop], start)
    return [str(item if isinstance(item, str | os.PathLike) else index) for index, item in items]
