"""`triplegan reproduce`, on small files in MNIST's IDX format."""

import struct
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest
from run_files import read_json, read_summary
from synthetic import make_shapes

from triplegan.inference.metrics.extractors import Extractor
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.overrides import apply_overrides
from triplegan.recipes.presets import PRESETS
from triplegan.training.reproduce import TABLES, reproduce_table, runner
from triplegan.training.reproduce.tables import Entry, Table
from triplegan.utils.errors import TrainingError, UserError

WIDTH_OVERRIDES = [
    f"method.{player}.network.scale=0.03" for player in ("classifier", "generator", "discriminator")
]
PRESET_ENTRY = Entry("V1", "mnist", 10, "0.91 ± 0.58", preset="v1-mnist")
AUTOMATIC_ENTRY = Entry("Supervised", "mnist", 10, method="classifier", regularizer="none")


@pytest.fixture(scope="module")
def benchmark_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("benchmarks") / "mnist"
    directory.mkdir()
    for seed, (split, count) in enumerate([("train", 200), ("t10k", 30)]):
        images, labels = make_shapes(count, seed=seed)[0][..., 0], (np.arange(count) % 10).astype(np.uint8)
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (directory / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    return directory.parent


@pytest.fixture
def register_table(monkeypatch):
    """`register_table(*entries)` adds a table named "tiny" to TABLES."""
    return lambda *entries, **options: monkeypatch.setitem(TABLES, "tiny", Table("Tiny", entries, **options))


def read_rows(output_directory):
    return read_json(output_directory, "results.json")["rows"]


@pytest.mark.parametrize("name", TABLES)
def test_every_entry_has_valid_options_and_a_unique_directory(name):
    entries = TABLES[name].entries
    assert len({entry.get_run_path(Path(), 0) for entry in entries}) == len(entries)
    for entry in entries:
        TrainOptions(preset=entry.preset, method=entry.method, regularizer=entry.regularizer)
        if entry.preset:
            preset = PRESETS[entry.preset]()
            assert preset.data == entry.data
            changed = apply_overrides(preset, entry.settings)
            assert (changed != preset) == any(value is not None for value in entry.settings.values())


def test_command_prints_only_the_table(cli, benchmark_directory, tmp_path):
    result = cli(
        "reproduce",
        "mnist-games",
        "--out",
        tmp_path,
        "--data",
        benchmark_directory,
        "--steps",
        1,
        "--seeds",
        1,
    )
    assert (tmp_path / "results.md").read_text("utf-8").startswith(result.stdout)
    assert [len(row["error"]) for row in read_rows(tmp_path)] == [1] * 9
    assert "shortened" not in result.stdout
    assert "Improved-GAN" in (tmp_path / "curves" / "mnist-100-1.svg").read_text("utf-8")


def test_table_resumes_and_averages_over_seeds(register_table, benchmark_directory, tmp_path):
    register_table(PRESET_ENTRY, replace(PRESET_ENTRY, title="Absent", data="svhn"))
    reproduce_table("tiny", tmp_path, benchmark_directory, steps=2, seeds=1, overrides=WIDTH_OVERRIDES)
    first_run = PRESET_ENTRY.get_run_path(tmp_path, 0)
    error = read_rows(tmp_path)[0]["error"][0]
    modification_times = {file: file.stat().st_mtime_ns for file in (first_run / "checkpoints").iterdir()}
    (first_run / "summary.json").unlink()  # as if killed while writing the report

    text = reproduce_table("tiny", tmp_path, benchmark_directory, steps=2, seeds=2, overrides=WIDTH_OVERRIDES)
    assert modification_times == {file: file.stat().st_mtime_ns for file in modification_times}
    errors = [read_summary(PRESET_ENTRY.get_run_path(tmp_path, seed))["error"] for seed in (0, 1)]
    assert errors[0] == error
    measured, absent = ([cell.strip() for cell in line.split("|")[4:-1]] for line in text.splitlines()[4:6])
    mean_and_std = f"{100 * mean(errors):.2f} ± {100 * stdev(errors):.2f}"
    assert measured == [mean_and_std, PRESET_ENTRY.published, "2 of 2", "2 (shortened)"]
    assert absent == ["not measured", PRESET_ENTRY.published, "0 of 2", ""]
    with pytest.raises(UserError, match="another table, budget or --set"):
        reproduce_table("tiny", tmp_path, benchmark_directory, steps=3, overrides=WIDTH_OVERRIDES)


def test_override_skips_rows_without_its_player_but_a_typo_is_refused(
    register_table, benchmark_directory, tmp_path
):
    register_table(AUTOMATIC_ENTRY, PRESET_ENTRY, seeds=1)
    with pytest.raises(UserError, match=r"no setting 'method\.generater"):
        reproduce_table(
            "tiny", tmp_path, benchmark_directory, steps=1, overrides=["method.generater.network.scale=0.03"]
        )
    reproduce_table("tiny", tmp_path, benchmark_directory, steps=1, overrides=WIDTH_OVERRIDES[1:])
    method = read_json(PRESET_ENTRY.get_run_path(tmp_path, 0), "config.json")["method"]
    assert method["generator"]["network"]["scale"] == 0.03


def test_diverged_run_is_counted_as_missing(register_table, benchmark_directory, tmp_path, monkeypatch):
    def raise_divergence(*arguments):
        raise TrainingError("Training diverged.")

    register_table(AUTOMATIC_ENTRY)
    monkeypatch.setattr(runner.pipeline, "train", raise_divergence)
    assert "0 of 3" in reproduce_table("tiny", tmp_path, benchmark_directory, steps=1)


def test_sample_table_reports_inception_score_and_fid(
    register_table, benchmark_directory, tmp_path, monkeypatch
):
    stub_extractor = Extractor(
        "corner", lambda images: (images[:, 0, 0, :4] / 255,) * 2, is_standard_inception=True
    )
    monkeypatch.setattr(runner.extractors, "load_inception", lambda weights, device: stub_extractor)
    monkeypatch.setattr(runner, "PROTOCOL", replace(runner.PROTOCOL, count=20))
    register_table(PRESET_ENTRY, seeds=1, scores_samples=True)
    text = reproduce_table("tiny", tmp_path, benchmark_directory, steps=1, overrides=WIDTH_OVERRIDES)
    (row,) = read_rows(tmp_path)
    assert f"{row['inception_score'][0]:.2f} | {row['fid'][0]:.2f}" in text


def test_invalid_arguments_are_refused_before_writing(cli, benchmark_directory, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    for table, options, expected_message in [
        ("table-9", [], "Choose from: table-1"),
        ("ugan-svhn", [], "holds no svhn"),
        ("ugan-mnist", ["--time", "soon"], "not a duration"),
        ("ugan-mnist", [], "exists and is not empty"),
    ]:
        result = cli(
            "reproduce", table, "--out", tmp_path, "--data", benchmark_directory, *options, check=False
        )
        assert (result.status, expected_message in result.stderr) == (2, True), result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
