"""Suggested images as a CSV table to fill in, and a contact sheet that shows them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from triplegan.data import UNLABELED, DataOptions, Dataset, Split, create_png_info, write_table
from triplegan.data.options import format_train_command
from triplegan.inference.figures import draw_contact_sheet
from triplegan.inference.metrics.pixel_metrics import normalize_pixels
from triplegan.utils.errors import UserError
from triplegan.utils.files import require_empty_path, write_atomically

MAX_SHEET_IMAGES = 1000
FIRST_ROW_NUMBER = 2  # one-based, after the header row


class LabelTable:
    def __init__(self, table: Path, source: DataOptions) -> None:
        if table.suffix.lower() != ".csv":
            raise UserError(f"--out {table}: the suggestions are a CSV table. End its name with .csv.")
        self.table, self.source = table, source
        # A PNG inside an input directory would be loaded as a training image.
        inputs = [Path(path).expanduser() for path in (source.path, source.unlabeled, source.test) if path]
        is_inside = any(table.resolve().is_relative_to(path.resolve()) for path in inputs)
        self.sheet = table.with_suffix(".pdf" if is_inside else ".png")
        require_empty_path(self.table)
        require_empty_path(self.sheet)

    def write(self, data: Dataset, indices: np.ndarray) -> None:
        preview = data.train.take(indices[:MAX_SHEET_IMAGES])
        captions = [f"row {row}\n{name}" for row, name in enumerate(preview.names, FIRST_ROW_NUMBER)]
        blank_rows = [(data.train.names[index], "") for index in indices]
        sheet = draw_contact_sheet(normalize_pixels(preview.pixels), captions, data.format)
        # Write both files or neither, so that a failure does not block a retry.
        with write_atomically(self.sheet) as temporary_path:
            sheet.save(temporary_path, self.sheet.suffix[1:], pnginfo=create_png_info())
            write_table(self.table, ["path", "label"], [*blank_rows, *self._iterate_labeled_rows(data)])

    def _iterate_labeled_rows(self, data: Dataset) -> Iterator[tuple[str, str]]:
        """Yield the training labels, and those of held-out splits that are labeled only by a table."""

        def get_rows(split: Split) -> list[tuple[str, str]]:
            pairs = zip(split.names, split.labels.tolist(), strict=True)
            return [(name, data.classes[label]) for name, label in pairs if label != UNLABELED]

        yield from get_rows(data.train)
        for held_out in map(get_rows, (data.val, data.test) if self.source.labels else ()):
            # Arrays (image names such as `test:17`) and class directories carry their own labels.
            if not all(":" in name or label in name.split("/") for name, label in held_out):
                yield from held_out

    def format_instructions(self, count: int, model: Path | None) -> str:
        options = self.source.replace(labels=str(self.table), encoding=None, keep_labels=None)
        command = format_train_command(options, {"from": model, "out": "RUN"})
        return (
            f"Fill in the {count:,} empty labels in {self.table}; {self.sheet} shows the images. Then:\n"
            f"  {command}"
        )
