"""MNIST's idx files, CIFAR-10, SVHN and Tiny ImageNet, in their published layouts."""

import gzip
import io
import math
import pickle
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from triplegan.data.discovery.directories import create_file_source, list_images
from triplegan.data.errors import wrap_parse_errors
from triplegan.data.labels import Label
from triplegan.data.sources import SplitSources
from triplegan.data.storage import read_array
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

# Where archives and torchvision put the files, below the directory that a user would name.
SUBDIRECTORIES = ("", "raw", "MNIST/raw", "cifar-10-batches-py", "cifar-10-batches-bin", "tiny-imagenet-200")
IDX_IMAGES = re.compile(r"(.*(train|t10k|test))-images[-.]idx\d-ubyte(\.gz)?")
MAX_IDX_BYTES = 8 * 2**30
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NUMPY_CONSTRUCTORS = ("ndarray", "dtype", "_reconstruct", "_frombuffer")
CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
# The paper gives only names for its ten classes, so these WordNet ids are reconstructed from them.
TINY_IMAGENET_CLASSES = {
    *("n02129165", "n09193705", "n07920052", "n04399382"),  # lion, snow mountain, coffee, teddy bear
    *("n02056570", "n02123045", "n04562935"),  # penguin, cat, tower
    *("n02279972", "n04285008", "n02793495"),  # butterfly, car, cabin
}


def find_benchmark(root: Path) -> SplitSources | None:
    for directory in (root / name for name in SUBDIRECTORIES):
        for find_sources in (_find_idx, _find_cifar, _find_svhn, _find_tiny_imagenet):
            if directory.is_dir() and (sources := find_sources(directory)):
                return sources
    return None


def _find_idx(directory: Path) -> SplitSources | None:
    files = sorted(path for path in directory.glob("[!.]*-ubyte*") if path.is_file())
    matches = {match[1]: match for path in files if (match := IDX_IMAGES.fullmatch(path.name))}
    sources = SplitSources()
    for prefix, match in matches.items():
        split = "train" if match[2] == "train" else "test"
        if sources.splits[split]:
            prefixes = format_truncated_list(list(matches))
            raise UserError(f"{directory} holds several idx data sets: {prefixes}. Keep one per directory.")
        labels = next((path for path in files if path.name.startswith(f"{prefix}-labels")), None)
        if labels is None:
            raise UserError(f"{directory} has {match[0]} but no {prefix}-labels-idx1-ubyte. Add that file.")
        sources.add_array(split, _read_idx(directory / match[0]), _read_idx(labels), directory / match[0])
    return sources if matches else None


def _read_idx(path: Path) -> np.ndarray:
    with wrap_parse_errors(path, "an idx file"), path.open("rb") as file:
        # By content, because browsers unzip these files and keep their names.
        stream: Any = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
        zeros, code, rank = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in IDX_TYPES:
            raise ValueError("its magic number is invalid")
        shape, dtype = struct.unpack(f">{rank}I", stream.read(4 * rank)), np.dtype(IDX_TYPES[code])
        if math.prod(side or 1 for side in shape) * dtype.itemsize > MAX_IDX_BYTES:
            raise ValueError(f"its header declares more than {MAX_IDX_BYTES >> 30} GiB")
        return read_array(stream, shape, dtype)


def _find_cifar(directory: Path) -> SplitSources | None:
    suffix = next((end for end in (".bin", "") if any(directory.glob(f"data_batch_[1-5]{end}"))), None)
    if suffix is None:
        return None
    sources = SplitSources()
    for split, stems in {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}.items():
        batches = [_read_cifar_batch(directory / f"{stem}{suffix}") for stem in stems]
        images = np.concatenate([images for images, _ in batches])
        labels = [label for _, labels in batches for label in labels]
        sources.add_array(split, images, labels, directory)
    return sources


def _read_cifar_batch(path: Path) -> tuple[np.ndarray, list[str]]:
    with wrap_parse_errors(path, "a CIFAR-10 batch"):
        if path.suffix == ".bin":
            records = np.fromfile(path, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            rows, labels = records[:, 1:], records[:, 0].tolist()
        else:
            batch = _ArrayUnpickler(io.BytesIO(path.read_bytes()), encoding="latin1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
            rows, labels = batch["data"].array, batch["labels"]
        if not labels or len(labels) != len(rows) or not set(labels) <= set(range(10)):
            raise ValueError("its labels are not one of 0 to 9 for each image")
        images = rows.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(images), [CIFAR_CLASSES[label] for label in labels]


class _PickledBytes:
    """Replaces NumPy's array and dtype, so that a pickle can build byte arrays and call nothing."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    @property
    def array(self) -> np.ndarray:
        if hasattr(self, "state"):
            _, shape, dtype, is_fortran, content = self.state
        else:  # protocol 5
            content, dtype, shape, order = self.arguments
            is_fortran = order == "F"
        if dtype.arguments[0] != "u1":
            raise ValueError("its images are not bytes")
        content = content.encode("latin1") if isinstance(content, str) else content
        return np.frombuffer(content, np.uint8).reshape(shape, order="F" if is_fortran else "C")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in NUMPY_CONSTRUCTORS:
            return _PickledBytes
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 encodes bytes
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it references {module}.{name}, and only arrays are allowed")


def _find_svhn(directory: Path) -> SplitSources | None:
    paths = {name: path for name in ("train", "test") if (path := directory / f"{name}_32x32.mat").exists()}
    if not paths:
        return None
    from scipy.io import loadmat

    sources = SplitSources()
    for split, path in paths.items():
        with wrap_parse_errors(path, "SVHN's cropped digits"):
            content = loadmat(path, variable_names=["X", "y"])
            images = np.ascontiguousarray(content["X"].transpose(3, 0, 1, 2))
            digits = np.where(content["y"] == 10, 0, content["y"])  # SVHN stores the digit 0 as 10
        sources.add_array(split, images, digits, path)
    return sources


def _find_tiny_imagenet(directory: Path) -> SplitSources | None:
    """The official test images have no labels, so the validation images are the test split."""
    annotations = directory / "val" / "val_annotations.txt"
    if not (annotations.is_file() and (directory / "val/images").is_dir() and (directory / "train").is_dir()):
        return None
    classes = {path.name for path in (directory / "train").glob("n*")}
    if len(classes) == 200:
        classes &= TINY_IMAGENET_CLASSES
    train: dict[str, Label | None] = {
        f"train/{wnid}/{name}": wnid
        for wnid in sorted(classes)
        for name in list_images(directory / "train" / wnid)[0]
    }
    with wrap_parse_errors(annotations, "Tiny ImageNet's annotations"):
        rows = sorted(line.split()[:2] for line in annotations.read_text("utf-8").splitlines() if line)
        test: dict[str, Label | None] = {f"val/images/{name}": wnid for name, wnid in rows if wnid in classes}
    return SplitSources(
        train=[create_file_source(directory, list(train), list(train.values()))],
        test=[create_file_source(directory, list(test), list(test.values()))],
    )
