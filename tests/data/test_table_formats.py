"""Label tables as text, workbooks and JSON, in any encoding."""

import csv
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_tables import LABELS, load_labels, load_text_labels

from triplegan.data import write_table
from triplegan.utils.errors import UserError

PATH_FORMATS = [
    lambda name: name,
    lambda name: "./" + name,
    lambda name: name.upper(),
    lambda name: name.rpartition("/")[2],
    lambda name: name.removesuffix(".png"),
    lambda name: "C:\\Users\\me\\photos\\" + name.replace("/", "\\"),
]


seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@seeded
@given(
    container=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252", "xlsx"]),
    delimiter=st.sampled_from(",;\t"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([None, ("path", "label"), ("File Name", "Class"), ("Bild", "Art")]),
    format_path=st.sampled_from(PATH_FORMATS),
    flags=st.sets(st.sampled_from(["title", "gaps", "swapped", "extra", "spaces"])),
)
def test_any_format_gives_the_same_labels(
    table_root, container, delimiter, line_terminator, header, format_path, flags
):
    rows = [list(header)] if header else []
    rows += [[format_path(name), label or ""] for name, label in LABELS.items()]
    if "swapped" in flags:
        rows = [row[::-1] for row in rows]
    if "extra" in flags and header and header[1] != "Art":
        rows = [[str(index or "id"), *row, "0,5" if index else "score"] for index, row in enumerate(rows)]
    if "spaces" in flags:
        rows = [[f" {cell} " for cell in row] for row in rows]
    if "gaps" in flags:
        rows = [[], *rows[:2], ["", ""], *rows[2:], []]
    if "title" in flags:
        rows = [["Labels, spring survey"], [], *rows]
    table = table_root.parent / ("labels.xlsx" if container == "xlsx" else "labels.csv")
    if container == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(table)
    else:
        with table.open("w", encoding=container, newline="") as file:
            csv.writer(file, delimiter=delimiter, lineterminator=line_terminator).writerows(rows)
    assert load_labels(table_root, table) == {name: label for name, label in LABELS.items() if label}


@seeded
@given(
    st.integers(0, 22),
    st.integers(0, 5),
    st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"/\0"]),
)
def test_mutated_rows_are_refused_or_leave_other_rows_intact(table_root, offset, length, insertion):
    rows = b'"b/3.png",dog\n/x/y/5.png,cat'
    mutated = rows[:offset] + insertion + rows[offset + length :]
    (table := table_root.parent / "mutated.csv").write_bytes(
        b"path,label\na/1.png,cat\n%b\nb/4.png,fox\n" % mutated
    )
    try:
        labels = load_labels(table_root, table)
    except UserError as error:
        assert str(table) in str(error)
    else:
        assert (labels["a/1.png"], labels["b/4.png"]) == ("cat", "fox")
        assert labels.keys() <= {"a/1.png", "b/3.png", "5.png", "b/4.png"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["±1", "ÄÖÜ", "猫", "кошка", "°C", "🐱", "5€", "É"])
def test_short_tables_are_decoded_correctly(table_root, label, encoding):
    assert set(load_text_labels(table_root, f"5.png,{label}\n1.png,{label}\n", encoding).values()) == {label}


@pytest.mark.parametrize("label", ["café", "Größe", "niño", "città", "maçã", "blåbær", "5€"])
def test_western_tables_need_no_encoding_option(table_root, label):
    assert load_text_labels(table_root, f"5.png,{label}\n" * 60, "cp1252") == {"5.png": label}


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["кот", "пес"]),
        ("cp1253", ["ναι", "όχι"]),
        ("cp1250", ["kočka", "pes"]),
        ("cp1250", ["łódź", "auto"]),
        ("cp932", ["良品", "不良品"]),
        ("gbk", ["猫", "狗"]),
    ],
)
def test_other_code_pages_need_the_encoding_option(table_root, encoding, labels):
    (table := table_root.parent / "encoded.csv").write_text(
        "5.png,{}\n1.png,{}\n".format(*labels) * 60, encoding
    )
    assert load_labels(table_root, table, encoding=encoding) == {"5.png": labels[0], "a/1.png": labels[1]}
    for invalid_encoding in (None, "klingon"):
        with pytest.raises(UserError, match="--encoding"):
            load_labels(table_root, table, encoding=invalid_encoding)


