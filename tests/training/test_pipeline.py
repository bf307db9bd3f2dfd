"""End-to-end runs: accuracy, determinism, data leakage and input shapes."""

import shutil

import numpy as np
import pytest
from PIL import Image
from run_files import read_json, read_metrics, read_model_bytes
from synthetic import make_shapes, write_data_directory

from triplegan import TripleGAN
from triplegan.data import loading, storage
from triplegan.recipes.automatic import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_short_run_learns_to_classify_and_generate(trained_run):
    model = TripleGAN.load(trained_run)
    images, labels = make_shapes(300, seed=5)
    assert model.score(images, model.classes_[labels]) > 0.95
    # A 1-nearest-neighbor classifier on the real images is independent of the model.
    samples = model.sample(90, random_state=0).reshape(90, 1, -1).astype(float)
    nearest_indices = ((samples - images.reshape(1, 300, -1)) ** 2).sum(2).argmin(1)
    assert (labels[nearest_indices] == np.arange(90) % 3).mean() > 0.75


def test_run_directory_contains_the_documented_files(trained_run):
    file_names = {path.name for path in trained_run.iterdir()}
    assert file_names >= {
        "model.safetensors",
        "report.html",
        "summary.json",
        "config.json",
        "metrics.jsonl",
        "samples",
    }
    assert read_json(trained_run, "config.json")["format_version"] == 1
    records = read_metrics(trained_run)
    assert [record["step"] for record in records] == list(range(1, 121))
    assert np.all(np.diff([record["seconds"] for record in records]) > 0)
    assert (trained_run / "checkpoints" / "step-0000120.safetensors").exists()


def test_weights_do_not_depend_on_test_images(cli, tmp_path):
    data = write_data_directory(tmp_path / "data")
    cli("train", data, "--out", tmp_path / "first", "--steps", 8)
    for file in data.glob("test/*/*.png"):
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 17, 3), np.uint8)).save(file)
    cli("train", data, "--out", tmp_path / "second", "--steps", 8)
    assert read_model_bytes(tmp_path / "first") == read_model_bytes(tmp_path / "second")


def test_weights_do_not_depend_on_hidden_labels(cli, tmp_path, monkeypatch):
    images, labels = make_shapes(90)
    is_labeled = np.arange(90) < 9
    monkeypatch.setattr(loading, "draw_per_class", lambda *arguments: is_labeled)
    shuffled_labels = np.where(is_labeled, labels, np.random.default_rng(0).permutation(labels))
    for name, y in [("true", labels), ("shuffled", shuffled_labels)]:
        np.savez(tmp_path / f"{name}.npz", x=images, y=y)
        cli("train", tmp_path / f"{name}.npz", "--keep-labels", 9, "--out", tmp_path / name, "--steps", 8)
    assert read_model_bytes(tmp_path / "true") == read_model_bytes(tmp_path / "shuffled")


def test_weights_depend_on_the_seed_but_not_on_logging(cli, data_directory, tmp_path):
    runs = {
        "default": [],
        "logged": ["--set", "log_every=3", "--set", "checkpoint_every=2", "--set", "evaluations=3"],
        "reseeded": ["--seed", 1],
    }
    for name, options in runs.items():
        cli("train", data_directory, "--out", tmp_path / name, "--steps", 8, *options)
    assert (
        read_model_bytes(tmp_path / "default")
        == read_model_bytes(tmp_path / "logged")
        != read_model_bytes(tmp_path / "reseeded")
    )


def test_memory_mapped_data_trains_to_the_same_weights(cli, data_directory, tmp_path, monkeypatch):
    cli("train", data_directory, "--out", tmp_path / "in-memory", "--steps", 4)
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 100)
    cli("train", data_directory, "--out", tmp_path / "mapped", "--steps", 4)
    assert read_model_bytes(tmp_path / "in-memory") == read_model_bytes(tmp_path / "mapped")


