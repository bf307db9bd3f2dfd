"""`triplegan suggest`, and training on the label table that it writes."""

import csv
import json
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from run_files import read_summary
from synthetic import CLASSES, make_shapes

from triplegan.inference.model import Model


def read_table(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return [(row["path"], row["label"]) for row in csv.DictReader(file)]


def complete_table(table, get_label):
    rows = [(path, label or get_label(path)) for path, label in read_table(table)]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return rows


def get_true_label(path):
    return CLASSES[int(Path(path).stem) % 3]


def run_printed_command(cli, stdout, run):
    """Run the command that `suggest` printed, and return the run's summary."""
    arguments = shlex.split(stdout.splitlines()[-1])
    cli(*arguments[1:-1], run, "--steps", 2, "--set", "evaluations=0", "--set", "baseline=false")
    return read_summary(run)


def test_completed_table_trains_a_first_model(cli, data_directory, tmp_path):
    table = tmp_path / "first.csv"
    result = cli("suggest", data_directory / "unlabeled", "--count", 9, "--out", table)
    assert [label for _, label in read_table(table)] == [""] * 9
    assert Image.open(tmp_path / "first.png").width > 9 * 96
    counts = Counter(label for _, label in complete_table(table, get_true_label))
    assert counts.keys() == set(CLASSES)
    data = run_printed_command(cli, result.stdout, tmp_path / "run")["data"]
    assert (data["classes"], data["unlabeled"]) == (counts, 141)


def test_completed_table_continues_a_model_with_a_new_class(cli, data_directory, trained_run, tmp_path):
    data, table = shutil.copytree(data_directory, tmp_path / "data"), tmp_path / "more.csv"
    for index, image in enumerate(np.random.default_rng(0).integers(100, 255, (40, 12, 12), np.uint8)):
        Image.fromarray(image).save(data / "unlabeled" / f"=snow{index}.png")
    result = cli("suggest", data, "--model", trained_run, "--count", 6, "--out", table)
    assert [(path.split("/")[0], bool(label)) for path, label in read_table(table)] == [
        *[("unlabeled", False)] * 6,
        *[("train", True)] * 12,
    ]
    rows = complete_table(table, lambda path: "snow" if "snow" in path else get_true_label(path))
    summary = run_printed_command(cli, result.stdout, tmp_path / "run")
    assert summary["data"]["classes"] == Counter(label for _, label in rows)
    assert list(summary["per_class"]) == [*CLASSES, "snow"]
    assert summary["count"] == 60
    assert summary["error"] < 0.2  # unreachable in two steps from random weights


def test_model_selects_low_confidence_images(cli, trained_run, tmp_path):
    x = make_shapes(300, seed=2)[0]
    x[200:] = x[200:] // 2 + x[1:101] // 2  # blends of two classes
    np.savez(tmp_path / "pool.npz", x=x)
    cli(
        "suggest",
        tmp_path / "pool.npz",
        "--model",
        trained_run,
        "--count",
        20,
        "--out",
        tmp_path / "next.csv",
    )
    selected_indices = [int(path) for path, _ in read_table(tmp_path / "next.csv")]
    confidence = Model.load(trained_run).predict_probabilities(x).max(1)
    assert np.median(confidence[selected_indices]) < np.median(confidence)


def test_rare_cluster_is_selected_and_duplicates_are_not(cli, tmp_path):
    x, labels = make_shapes(600)
    pool = np.concatenate([x[labels == 0], x[labels == 2][:8], np.repeat(x[1:2], 50, 0)])
    np.savez(tmp_path / "pool.npz", x=pool)
    for file_name in ("a.csv", "b.csv"):
        cli("suggest", tmp_path / "pool.npz", "--count", 12, "--out", tmp_path / file_name)
    selected_indices = np.array([int(path) for path, _ in read_table(tmp_path / "a.csv")])
    assert len(np.unique(pool[selected_indices], axis=0)) == 12
    assert ((selected_indices >= 200) & (selected_indices < 208)).any()
    assert read_table(tmp_path / "a.csv") == read_table(tmp_path / "b.csv")


def test_texture_selection_is_rotation_invariant(cli, tmp_path):
    rng, texture_classes = np.random.default_rng(0), np.arange(240) % 4
    angle, phase = rng.uniform(0, 2 * np.pi, (2, 240, 1, 1))
    y, x = np.mgrid[:32, :32]
    wavelength = np.geomspace(3, 24, 4)[texture_classes, None, None]
    stripes = np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wavelength + phase)
    np.savez(tmp_path / "pool.npz", x=rng.normal(128 + 80 * stripes, 8).astype(np.uint8))
    cli("suggest", tmp_path / "pool.npz", "--count", 4, "--out", tmp_path / "first.csv")
    assert sorted(texture_classes[int(path)] for path, _ in read_table(tmp_path / "first.csv")) == [
        0,
        1,
        2,
        3,
    ]


def test_held_out_labels_of_an_earlier_table_are_kept(cli, data_directory, tmp_path):
    data, table_rows = tmp_path / "data", []
    for split in ("train", "test"):
        (data / split).mkdir(parents=True)
        for file in data_directory.glob(f"{split}/*/*.png"):
            shutil.copy(file, data / split)
            table_rows.append(f"{split}/{file.name},{file.parent.name}\n")
    shutil.copytree(data_directory / "unlabeled", data / "unlabeled")
    (tmp_path / "old.csv").write_text("path,label\n" + "".join(table_rows))
    cli("suggest", data, "--labels", tmp_path / "old.csv", "--count", 3, "--out", data / "new.csv")
    complete_table(data / "new.csv", get_true_label)
    summary = json.loads(cli("inspect", data, "--labels", data / "new.csv", "--json").stdout)
    # The contact sheet is inside DATA, and must not be loaded as an image.
    assert (sum(summary["classes"].values()), summary["unlabeled"], summary["test"]) == (15, 147, 60)
    assert (data / "new.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("split", "count", "file_name", "expected_message"),
    [
        ("", 151, "new.csv", "150 different images"),
        ("train", 1, "new.csv", "has a label already"),
        ("", 1, "new.txt", ".csv"),
        ("", 1, "existing.csv", "exists and is not empty"),
    ],
)
def test_invalid_arguments_are_refused(
    cli, data_directory, tmp_path, split, count, file_name, expected_message
):
    (tmp_path / "existing.csv").write_text("user data")
    result = cli(
        "suggest", data_directory / split, "--count", count, "--out", tmp_path / file_name, check=False
    )
    assert (result.status, expected_message in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