def test_workbook_numbers_read_as_shown(table_root):
    workbook = openpyxl.Workbook()
    for row in [("path", "label"), (5, 7), (1.0, 2.0)]:
        workbook.active.append(row)
    workbook.active["B2"].number_format = "000"
    workbook.save(table := table_root.parent / "numbers.xlsx")
    assert load_labels(table_root, table) == {"5.png": "007", "a/1.png": "2"}


def test_formulas_are_escaped_and_read_back(write_images, tmp_path):
    labels = {"=1.png": "=cmd|x", "2.png": "-1", "3.png": "@a", "4.png": "'=b", "5.png": "'c", "6.png": "+d"}
    header, rows = ["path", "label", "confidence", "class"], [(*pair, 0.5, 0.1) for pair in labels.items()]
    write_table(text := io.StringIO(), header, rows)
    assert text.getvalue().splitlines()[1:3] == ["'=1.png,'=cmd|x,0.5,0.1", "2.png,-1,0.5,0.1"]
    write_table(tmp_path / "t.csv", header, iter(rows))
    assert load_labels(write_images(*labels), tmp_path / "t.csv") == labels


def test_an_oversized_table_is_refused_before_parsing(table_root):
    with (table := table_root.parent / "huge.csv").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(UserError, match="more than"):
        load_labels(table_root, table)


def build_task(image, *choices, was_cancelled=False):
    result = [{"from_name": "species", "type": "choices", "value": {"choices": choices}}]
    annotations = [{"was_cancelled": was_cancelled, "result": result}] if choices else []
    predictions = [{"result": [{**result[0], "value": {"choices": ["fox"]}}]}]
    return {"id": 1, "data": {"image": image}, "annotations": annotations, "predictions": predictions}


def test_label_studio_json_exports(table_root):
    table = table_root.parent / "export.json"
    tasks = [
        build_task("/data/upload/1/0a1b2c3d-5.png", "cat"),
        build_task("a/1.png", "dog"),
        build_task("b/3.png", "dog", was_cancelled=True),
        build_task("b/4.png"),
    ]
    records = [
        {"image": "/data/upload/1/0a1b2c3d-5.png", "id": 3, "species": "cat", "annotation_id": 1},
        {"image": "a/1.png", "id": 4, "species": "dog", "annotation_id": 2},
        {"image": "b/4.png", "id": 5},
    ]
    for export in (tasks, records):
        table.write_text(json.dumps(export))
        assert load_labels(table_root, table) == {"5.png": "cat", "a/1.png": "dog"}
    for export, expected_message in [
        ([*tasks, build_task("b/4.png", "cat", "dog")], "not a single class"),
        ([*tasks, build_task("5.png", "dog")], "'dog' here but 'cat'"),
        ({"images": []}, "not a JSON list"),
    ]:
        table.write_text(json.dumps(export))
        with pytest.raises(UserError, match=expected_message):
            load_labels(table_root, table)


def test_workbook_formulas_need_a_cached_value(table_root):
    workbook = openpyxl.Workbook()
    for row in [("path", "label", "note"), ("5.png", "=D1", "=D3"), ("1.png", "=D2"), ("3.png", "dog")]:
        workbook.active.append(row)
    workbook.save(table := table_root.parent / "formulas.xlsx")
    with pytest.raises(UserError, match="row 2: a formula has no cached value"):
        load_labels(table_root, table)

    with zipfile.ZipFile(table) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(table, "w") as archive:
        for name, content in members.items():
            content = content.replace(b"><f>D1</f>", b' t="str"><f>D1</f><v>cat</v>')
            archive.writestr(name, content.replace(b"><f>D2</f>", b' t="str"><f>D2</f>'))
    assert load_labels(table_root, table) == {"5.png": "cat", "b/3.png": "dog"}