@pytest.mark.parametrize("method", list(METHODS))
def test_every_method_trains_and_reports_missing_networks(cli, data_directory, tmp_path, method):
    run = tmp_path / "run"
    cli("train", data_directory, "--out", run, "--steps", 8, "--method", method)
    predict_result = cli("predict", run, data_directory / "test", check=False)
    assert (predict_result.status, "no classifier" in predict_result.stderr) == (
        (2, True) if method == "cgan" else (0, False)
    )
    sample_result = cli(
        "sample", run, "--out", tmp_path / "ring", "--class", "ring", "--per-class", 2, check=False
    )
    expected_errors = {"classifier": "no generator"} | dict.fromkeys(
        ["bad-gan", "improved-gan", "catgan"], "unconditional"
    )
    assert sample_result.status == (2 if method in expected_errors else 0)
    if method in expected_errors:
        assert expected_errors[method] in sample_result.stderr
    else:
        assert len(list(tmp_path.glob("ring/ring/*.png"))) == 2
    bad_sample_result = cli("sample", run, "--out", tmp_path / "bad", "--bad", "--per-class", 2, check=False)
    has_bad_generator = method in ("ugan", "bad-gan", "improved-gan", "catgan")
    assert (bad_sample_result.status, len(list(tmp_path.glob("bad/unlabeled/*.png")))) == (
        (0, 2) if has_bad_generator else (2, 0)
    )


@pytest.mark.parametrize(
    ("side", "channels"), [((8, 8), 1), ((9, 31), 3), ((8, 256), 1), ((45, 23), 4), ((256, 256), 3)]
)
def test_networks_support_any_image_shape(side, channels):
    images, labels = make_shapes(6, side, channels)
    model = TripleGAN(steps=2, verbose=False).fit(images, labels)
    assert model.predict_proba(images).shape == (6, 3)
    assert model.sample(2).shape == (2, *side, channels)


@pytest.mark.parametrize("class_count", [2, 1000])
def test_networks_support_any_class_count(class_count):
    images = np.random.default_rng(0).integers(0, 255, (class_count, 8, 8), np.uint8)
    model = TripleGAN(steps=2, verbose=False).fit(images, np.arange(class_count))
    assert model.predict_proba(images[:2]).shape == (2, class_count)
    assert model.sample(1, label=class_count - 1).shape == (1, 8, 8)


def test_fully_labeled_data_is_learned():
    model = TripleGAN(steps=40, verbose=False).fit(*make_shapes(30))
    assert model.score(*make_shapes(150, seed=1)) > 0.9


@pytest.mark.parametrize(
    ("count_per_class", "options", "has_validation_split"),
    [(49, [], False), (50, [], True), (60, ["--keep-labels", 150], False)],
)
def test_validation_split_requires_enough_labels_per_class(
    cli, tmp_path, count_per_class, options, has_validation_split
):
    images, labels = make_shapes(3 * count_per_class)
    np.savez(tmp_path / "data.npz", x=images, y=labels)
    cli("train", tmp_path / "data.npz", "--out", tmp_path / "run", "--steps", 2, *options)
    assert (read_json(tmp_path / "run", "data.json")["validation"] > 0) == has_validation_split


def test_from_keeps_accuracy_and_adds_a_class(cli, data_directory, trained_run, tmp_path):
    data = shutil.copytree(data_directory, tmp_path / "data")
    (data / "train" / "blank").mkdir()
    Image.new("L", (12, 12)).save(data / "train" / "blank" / "0.png")
    cli("train", data, "--out", tmp_path / "run", "--steps", 2, "--from", trained_run)
    model = TripleGAN.load(tmp_path / "run")
    images, labels = make_shapes(150, seed=5)
    assert list(model.classes_) == ["bar", "blank", "cross", "ring"]
    assert np.mean(model.predict(images) == np.array(["bar", "cross", "ring"])[labels]) > 0.9
    assert model.sample(1, label="blank").shape == (1, 12, 12)


def test_from_inherits_the_validation_split(cli, tmp_path):
    images, labels = make_shapes(240)
    np.savez(tmp_path / "few.npz", x=images, y=np.where(np.arange(240) < 180, labels, -1))
    np.savez(tmp_path / "more.npz", x=images, y=labels)
    cli("train", tmp_path / "few.npz", "--out", tmp_path / "a", "--steps", 2)
    options = ["--steps", 2, "--seed", 7, "--from", tmp_path / "a"]
    cli("train", tmp_path / "more.npz", "--out", tmp_path / "b", *options)
    first, second = (read_json(tmp_path / run, "data.json")["validation_images"] for run in "ab")
    assert first == second != []


def test_time_budget_scales_the_schedule(tmp_path):
    TripleGAN(time="20s", out=tmp_path / "run", verbose=False).fit(*make_shapes(30, side=8))
    last_record = read_metrics(tmp_path / "run")[-1]
    assert last_record["progress"] == 1
    assert "classifier/synthetic" in last_record
