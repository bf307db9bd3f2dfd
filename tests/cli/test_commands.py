"""The commands, their outputs and their error messages."""

import csv
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from run_files import read_json, read_metrics, read_summary
from synthetic import make_shapes, write_data_directory

from triplegan.data import DataOptions
from triplegan.recipes.options import TrainOptions


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def test_train_prints_no_library_leak_warning(data_directory, tmp_path):
    command = [
        sys.executable,
        "-m",
        "triplegan",
        "train",
        data_directory,
        "--out",
        tmp_path / "run",
        "--steps",
        "1",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "leaked" not in result.stderr  # printed by Triton if its objects are not freed at exit


@pytest.mark.parametrize(
    ("flips", "expected"),
    [
        ("none", "no flips"),
        ("mirror", "horizontal flip"),
        ("all", "horizontal flip, vertical flip, 90-degree rotations"),
    ],
)
def test_train_prints_the_augmentation(cli, data_directory, tmp_path, flips, expected):
    options = ["--flips", flips, "--method", "classifier", "--regularizer", "none", "--steps", 1]
    assert f"Augmentation: {expected}; " in cli("train", data_directory, "--out", tmp_path, *options).stderr


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "triplegan", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "predict" in result.stdout
    assert "typer" in imported_modules
    assert not imported_modules & {"torch", "numpy", "sklearn"}


def test_inspect_counts_images_per_class_and_split(cli, data_directory):
    summary = json.loads(cli("inspect", data_directory, "--json").stdout)
    assert summary["classes"] == {"bar": 4, "cross": 4, "ring": 4}
    assert (summary["unlabeled"], summary["test"], summary["image_shape"]) == (150, 60, [12, 12, 1])
    assert "bar (4)" in cli("inspect", data_directory).stdout


def test_demo_uses_a_new_directory_and_100_labels(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainOptions, "get_budget", lambda self: (None, 2))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "triplegan-demo").mkdir()
    result = cli("demo")
    data = read_json(tmp_path / "triplegan-demo-2", "data.json")
    assert (sum(data["classes"].values()), data["unlabeled"], data["test"]) == (100, 3900, 1000)
    assert "triplegan-demo-2" in result.stdout


def test_predict_writes_sorted_rows_from_a_copied_model(cli, data_directory, trained_run, tmp_path):
    model = shutil.copy(trained_run / "model.safetensors", tmp_path / "copy.safetensors")
    table = parse_csv(cli("predict", model, data_directory / "test", "--probabilities").stdout)
    assert list(table[0]) == ["path", "label", "confidence", "p(bar)", "p(cross)", "p(ring)"]
    assert [row["path"] for row in table] == sorted(row["path"] for row in table)
    assert sum(row["label"] in row["path"].split("/") for row in table) >= 57
    assert all(row["confidence"] == row[f"p({row['label']})"] for row in table)


def test_min_confidence_leaves_uncertain_labels_empty(cli, trained_run, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (30, 12, 12, 1), np.uint8)
    np.savez(tmp_path / "x.npz", x=np.concatenate([make_shapes(30)[0], noise]))
    threshold = np.median(
        [
            float(row["confidence"])
            for row in parse_csv(cli("predict", trained_run, tmp_path / "x.npz").stdout)
        ]
    )
    cli(
        "predict",
        trained_run,
        tmp_path / "x.npz",
        "--min-confidence",
        threshold,
        "--out",
        tmp_path / "out.csv",
    )
    table = parse_csv((tmp_path / "out.csv").read_text())
    assert [row["path"] for row in table] == [str(index) for index in range(60)]
    assert max(float(row["confidence"]) for row in table if not row["label"]) <= threshold
    assert min(float(row["confidence"]) for row in table if row["label"]) >= threshold


def test_predict_reports_each_skipped_file(cli, data_directory, trained_run, tmp_path):
    shutil.copytree(data_directory / "test" / "bar", tmp_path / "new")
    (tmp_path / "new" / "[red]broken\x1b.png").write_bytes(b"not an image")
    result = cli("predict", trained_run, tmp_path / "new")
    assert len(parse_csv(result.stdout)) == 20
    assert "[red]broken\\x1b.png" in result.stderr


def test_predict_replaces_its_own_table_but_no_other_file(cli, data_directory, trained_run, tmp_path):
    output_file = tmp_path / "out.csv"
    for _ in range(2):
        cli("predict", trained_run, data_directory / "test", "--out", output_file)
    output_file.write_text("path,label\na.png,cat\n")
    assert cli("predict", trained_run, data_directory / "test", "--out", output_file, check=False).status == 2
    assert output_file.read_text() == "path,label\na.png,cat\n"


def test_samples_load_as_data_and_depend_only_on_the_seed(cli, trained_run, tmp_path):
    cli("sample", trained_run, "--out", tmp_path / "all", "--per-class", 70)
    cli("sample", trained_run, "--out", tmp_path / "one", "--per-class", 2, "--class", "ring")
    cli("sample", trained_run, "--out", tmp_path / "other", "--per-class", 2, "--class", "ring", "--seed", 1)
    assert json.loads(cli("inspect", tmp_path / "all", "--json").stdout)["classes"] == {
        "bar": 70,
        "cross": 70,
        "ring": 70,
    }
    first_images = [
        np.asarray(Image.open(min(tmp_path.glob(f"{name}/ring/*"))), int) for name in ("all", "one", "other")
    ]
    assert abs(first_images[0] - first_images[1]).max() <= 1 < abs(first_images[0] - first_images[2]).max()


