"""Detect a label table's data rows, file column and label columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triplegan.data.decoders.dispatch import is_image_name
from triplegan.data.tables.files import TableRow
from triplegan.data.tables.matching import ImageIndex
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

# Patterns of whole headings, without case, spaces or punctuation. Earlier patterns take precedence.
FILE_HEADINGS = [
    r"(file|image|img)?path|(file|image|img)(file)?(name)?s?|name",
    r"(file|image|img)?(id|index|idx)",
]
LABEL_HEADINGS = [
    r"labels?",
    r"(class|category|label)(name)?",
    r"(true|gt|groundtruth|image|class)?(label|class|category|target)(name|id|idx|index)?"
    r"|classes|categories|classification|groundtruth|choice",
]
ROW_ID_HEADINGS = [r"|unnamed0|id|index|idx"]  # pandas writes its index under an empty heading
METADATA_HEADINGS = [
    r"(\w+edby|annotator|labell?er|reviewer|rater)(id|name|email)?|confidence|probability|split"
    r"|(created|updated|labell?ed|annotated)(at|on)|timestamp"
]
LABEL_STUDIO_HEADINGS = [r"id|annotationid|annotator|createdat|updatedat|leadtime|agreement"]
ONE_HOT_TRUE = re.compile(r"1(\.0+)?|true|yes|x", re.IGNORECASE)
ONE_HOT_FALSE = re.compile(r"(0(\.0+)?|false|no)?", re.IGNORECASE)
SAMPLE_ROW_COUNT = 200  # the rows that are examined to find the header and the file column


@dataclass(frozen=True)
class TableLayout:
    header: TableRow | None
    rows: list[TableRow]
    file_column: int
    label_columns: list[int]  # several in a one-hot table, whose headings are the classes

    def get_labels(self, row: TableRow) -> list[str]:
        """The non-empty labels of `row`. Only a one-hot row can have several."""
        if self.header and len(self.label_columns) > 1:
            marked = [column for column in self.label_columns if ONE_HOT_TRUE.fullmatch(row.get_cell(column))]
            classes = map(self.header.get_cell, marked)
            return [name for name in classes if name.lower() not in ("unlabeled", "unlabelled")]
        label = row.get_cell(self.label_columns[0])
        return [label] if label else []


def detect_layout(path: Path, rows: list[TableRow], images: ImageIndex) -> TableLayout:
    start = _find_data_start(path, rows, images)
    preamble, rows = rows[:start], rows[start:]
    header = preamble[-1] if preamble and len(preamble[-1].cells) > 1 else None
    rows = [row for row in rows if not header or row.cells != header.cells]  # concatenated tables repeat it
    columns = list(range(max(len(row.cells) for row in [*rows, *preamble[-1:]])))
    if _match_headings(header, ["annotationid"]):
        columns = sorted(set(columns).difference(_match_headings(header, LABEL_STUDIO_HEADINGS)))
    file_column = _find_file_column(path, header, rows[:SAMPLE_ROW_COUNT], columns, images)
    columns.remove(file_column)
    label_columns = _find_label_columns(path, header, rows, columns)
    # A row that has the form of the data is data, even if it names no image. It is reported, not dropped.
    data_rows = _select_data_rows(preamble, rows, file_column, label_columns[0], images)
    return TableLayout(None if header in data_rows else header, data_rows + rows, file_column, label_columns)


def _match_headings(row: TableRow | None, patterns: Sequence[str]) -> list[int]:
    """The columns whose headings match the first of `patterns` that matches any."""
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells] if row else []
    for pattern in patterns:
        if columns := [column for column, text in enumerate(headings) if re.fullmatch(pattern, text)]:
            return columns
    return []


def _find_data_start(path: Path, rows: list[TableRow], images: ImageIndex) -> int:
    """The index of the row after a standard header, else of the first row that names an image."""
    sample = rows[:SAMPLE_ROW_COUNT]
    for index, row in enumerate(sample):
        if any(map(is_image_name, row.cells)):
            return index
        is_header = _match_headings(row, FILE_HEADINGS) and _match_headings(row, LABEL_HEADINGS)
        if is_header and any(other.cells != row.cells for other in rows[index + 1 :]):
            return index + 1
    for index, row in enumerate(sample):
        if any(map(images.find, row.cells)) and not _match_headings(row, FILE_HEADINGS):
            return index
    raise UserError(
        f"{path} has no row that names one of the images. "
        f"It needs a column of files, such as {images.names[0]!r}, and a column of labels. "
        "In a workbook with several sheets, call the table's sheet 'labels'."
    )


def _select_data_rows(
    preamble: list[TableRow], rows: list[TableRow], file_column: int, label_column: int, images: ImageIndex
) -> list[TableRow]:
    """The rows of `preamble` whose file cell, or label if there is no header, resembles the data."""
    candidates = [row for row in preamble if len(row.cells) > 1 and not _match_headings(row, FILE_HEADINGS)]
    if not candidates:
        return []

    def mask_digits(row: TableRow) -> str:
        return re.sub(r"\d+", "0", row.get_cell(file_column))

    file_patterns = {mask_digits(row) for row in rows[:SAMPLE_ROW_COUNT]} - {""}
    label_counts = Counter(filter(None, (row.get_cell(label_column) for row in [*candidates, *rows])))
    has_header = bool(_match_headings(preamble[-1], FILE_HEADINGS))
    return [
        row
        for row in candidates
        if images.find(row.get_cell(file_column))
        or mask_digits(row) in file_patterns
        or (not has_header and label_counts[row.get_cell(label_column)] > 1)
    ]


def _find_file_column(
    path: Path, header: TableRow | None, rows: list[TableRow], columns: list[int], images: ImageIndex
) -> int:
    cells = {column: {row.get_cell(column) for row in rows} for column in columns}
    match_counts = {column: sum(bool(images.find(cell)) for cell in cells[column]) for column in columns}
    name_counts = {column: sum(map(is_image_name, cells[column])) for column in columns}
    headed = [column for column in _match_headings(header, FILE_HEADINGS) if column in columns]
    # Row numbers and numeric labels can match indices or names, so extensions and headings come first.
    candidates = (
        [column for column in columns if name_counts[column] and match_counts[column]]
        or [column for column in headed if match_counts[column]]
        or [column for column in headed if name_counts[column] and is_image_name(images.names[0])]
        or [column for column in columns if column not in _match_headings(header, LABEL_HEADINGS[:2])]
        or columns
    )
    ranks = {column: (match_counts[column], column in headed, name_counts[column]) for column in candidates}
    best = [column for column in candidates if ranks[column] == max(ranks.values())]
    matches = {tuple(tuple(images.find(row.get_cell(column))) for row in rows) for column in best}
    if header and len(matches) != 1:
        raise _build_ambiguity_error(path, header, best, "files", "path")
    return best[0]


def _find_label_columns(
    path: Path, header: TableRow | None, rows: list[TableRow], columns: list[int]
) -> list[int]:
    """The column with a label heading, else the only other column, else the columns of a one-hot table."""
    headed = [column for column in _match_headings(header, LABEL_HEADINGS) if column in columns]
    if len(headed) == 1 and headed == _match_headings(header, LABEL_HEADINGS[:2]):
        return headed
    values = {column: {row.get_cell(column) for row in rows} for column in columns}
    columns = [column for column in columns if any(values[column]) or (header and header.get_cell(column))]
    id_columns = _match_headings(header, ROW_ID_HEADINGS)
    row_ids = [column for column in id_columns if len(values.get(column, ())) == len(rows)]
    columns = [column for column in columns if column not in row_ids] or columns
    # A class can be called `target`, so a strictly one-hot table takes precedence over such a heading.
    if header and _is_one_hot(header, rows, columns, is_strict=bool(headed)):
        return columns
    columns = headed or columns
    if len(columns) > 1:
        raise _build_ambiguity_error(path, header or rows[0], columns, "labels", "label")
    if not columns or columns[0] in _match_headings(header, METADATA_HEADINGS):
        raise UserError(f"{path} has no column of labels. Add one, under the heading 'label'.")
    return columns


def _is_one_hot(header: TableRow, rows: list[TableRow], columns: list[int], is_strict: bool) -> bool:
    """Whether all `columns` are Boolean and several are in use. `is_strict` requires one mark in each row."""
    marked_columns: set[int] = set()
    for row in rows:
        marked = [column for column in columns if not ONE_HOT_FALSE.fullmatch(row.get_cell(column))]
        if not all(ONE_HOT_TRUE.fullmatch(row.get_cell(column)) for column in marked):
            return False
        if is_strict and len(marked) != 1:
            return False
        marked_columns.update(marked)
    return len(marked_columns) > 1 and all(map(header.get_cell, columns))


def _build_ambiguity_error(
    path: Path, row: TableRow, columns: list[int], contents: str, heading: str
) -> UserError:
    choices = format_truncated_list([repr(row.get_cell(column)) for column in columns])
    return UserError(
        f"{path}, row {row.number}: the {contents} could be in any of the columns {choices}. "
        f"Give the table a header in which one column is called {heading!r}, "
        "and quote any cell that contains the delimiter."
    )
