"""A `--labels` table -> each image's label, reconciled with the held-out splits' own labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triplegan.data.labels import get_class_name
from triplegan.data.sources import SplitSources
from triplegan.data.tables.files import TableRow, read_table
from triplegan.data.tables.layout import TableLayout, detect_layout
from triplegan.data.tables.matching import ImageIndex
from triplegan.data.tables.workbooks import UNCALCULATED
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

# Error values are localized in CSV exports: #N/A, #NV, #Н/Д, #REF!, #¡VALOR!, #NAME?, Err:502.
ERROR_VALUE = re.compile(r"#[^a-z]+[!?]|#[^\W\d]/[^\W\d]|#NV|#{3,}|Err:\d{3}")
# A JSON object or array, or a Python list of several labels as pandas writes it.
JSON_STRUCTURE = re.compile(r"""\[?\{\s*"|\["|\['[^']*', ?'.*\]""")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\n-\x1f]")
FLOAT_INTEGER = re.compile(r"(-?\d+)\.0+")


class ImageLabels(NamedTuple):
    name: str
    original: str | None  # from the class directory or the label array
    table: str | None


def apply_label_table(split_sources: SplitSources, table: Path, encoding: str | None, root: Path) -> None:
    """The table gives all training labels. A held-out split's own labels must agree with it."""
    sources = [source for split in split_sources.splits.values() for source in split]
    names = [name for source in sources for name in source.names]
    originals = [
        None if label is None else get_class_name(label) for source in sources for label in source.labels
    ]
    held_out_classes = set(originals[sum(map(len, split_sources.train)) :]) - {None}
    labels = _read_labels(table, encoding, ImageIndex(names, root.resolve(), table.parent), held_out_classes)
    classes = set(labels.values())
    images = map(ImageLabels, names, originals, map(labels.get, range(len(names))), strict=True)
    training_images: list[ImageLabels] = []
    for split_name, split in split_sources.splits.items():  # the training split comes first
        for index, source in enumerate(split):
            source_images = [next(images) for _ in source.names]
            if split_name == "train":
                training_images += source_images
                source_labels = [image.table for image in source_images]
            else:
                source_labels = _reconcile_labels(table, source_images, training_images, classes)
            split[index] = replace(source, labels=list(source_labels))


def _read_labels(
    path: Path, encoding: str | None, images: ImageIndex, known_classes: Collection[str | None]
) -> dict[int, str]:
    """Image index -> label, for each image that the table labels."""
    layout = detect_layout(path, read_table(path, encoding), images)
    row_labels = [get_class_name(next(iter(layout.get_labels(row)), "")) for row in layout.rows]
    integer_names = _map_float_labels(set(row_labels), known_classes)
    labels: dict[int, str] = {}
    row_numbers: dict[int, int] = {}
    spellings: dict[str, tuple[str, int]] = {}
    problems = []
    for row, label in zip(layout.rows, row_labels, strict=True):
        file, label = row.get_cell(layout.file_column), integer_names.get(label, label)
        if not file and not label:
            continue
        matches = images.find(file)
        spelling, spelling_row = spellings.setdefault(_normalize_spelling(label), (label, row.number))
        problem = None
        if not matches:
            problem = f"{file!r} names no image; correct or remove the row"
        elif len(matches) > 1:
            candidates = format_truncated_list([images.names[index] for index in matches])
            problem = f"{file!r} could be {candidates}; give its full path"
        elif label != spelling:
            problem = f"{label!r} is spelled {spelling!r} in row {spelling_row}; use one spelling"
        elif label and (previous := labels.setdefault(matches[0], label)) != label:
            previous_row = row_numbers[matches[0]]
            problem = f"{file!r} is {label!r} here but {previous!r} in row {previous_row}; keep one"
        elif label:
            row_numbers.setdefault(matches[0], row.number)
        if problem := _check_cells(layout, row, file, label) or problem:
            problems.append(f"row {row.number}: {problem}")
    if problems:
        details = format_truncated_list(problems, 20, "\n  ")
        raise UserError(f"{path} does not match the images:\n  {details}")
    return labels


def _map_float_labels(labels: set[str], known_classes: Collection[str | None]) -> dict[str, str]:
    """If any label occurs as both `1.0` (from pandas) and `1`, map every such float to its integer."""
    integer_names = {label: match[1] for label in labels if (match := FLOAT_INTEGER.fullmatch(label))}
    return {} if {*labels, *known_classes}.isdisjoint(integer_names.values()) else integer_names


def _normalize_spelling(label: str) -> str:
    """Remove differences in case, character width, whitespace and a final period."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".") or label


def _check_cells(layout: TableLayout, row: TableRow, file: str, label: str) -> str | None:
    """What makes `row` invalid regardless of the images and of the other rows."""
    header = layout.header
    if UNCALCULATED in (file, label):
        return "a formula has no cached value; open the workbook in a spreadsheet program and save it"
    if ERROR_VALUE.fullmatch(label):
        return f"the label {label!r} is a spreadsheet error; correct the cell, or empty it for no label"
    if header and len(row.cells) > len(header.cells) == layout.label_columns[-1] + 1:
        return "it has more cells than the header; quote the label, or give every column a heading"
    if CONTROL_CHARACTER.search(label):
        return "its label has a line break or a control character; check the quotation marks and --encoding"
    if len(labels := layout.get_labels(row)) > 1 or JSON_STRUCTURE.match(label):
        return f"{format_truncated_list(labels)} is not a single class; give each image one label"
    return None


def _reconcile_labels(
    table: Path, images: list[ImageLabels], training_images: list[ImageLabels], classes: set[str]
) -> list[str | None]:
    """The labels of held-out `images`. The table may rename or merge classes, but not relabel an image."""
    held_out, training = _group_table_labels(images), _group_table_labels(training_images)
    spellings = {name.casefold(): name for name in classes}
    shared = {name: spellings[name.casefold()] for name in held_out if name.casefold() in spellings}
    renamed = {name: group[0] for name, group in training.items() if len(group) > 1 and len(set(group)) == 1}
    renames_all = renamed.keys() == training.keys() and len(set(renamed.values()) - {None}) > 1
    if not shared and not (renames_all and any(image.table for image in images)):
        return [image.table for image in images]  # the directories are not classes, but sites or dates

    expected: dict[str | None, str | None] = {}
    for name, labels in held_out.items():
        listed = set(labels) - {None}
        if listed == {shared.get(name)}:
            expected[name] = shared[name]
        elif label := renamed.get(name) or shared.get(name):
            expected[name] = label
        elif len(targets := (listed or set(training.get(name, ()))) - {None}) == 1:
            expected[name] = targets.pop()
        elif not targets or not listed.isdisjoint(shared.values()):
            expected[name] = name
        # Otherwise the table divides the class into new ones, and its labels apply.

    conflicts = [
        f"{image.name} is in the class {image.original!r}, but the table has {image.table!r}"
        for image in images
        if image.table and expected.get(image.original, image.table) != image.table
    ]
    if conflicts:
        raise UserError(
            f"{table} contradicts the labels of {len(conflicts):,} validation or test images:\n  "
            + format_truncated_list(conflicts, 5, "\n  ")
            + "\nRemove the rows of validation and test images from the table. If the table is correct, "
            "move these images to the matching class directories, or correct the label array."
        )
    return [image.table or expected.get(image.original) for image in images]


def _group_table_labels(images: Sequence[ImageLabels]) -> dict[str, list[str | None]]:
    """Original class -> the table's label for each of its images."""
    groups = defaultdict(list)
    for image in images:
        if image.original is not None:
            groups[image.original].append(image.table)
    return groups