def test_overrides_merge_in_order_and_are_recorded(cli, data_directory, tmp_path):
    toml = 'log_every = 5\nevaluations = 0\n[method.regularizer]\nname = "entropy"\nbalance = 0.5\n'
    (tmp_path / "settings.toml").write_text(toml, encoding="utf-8-sig")
    options = [
        "--config",
        tmp_path / "settings.toml",
        "--set",
        "log_every=2",
        "--set",
        "method.objective=logistic",
    ]
    cli("train", data_directory, "--out", tmp_path / "run", "--steps", 4, *options)
    config = read_json(tmp_path / "run", "config.json")
    assert config["method"]["objective"] == {"name": "logistic"}
    assert config["method"]["regularizer"].items() >= {"name": "entropy", "balance": 0.5}.items()
    assert [record["step"] for record in read_metrics(tmp_path / "run")] == [2, 4]


def test_tensorboard_receives_the_losses(cli, data_directory, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", data_directory, "--out", tmp_path / "run", "--steps", 3, "--set", "tensorboard=true")
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("progress")] == [1, 2, 3]
    assert events.Scalars("classifier/supervised")


def test_missing_extra_error_includes_the_install_command(cli, data_directory, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = cli("train", data_directory, "--out", tmp_path / "run", "--backbone", tmp_path, check=False)
    assert (result.status, "pip install '.[pretrained]'" in result.stderr) == (2, True)


def test_presets_are_listed_and_printed(cli):
    assert "v2-cifar10" in cli("presets").stdout
    assert json.loads(cli("presets", "v2-cifar10").stdout)["method"]["d_steps"] == 5


EXPECTED_ERRORS = {
    "train {tmp}/missing": "missing",
    "train {tmp}/empty": "empty",
    "train {tmp}/single": "only one class",
    "train {data} --set log_evry=3": "Did you mean 'log_every'",
    "train {data} --set threshold=0.5": "Did you mean 'method.regularizer.threshold'",
    "train {data} --set log_every=often": "'log_every'",
    "train {data} --set log_every": "KEY=VALUE",
    "train {data} --set origin.seed=3": "cannot be set",
    "train {data} --set method.regularizer.name=magic": "choose from",
    "train {data} --set method.synthetic=lots": "method.synthetic",
    "train {data} --set method.generator.network=compact-classifier": "generator",
    "train {data} --set method.regularizer.unlabeled_batch=0": "must be at least 1",
    "train {data} --set method.pseudo_labeler=teacher": "no effect with method.share=passes",
    "train {data} --method dada --set method.classifier.network=compact-classifier": "must be 'paired'",
    "train {data} --set compute.graphs=true --device cpu": "CUDA",
    "train {data} --config {tmp}/none.toml": "none.toml",
    "train {data} --method gan": "--method gan",
    "train {data} --method catgan --regularizer vat": "its own losses",
    "train {data} --preset v3": "--preset v3",
    "train {data} --preset v1-mnist --method ugan": "whole recipe",
    "train {data} --time 5": "--time 5",
    "train {data} --time 1s": "Give at least --time",
    "train {data} --time 1m --steps 5": "not both",
    "train {data} --steps 0": "--steps must be at least 1, not 0",
    "train {data} --device tpu9": "--device tpu9",
    "train {data} --size 3": "--size",
    "train {data} --keep-labels 3000": "--keep-labels",
    "train {data} --from {tmp}/empty": "no model",
    "sample {model} --class square": "no class 'square'",
    "predict {model} {tmp}/missing": "missing",
    "predict {tmp}/missing {data}": "no model",
}


@pytest.mark.parametrize("command", EXPECTED_ERRORS)
def test_invalid_command_prints_one_error_and_writes_nothing(
    cli, data_directory, trained_run, tmp_path, command
):
    (tmp_path / "empty").mkdir()
    write_data_directory(tmp_path / "single", 3, 0, 0, classes=["bar"] * 3)
    arguments = [
        argument.format(tmp=tmp_path, data=data_directory, model=trained_run) for argument in command.split()
    ]
    result = cli(*arguments, "--out", tmp_path / "out", check=False)
    assert (result.status, result.stdout, result.stderr.count("Error: ")) == (2, "", 1)
    assert EXPECTED_ERRORS[command] in result.stderr.partition("Error: ")[2]
    assert not (tmp_path / "out").exists()


def test_existing_output_path_is_not_overwritten(cli, data_directory, trained_run, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    original_bytes = (trained_run / "model.safetensors").read_bytes()
    for output_path in (tmp_path, tmp_path / "notes.txt", trained_run):
        assert cli("train", data_directory, "--out", output_path, "--steps", 1, check=False).status == 2
        assert cli("sample", trained_run, "--out", output_path, check=False).status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
    assert (trained_run / "model.safetensors").read_bytes() == original_bytes


def test_unknown_npz_keys_are_reported(cli, tmp_path):
    images, labels = make_shapes(6)
    np.savez(tmp_path / "data.npz", x=images, y=labels, x_pool=images, holdout=images)
    (warning,) = json.loads(cli("inspect", tmp_path / "data.npz", "--json").stdout)["warnings"]
    assert warning.endswith("data.npz:holdout, data.npz:x_pool.")


def test_download_time_is_not_charged_to_the_budget(cli, data_directory, tmp_path, monkeypatch):
    monotonic = time.monotonic

    def download_for_an_hour(options):
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600)

    monkeypatch.setattr(DataOptions, "download", download_for_an_hour)
    cli("train", data_directory, "--out", tmp_path / "run", "--steps", 2)
    assert read_summary(tmp_path / "run")["seconds"] < 3600
