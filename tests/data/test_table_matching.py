"""Matching the rows of a label table to images and splits."""

import os
import subprocess
import sys

import numpy as np
import pytest
from label_tables import load_text_labels

from triplegan.data import DataOptions, load_dataset, write_table
from triplegan.utils.errors import UserError


def test_a_row_for_a_file_in_another_directory_is_refused(write_images):
    root = write_images("train/1.png", "test/1.png")
    with pytest.raises(UserError, match="names no image"):
        load_text_labels(root / "train", "test/1.png,a")


def test_indices_label_arrays_and_the_test_split_keeps_its_labels(tmp_path, create_noise):
    np.savez(
        tmp_path / "a.npz", x=create_noise(3, 8, 8), y=[5, 5, 5], x_test=create_noise(1, 8, 8), y_test=[1]
    )
    np.savez(tmp_path / "pool.npz", x=create_noise(2, 8, 8))
    write_table(tmp_path / "t.csv", ["path", "label"], [(1, None), (2, 0), (0, 1), ("pool.npz:1", 0)])
    data = load_dataset(
        DataOptions(path=tmp_path / "a.npz", labels=tmp_path / "t.csv", unlabeled=tmp_path / "pool.npz")
    )
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, -1, 0, -1, 0], [1])


@pytest.mark.parametrize(
    "cell",
    [
        "a/é 2.png",
        "/data/upload/7/0a1b2c3d-é_2.png",
        "/data/upload/7/0a1b2c3d-%C3%A9_2.png",
        "0a1b2c3d-é_2.png",
        "/data/local-files/?d=photos/a/%C3%A9%202.png",
        "https://example.com/photos/a/%C3%A9%202.png?signature=a/b",
        "s3://bucket/a/é 2.png",
    ],
)
def test_urls_and_upload_names_match_the_original_file(table_root, cell):
    assert load_text_labels(table_root, f"{cell} cat\n5.png dog") == {"a/é 2.png": "cat", "5.png": "dog"}


def test_ids_without_leading_zeros(write_images):
    root = write_images("000.png", "007.png", "010.png", "100.png")
    labels = load_text_labels(root, "id,species\n0,cat\n7,dog\n10.0,fox\n100,cat")
    assert labels == {"000.png": "cat", "007.png": "dog", "010.png": "fox", "100.png": "cat"}
    with pytest.raises(UserError, match=r"could be 007\.png, 07\.png"):
        load_text_labels(write_images("07.png"), "id,species\n7,dog")


def load_test_labels(write_images, training_labels, test_labels):
    """Each string has one character per image of the directories a, a, b, b, c, c; `-` omits the row."""
    paths = [
        f"{split}/{name}/{index}.png" for split in ("train", "test") for name in "abc" for index in (0, 1)
    ]
    root = write_images(*paths)
    rows = [row for row in zip(paths, training_labels + test_labels, strict=True) if row[1] != "-"]
    write_table(table := root.parent / "labels.csv", ["path", "label"], rows)
    data = load_dataset(DataOptions(path=root, labels=table))
    return "".join(data.classes[label] for label in data.test.labels)


@pytest.mark.parametrize(
    ("training_labels", "test_labels", "expected"),
    [
        pytest.param("abbbcc", "aabbcc", "aabbcc", id="corrected training label"),
        pytest.param("aabbcc", "a---c-", "aabbcc", id="partial list"),
        pytest.param("xxyyzz", "x-y---", "xxyyzz", id="renamed"),
        pytest.param("bbccdd", "bbccdd", "bbccdd", id="shifted names"),
        pytest.param("aabbbb", "aabbbb", "aabbbb", id="merged"),
        pytest.param("a-b-b-", "------", "aabbbb", id="merged, test split omitted"),
        pytest.param("aabbxy", "aabbyx", "aabbyx", id="divided"),
        pytest.param("xyxyxy", "yxxy--", "yxxy", id="directories are not classes"),
    ],
)
def test_consistent_tables_label_the_test_split(write_images, training_labels, test_labels, expected):
    assert load_test_labels(write_images, training_labels, test_labels) == expected


@pytest.mark.parametrize(
    ("training_labels", "test_labels"),
    [
        ("aabbcc", "abbbcc"),
        ("aabbcc", "bbaacc"),
        ("aabbcc", "b-----"),
        ("xxyyzz", "xyyyzz"),
        ("aabb--", "aabbab"),
    ],
)
def test_a_table_that_contradicts_the_test_split_is_refused(write_images, training_labels, test_labels):
    with pytest.raises(UserError, match=r"contradicts .*\n  test/./.\.png is in the class"):
        load_test_labels(write_images, training_labels, test_labels)


def test_accented_file_names_under_an_ascii_locale(write_images, tmp_path):
    root = write_images("é.png", "ü.png")
    (tmp_path / "in.csv").write_text("é.png,a\n/photos/ü.png,b\n", "utf-8")
    script = (
        "import sys, pathlib; from triplegan.data import DataOptions, load_dataset, write_table;"
        "split = load_dataset(DataOptions(path=sys.argv[1], labels='in.csv')).train;"
        "write_table(pathlib.Path('out.csv'), ['path', 'label'], zip(split.names, split.labels))"
    )
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script, root], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "out.csv").read_text("utf-8") == "path,label\né.png,0\nü.png,1\n"
