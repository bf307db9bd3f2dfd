"""The columns, class names and row errors of a label table."""

import pytest
from label_tables import load_labels, load_text_labels

from triplegan.data import write_table
from triplegan.utils.errors import UserError


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("path,label\n5.png,a\n\n6.png,b", "row 4: '6.png' names no image"),
        ("6.png,a\n5.png,a", "row 1: '6.png' names no image"),
        ("six,a\n5,a", "row 1: 'six' names no image"),
        ("duplicate.png,a", "row 1: 'duplicate.png' could be a/duplicate.png, b/duplicate.png"),
        ("5.png,a\n5,b", "row 2: '5' is 'b' here but 'a' in row 1"),
        ("5.png,cat\n1.png,Cat", "row 2: 'Cat' is spelled 'cat' in row 1"),
        ("5.png,cat\n1.png,cat.", "row 2: 'cat.' is spelled 'cat' in row 1"),
        ("5.png,cat\n1.png,ｃａｔ", "row 2: 'ｃａｔ' is spelled 'cat' in row 1"),
        ("path,confidence\n5.png,0.5", "no column of labels"),
        ("path,label\n5.png,a,b", "row 2: it has more cells"),
        ('path,label,note\n5.png,a,"open\n1.png,b,', "row 2"),
        ("path,color,shape\n5.png,red,round", "'color', 'shape'"),
        ("id,index,label\n1,3,a\n3,1,b", "'id', 'index'"),
        ("5.png\n1.png", "no column of labels"),
        ("", "no row"),
        ("path,label\npath,label", "no row"),
        ("filename,species,labeled_by\n5.png,cat,ann", "'species', 'labeled_by'"),
        ("filename,species,labeled_by\n5.png,,ann", "'species', 'labeled_by'"),
        ("filename,labeled_by\n5.png,ann", "no column of labels"),
        ("filename,species,x,y\n5.png,cat,1,2", "'species', 'x', 'y'"),
        ("filename,species,class_confidence\n5.png,cat,1", "'species', 'class_confidence'"),
        ("filename,species,dark,blurry\n5.png,cat,1,0\n1.png,dog,0,1", "'species', 'dark', 'blurry'"),
        ("path,cat,dog\n5.png,1,0\n1.png,1,1", "row 3: cat, dog is not a single class"),
        ('path,label\n5.png,"{""choices"":[""a"",""b""]}"', "row 2: .* is not a single class"),
        ("5.png cat 0.9\n1.png dog 0.8", "'cat', '0.9'"),
        ("id,species\n7,cat\n8,fox\n5,dog", "row 2: '7' names no image.*\n.*row 3: '8'"),
        ("six,cat\nseven,cat\n5,dog", "row 1: 'six' names no image"),
        ("id,filename,label\n5,missing.png,a", "row 2: 'missing.png' names no image"),
        ("20240101-5.png,a", "names no image"),
        *[
            (f"path,label\n1.png,a\n5.png,{value}", "row 3: .* is a spreadsheet error")
            for value in ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "Err:502"]
        ],
    ],
)
def test_errors_name_the_row_and_the_cause(table_root, text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_text_labels(table_root, text)


@pytest.mark.parametrize(
    "text",
    [
        "filename, cat, dog\n5.png, 1, 0\n1.png, 0, 1\n3.png, 0, 0",
        "filename,Unlabeled,cat,dog\n5.png,0,1,0\n1.png,0,0,1\n3.png,1,0,0",
        ",image,cat,dog,fox\n0,5,1.0,0.0,0.0\n1,1,0.0,1.0,0.0",
        "file;cat;dog\n5.png;TRUE;FALSE\n1.png;FALSE;TRUE",
        "5.png cat\na/1.png   dog \nb/3.png",
        "path label\r\n5 cat\r\n1 dog\r\n",
        "cat 5.png\ndog a/1.png",
        "5.png|cat\n1.png|dog",
        "id,filename,y\n1,5.png,cat\n2,1.png,dog",
        "filename,labeled_by,class_id\n5.png,ann,cat\n1.png,bob,dog",
        "Survey, spring\nBild,Art\n5,cat\n1,dog",
        "Images,3\nClasses,2\nid,label\n5,cat\n1,dog",
        "5,cat\nid,label\n1,dog",
        "5,cat\n1.png,dog",
        "annotation_id,annotator,id,image,lead_time,species\n"
        "1,1,3,/data/upload/1/12345678-5.png,2.5,cat\n2,1,4,/data/upload/1/0a1b2c3d-1.png,1.5,dog",
    ],
)
def test_table_layouts_give_the_same_labels(table_root, text):
    assert load_text_labels(table_root, text) == {"5.png": "cat", "a/1.png": "dog"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5.png,1\n1.png,1.0\n3.png,0.0", ["1", "1", "0"]),
        ("5.png,1.0\n1.png,1.5\n3.png,2.0", ["1.0", "1.5", "2.0"]),
        ("5.png,#1\n1.png,007\n3.png,7", ["#1", "007", "7"]),
        ("id,1,3,4\n5,1,0,0\n1,0,1,0\n3,0,0,1", ["1", "3", "4"]),
        ("path,target,clutter,sky\n5,1,0,0\n1,0,1,0\n3,0,0,1", ["target", "clutter", "sky"]),
        ("path,target,is_valid\n5,1,0\n1,0,1\n3,0,0", ["1", "0", "0"]),
    ],
)
def test_class_names(table_root, text, expected):
    assert load_text_labels(table_root, text) == dict(
        zip(["5.png", "a/1.png", "b/3.png"], expected, strict=True)
    )


@pytest.mark.parametrize(
    ("heading", "cell", "expected_message"),
    [
        ("annotator_name", "ann", "no column of labels"),
        ("labeler_id", "7", "no column of labels"),
        ("created_at", "2024-05-01", "no column of labels"),
        ("labels", "['cat', 'dog']", "not a single class"),
    ],
)
def test_metadata_and_label_lists_are_not_classes(table_root, tmp_path, heading, cell, expected_message):
    write_table(tmp_path / "labels.csv", ["path", heading], [["5.png", cell]])
    with pytest.raises(UserError, match=expected_message):
        load_labels(table_root, tmp_path / "labels.csv")
