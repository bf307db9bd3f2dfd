"""DATA, or a Python caller's images -> a `Dataset`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from triplegan.data.dataset import Dataset, Split, hash_images
from triplegan.data.format import ImageFormat, ImageSize
from triplegan.data.inputs import find_sources
from triplegan.data.labels import UNLABELED, ClassIndex, Label, normalize_labels
from triplegan.data.options import DataOptions
from triplegan.data.pixels.reader import read_images, read_training_images
from triplegan.data.pixels.statistics import parse_size
from triplegan.data.sources import ImageSource, SkippedFile, SplitSources, convert_images, get_image_names
from triplegan.data.subsets import draw_per_class
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

METADATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".txt", ".md", ".json", ".xml")  # expected beside images


def load_dataset(
    options: DataOptions,
    seed: int = 0,
    format: ImageFormat | None = None,
    classes: Sequence[Label] | None = None,
) -> Dataset:
    """Read DATA. A model's `format` and `classes` are kept, and new classes follow its own."""
    size = parse_size(options.size)
    split_sources = find_sources(options)
    if not split_sources.train and format is None:
        raise UserError(f"{options.path} holds no training images. Add a train directory, or x and y.")
    return _build_dataset(split_sources, size, format, classes, options.keep_labels, seed)


def load_arrays(
    images: Any,
    labels: Any = None,
    size: str | int | ImageSize | None = None,
    format: ImageFormat | None = None,
    classes: Sequence[Label] | None = None,
) -> Dataset:
    """Read an array, a tensor, or a list of PIL images, arrays or paths. Label -1, None or NaN is none."""
    items = convert_images(images, format)
    if not len(items):
        raise UserError("images is empty. Pass at least one image.")
    labels = normalize_labels(labels, len(items), "labels", classes or ())
    source = ImageSource(items, get_image_names(items, 0, len(items)), labels)
    return _build_dataset(SplitSources(train=[source]), parse_size(size), format, classes)


def _build_dataset(
    split_sources: SplitSources,
    size: ImageSize | None,
    format: ImageFormat | None,
    known_classes: Sequence[Label] | None,
    keep_labels: int | None = None,
    seed: int = 0,
) -> Dataset:
    classes = ClassIndex(known_classes or ())
    splits: dict[str, Split] = {}
    skipped: list[SkippedFile] = []
    errors: list[str] = []
    warnings = []
    for split_name, sources in split_sources.splits.items():  # train is first, and determines the format
        names = [name for source in sources for name in source.names]
        labels = classes.encode(label for source in sources for label in source.labels)
        if split_name == "train" and keep_labels is not None:
            labels = _subsample_labels(labels, keep_labels, classes.names, seed)
        if format is None:
            result, format = read_training_images(sources, size)
            dtypes = {dtype.name for dtype in result.statistics.values} - {format.dtype}
            if others := format_truncated_list(sorted(dtypes)):
                warnings.append(f"Most images are {format.dtype}; {others} ones are converted to that range.")
        else:
            result = read_images([source.images for source in sources], format)
        for index, reason in result.failures.items():
            if labels[index] == UNLABELED:
                skipped.append(SkippedFile(names[index], reason))
            else:
                errors.append(f"{names[index]}: {reason}")
        names = [name for index, name in enumerate(names) if index not in result.failures]
        split = Split(result.pixels, np.delete(labels, list(result.failures)), names, result.originals)
        if split_name != "train" and (count := np.count_nonzero(split.labels == UNLABELED)):
            warnings.append(f"{count:,} of the {split_name} images have no label, and are not used.")
            split = split.take(split.labels != UNLABELED)
        splits[split_name] = split
    if errors:
        raise UserError("\n  ".join(["Labeled images cannot be read. Repair or remove them:", *errors]))
    ignored = [file for file in split_sources.ignored if not file.path.lower().endswith(METADATA_SUFFIXES)]
    for reason in dict.fromkeys(file.reason for file in ignored):
        paths = [file.path for file in ignored if file.reason == reason]
        warnings.append(f"Left out ({reason}): {format_truncated_list(paths)}.")
    assert format is not None
    train, val, test = splits.values()
    data = Dataset(format, classes.names, classes.values, train, val, test, skipped)
    return replace(data, warnings=warnings + _collect_warnings(data))


def _subsample_labels(labels: np.ndarray, count: int, classes: list[str], seed: int) -> np.ndarray:
    """Keep `count` labels, equally many per class, and mark the other images as unlabeled."""
    label_counts = np.bincount(labels[labels != UNLABELED], minlength=len(classes))
    class_indices = np.flatnonzero(label_counts)
    if not (class_count := len(class_indices)):
        raise UserError(f"--keep-labels {count}: there are no labels to keep. Omit the option.")
    quota, remainder = divmod(count, class_count)
    if remainder:
        raise UserError(
            f"--keep-labels {count} cannot be shared equally among {class_count} classes. "
            f"Use a multiple of {class_count}, such as {(quota + 1) * class_count}."
        )
    rarest = class_indices[label_counts[class_indices].argmin()]
    if quota > label_counts[rarest]:
        raise UserError(
            f"--keep-labels {count} needs {quota} labels per class, but {classes[rarest]!r} has "
            f"{label_counts[rarest]}. Use at most {label_counts[rarest] * class_count}."
        )
    return np.where(draw_per_class(labels, np.full(len(classes), quota), seed), labels, UNLABELED)


def _collect_warnings(data: Dataset) -> list[str]:
    """Non-fatal diagnostics: conflicting duplicates, leakage and near-identical class names."""
    hashes = hash_images(data.train.pixels)
    warnings = []
    if conflicts := format_truncated_list(_find_label_conflicts(data, hashes), 5, "; "):
        warnings.append(f"Identical images (duplicates) have different labels: {conflicts}.")
    for split_name, split in (("validation", data.val), ("test", data.test)):
        split_hashes = hash_images(split.pixels)
        if leaked_indices := np.flatnonzero(np.isin(split_hashes, hashes)).tolist():
            duplicates = dict(zip(hashes.tolist(), data.train.names, strict=True))
            pairs = [f"{split.names[row]} = {duplicates[int(split_hashes[row])]}" for row in leaked_indices]
            warnings.append(
                f"{len(pairs):,} of the {split_name} images also occur in training: "
                f"{format_truncated_list(pairs)}. Those that have a label there are left out of the scores."
            )
    spellings = defaultdict(list)
    for name in data.classes:
        spellings[name.strip().casefold()].append(repr(name))
    if variants := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        details = format_truncated_list(variants)
        warnings.append(f"Classes differ only by case or spaces, and are kept apart: {details}.")
    return warnings


def _find_label_conflicts(data: Dataset, hashes: np.ndarray) -> list[str]:
    labels = data.train.labels
    labeled = np.flatnonzero(labels != UNLABELED)
    _, first, group = np.unique(hashes[labeled], return_index=True, return_inverse=True)
    duplicates = labeled[first[group]]
    is_conflict = labels[labeled] != labels[duplicates]
    return [
        " and ".join(f"{data.train.names[index]} ({data.classes[labels[index]]})" for index in pair)
        for pair in zip(duplicates[is_conflict], labeled[is_conflict], strict=True)
    ]
