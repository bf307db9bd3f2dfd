"""An xlsx workbook -> rows of text."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

# Stands for a formula without a cached value. It has the form of a spreadsheet's own error values.
UNCALCULATED = "#UNCALCULATED!"


def read_workbook_rows(path: Path) -> Iterator[list[str]]:
    """The rows of the visible sheet called `labels`, else of the first one with content."""
    from openpyxl import load_workbook

    # openpyxl returns either a cell's cached value or its formula, so the file is opened once for each.
    with (
        closing(load_workbook(path, read_only=True, data_only=True)) as values,
        closing(load_workbook(path, read_only=True)) as formulas,
    ):
        for sheet in (*values.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # some writers state them wrongly, which would drop rows
        visible = [sheet for sheet in formulas.worksheets if sheet.sheet_state == "visible"]
        non_empty = [sheet for sheet in visible if any(any(row) for row in islice(sheet.values, 100))]
        named = [sheet for sheet in non_empty if sheet.title.strip().lower() == "labels"]
        for sheet in (named or non_empty)[:1]:
            for value_row, formula_row in zip(values[sheet.title].rows, sheet.rows, strict=True):
                yield list(map(_format_cell, value_row, formula_row, strict=True))


def _format_cell(cell: Any, formula_cell: Any) -> str:
    """A cell as the spreadsheet displays it: 7.0 is 7, or 007 if it is formatted so."""
    value = cell.value
    if value is None:  # a cached empty string has the data_type "str"
        return UNCALCULATED if formula_cell.data_type == "f" and cell.data_type != "str" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return str(value)
