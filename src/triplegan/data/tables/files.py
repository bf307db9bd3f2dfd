"""Delimited text, xlsx and JSON files <-> rows of text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from triplegan.data.decoders.dispatch import is_image_name
from triplegan.data.errors import wrap_parse_errors
from triplegan.data.tables.json_records import read_json_rows
from triplegan.data.tables.matching import decode_surrogates
from triplegan.data.tables.workbooks import read_workbook_rows
from triplegan.utils.errors import UserError
from triplegan.utils.files import write_atomically

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_CELLS = 30_000_000
DELIMITERS = "\t;,|"  # the first wins a tie: commas are then decimal commas or part of the labels
SUPPORTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
CANDIDATE_ENCODINGS = [*SUPPORTED_ENCODINGS, "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030"]
ENCODING_REMEDY = "Name its code page in --encoding, such as cp1251, or save it as UTF-8."
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class TableRow(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def write_table(file: Path | IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV row by row, to a path or an open text file, with no cell that would run as a formula."""
    if isinstance(file, Path):
        rows = ([decode_surrogates(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        with write_atomically(file) as path, path.open("w", -1, "utf-8", "backslashreplace", "") as stream:
            return write_table(stream, header, rows)
    writer = csv.writer(file, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow(escape_formula("" if cell is None else str(cell)) for cell in row)


def read_table(path: Path, encoding: str | None) -> list[TableRow]:
    """The non-empty rows, without whitespace around cells and without trailing empty cells."""
    if not path.is_file():
        raise UserError(f"--labels {path}: there is no such file. Pass a CSV, TSV, xlsx or JSON table.")
    _check_limit(path, path.stat().st_size, MAX_TABLE_BYTES, "bytes")
    rows, cell_count = [], 0
    with wrap_parse_errors(path, "a table", "Save it again as CSV (UTF-8) or xlsx."):
        for number, raw_cells in enumerate(_read_raw_rows(path, encoding), 1):
            cell_count += len(raw_cells)
            _check_limit(path, number, MAX_TABLE_ROWS, "rows")
            _check_limit(path, cell_count, MAX_TABLE_CELLS, "cells")
            cells = [unescape_formula(cell.replace("\0", "").strip()) for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(TableRow(number, cells))
    return rows


def _check_limit(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UserError(f"{path} has more than {limit:,} {unit}. Keep only the files and their labels.")


def _read_raw_rows(path: Path, encoding: str | None) -> Iterator[list[str]]:
    match path.suffix.lower():
        case ".xls" | ".ods" | ".numbers":
            raise UserError(f"{path} has an unsupported format. Save it as xlsx or CSV.")
        case ".xlsx" | ".xlsm":
            with zipfile.ZipFile(path) as archive:
                _check_limit(path, sum(item.file_size for item in archive.filelist), MAX_TABLE_BYTES, "bytes")
            return read_workbook_rows(path)
        case ".json":
            return read_json_rows(path)
    return _read_text_rows(path, encoding)


def _read_text_rows(path: Path, encoding: str | None) -> Iterator[list[str]]:
    text = _decode_text(path, encoding).removeprefix("\ufeff")
    row_count = 0
    try:
        for row in _parse_rows(text, _detect_delimiter(text[:100_000]), strict=True):
            row_count += 1
            yield row
    except csv.Error as error:
        raise UserError(f"{path}, row {row_count + 1}: {error}. Check the quotation marks there.") from error


def _parse_rows(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines: Iterable[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = map(_quote_leading_path, lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _quote_leading_path(line: str) -> str:
    """In `my photo.png cat`, the extension shows that the first space is part of the path."""
    path, _, label = line.strip().rpartition(" ")
    return f'"{path.strip()}" {label}' if is_image_name(path.strip()) and '"' not in line else line


def _detect_delimiter(sample: str) -> str:
    """The delimiter that splits the most rows. csv.Sniffer fails on a title or a missing label."""
    row_counts = {
        delimiter: sum(len(row) > 1 for row in islice(_parse_rows(sample, delimiter), 200))
        for delimiter in DELIMITERS
    }
    # Spaces also occur inside cells, so they count only in lines without another delimiter.
    lines = sample.splitlines()[:200]
    row_counts[" "] = sum(" " in line.strip() and set(line).isdisjoint(DELIMITERS) for line in lines)
    return max(row_counts, key=row_counts.__getitem__)


def _decode_text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    with wrap_parse_errors(path, f"{encoding or 'UTF-8, UTF-16 or Windows-1252'} text", ENCODING_REMEDY):
        return content.decode(encoding or _detect_encoding(content))


def _detect_encoding(content: bytes) -> str:
    import chardet

    # File names and repeated labels would dominate the statistics, so only distinct non-ASCII cells count.
    # Each keeps its delimiter, which preserves the alignment of UTF-16.
    cells = dict.fromkeys(re.findall(rb"(?s).*?(?:[\t\n\r,;]|\w |\Z)", content))
    sample = b"".join(cell for cell in cells if not cell.isascii())
    result = chardet.detect(sample, include_encodings=CANDIDATE_ENCODINGS, compat_names=False)
    encoding = str(result["encoding"])
    # A few words cannot identify another code page reliably, so such a result is reported and not used.
    if encoding not in SUPPORTED_ENCODINGS and sample.decode(encoding) != sample.decode("cp1252", "replace"):
        raise ValueError(f"it resembles {encoding}")
    return encoding


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would run as a formula."""
    return "'" + cell if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell
