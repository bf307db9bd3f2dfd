"""A loaded data set: pixels, labels and names, in up to three splits."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from triplegan.data import storage
from triplegan.data.format import ImageFormat, ImageSize
from triplegan.data.labels import MAX_CLASSES, UNLABELED, Label
from triplegan.data.pixels.conversion import resize_pixels
from triplegan.data.pixels.reader import OriginalImages
from triplegan.data.sources import SkippedFile
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

MAX_LISTED_COUNT = 20


@dataclass(frozen=True, eq=False)
class Split:
    pixels: np.ndarray  # NHWC, uint8 or uint16; a memory map when large
    labels: np.ndarray  # int64 indices into the classes; -1 for none
    names: Sequence[str]
    originals: OriginalImages | None = None  # None if no image was resized

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Sequence[int] | np.ndarray) -> Split:
        """The images at these indices, or where this mask is true."""
        row_indices = np.arange(len(self))[np.asarray(indices) if len(indices) else slice(0)]
        names = [self.names[index] for index in row_indices.tolist()]
        originals = self.originals and replace(self.originals, indices=self.originals.indices[row_indices])
        return Split(storage.take_rows(self.pixels, row_indices), self.labels[row_indices], names, originals)

    def iterate_originals(self, size: ImageSize, batch_size: int) -> Iterator[np.ndarray]:
        """Batches of pixels of `size`, resized from the original images and not from `pixels`."""
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            if size == self.pixels.shape[1:3]:
                yield np.asarray(self.pixels[rows])
            elif self.originals:
                yield self.originals.read(rows, size)
            else:
                yield np.stack([resize_pixels(image, size) for image in self.pixels[rows]])

    def count_labels(self, class_count: int) -> np.ndarray:
        return np.bincount(self.labels[self.labels != UNLABELED], minlength=class_count)


@dataclass(frozen=True, eq=False)
class Dataset:
    format: ImageFormat
    classes: list[str]
    class_values: list[Label]  # the classes as the user gave them: numbers stay numbers
    train: Split  # labeled and unlabeled images together
    val: Split  # all labeled, like `test`; either may be empty
    test: Split
    skipped: list[SkippedFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    excluded: dict[str, int] = field(default_factory=dict)  # split -> count; see `exclude_from_scores`

    @property
    def original_size(self) -> ImageSize:
        """The typical height and width of the training images before resizing."""
        return self.train.originals.typical_size if self.train.originals else self.format.shape[:2]

    def summarize(self) -> dict[str, Any]:
        counts = self.train.count_labels(len(self.classes))
        return {
            "classes": dict(zip(self.classes, counts.tolist(), strict=True)),
            "unlabeled": len(self.train) - int(counts.sum()),
            "validation": len(self.val),
            "test": len(self.test),
            "image_shape": list(self.format.shape),
            "original_size": list(self.original_size),
            "range": [self.format.low, self.format.high],
            "dtype": self.format.dtype,
            "no_data": list(self.format.no_data),
            "skipped": [skipped._asdict() for skipped in self.skipped],
            "warnings": list(self.warnings),
        }

    def compute_fingerprint(self) -> str:
        """A hash of all training inputs, which excludes the test split and the names."""
        digest = hashlib.sha256(json.dumps([self.classes, self.train.pixels.shape, len(self.val)]).encode())
        for array in (self.train.pixels, self.train.labels, self.val.pixels, self.val.labels):
            for block in storage.iter_row_blocks(array):
                digest.update(np.ascontiguousarray(block).data)
        return digest.hexdigest()

    def require_trainable(self) -> None:
        counts = self.train.count_labels(len(self.classes))
        labeled_classes = [repr(self.classes[index]) for index in np.flatnonzero(counts)]
        if not labeled_classes:
            raise UserError(
                "No training image has a label. Put some in a directory per class, or pass a table with "
                "--labels; `triplegan suggest` selects images to label."
            )
        if len(labeled_classes) == 1:
            raise UserError(
                f"The labels name only one class, {labeled_classes[0]}, and training needs at least two "
                "classes. Label images of another, or check that DATA is the parent of the class directories."
            )
        if len(self.classes) > MAX_CLASSES:
            raise UserError(
                f"There are {len(self.classes):,} classes ({format_truncated_list(labeled_classes)}), and "
                f"the limit is {MAX_CLASSES:,}. Check that these are the intended labels, or merge classes."
            )
        for split_name, split in (("validation", self.val), ("test", self.test)):
            missing_indices = np.flatnonzero((split.count_labels(len(counts)) > 0) & (counts == 0))
            if missing_classes := [repr(self.classes[index]) for index in missing_indices]:
                raise UserError(
                    f"The {split_name} images have classes that no training image has: "
                    f"{format_truncated_list(missing_classes)}. The training classes are "
                    f"{format_truncated_list(labeled_classes, 10)}. "
                    "Correct the spelling, label some for training, or remove them."
                )

    def move_to_validation(self, mask: np.ndarray) -> Dataset:
        """Remove the masked images from training. Those with a label become the validation split."""
        if not mask.any():
            return self
        val = self.train.take(mask & (self.train.labels != UNLABELED))
        return replace(self, train=self.train.take(~mask), val=val)

    def exclude_from_scores(self, hashes: np.ndarray) -> Dataset:
        """Remove the validation and test images that have one of `hashes`, and count them."""
        splits, excluded = [], {}
        for name, split in (("validation", self.val), ("test", self.test)):
            if (is_duplicate := np.isin(hash_images(split.pixels), hashes)).any():
                excluded[name], split = int(is_duplicate.sum()), split.take(~is_duplicate)
            splits.append(split)
        return replace(self, val=splits[0], test=splits[1], excluded=excluded)


def hash_images(pixels: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each image, the same on every machine."""
    hashes = bytearray()
    for block in storage.iter_row_blocks(pixels):
        for image in np.ascontiguousarray(block, block.dtype.newbyteorder("<")):
            hashes += hashlib.sha256(image).digest()[:8]
    return np.frombuffer(hashes, "<u8")


def format_data_summary(summary: Mapping[str, Any]) -> str:
    """Format the result of `Dataset.summarize`."""
    counts = [f"{name} ({count:,})" for name, count in summary["classes"].items()]
    height, width, channels = summary["image_shape"]
    color_mode = {1: "gray", 3: "color"}.get(channels, f"{channels} bands")
    resized = " (resized from typically {} x {})".format(*summary["original_size"])
    lines = [
        f"Labeled:    {sum(summary['classes'].values()):,} in {len(counts):,} classes"
        + (f": {', '.join(counts[:MAX_LISTED_COUNT])}" if counts else "")
        + (", ..." if len(counts) > MAX_LISTED_COUNT else ""),
        f"Unlabeled:  {summary['unlabeled']:,}",
        f"Validation: {summary['validation']:,}",
        f"Test:       {summary['test']:,}",
        f"Images:     {height} x {width}, {color_mode}"
        + (resized if summary["original_size"] != [height, width] else ""),
        "Range:      {:g} to {:g} ({})".format(*summary["range"], summary["dtype"])
        + "".join(f", no-data {value:g}" for value in summary["no_data"]),
    ]
    skipped = summary["skipped"]
    if skipped:
        lines.append(f"Skipped:    {len(skipped):,}")
        lines += [f"  {file['path']}: {file['reason']}" for file in skipped[:MAX_LISTED_COUNT]]
    if len(skipped) > MAX_LISTED_COUNT:
        lines.append("  ... (triplegan inspect --json lists them all)")
    return "\n".join(lines)
