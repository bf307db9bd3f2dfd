"""Commands never overwrite a user's file, and a failed command can be retried."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from synthetic import make_shapes

from triplegan import TripleGAN
from triplegan.inference.model import Model


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",bar,", ",ring,", 1),
        lambda text: text.replace("confidence", "confidence,note"),
    ],
)
def test_predict_never_replaces_an_edited_table(cli, data_directory, trained_run, tmp_path, edit):
    table = tmp_path / "predictions.csv"
    cli("predict", trained_run, data_directory / "test", "--out", table)
    table.write_text(edited := edit(table.read_text()))
    assert cli("predict", trained_run, data_directory / "test", "--out", table, check=False).status == 2
    assert table.read_text() == edited


@pytest.mark.parametrize("suffix", ["", "/new/"])
def test_predict_refuses_a_directory_as_output(cli, data_directory, trained_run, tmp_path, suffix):
    result = cli("predict", trained_run, data_directory / "test", "--out", f"{tmp_path}{suffix}", check=False)
    assert (result.status, "is a directory" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_interrupted_sample_leaves_no_image_and_can_be_retried(cli, trained_run, tmp_path, monkeypatch):
    original_method = Model.iterate_samples

    def interrupt_after_first_class(self, label, *arguments):
        if label:
            shutil.copytree(tmp_path / "interrupted", tmp_path / "killed")  # the state after SIGKILL
            raise KeyboardInterrupt
        return original_method(self, label, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "iterate_samples", interrupt_after_first_class)
        assert cli("sample", trained_run, "--out", tmp_path / "interrupted", check=False).status == 130
    assert list((tmp_path / "interrupted").iterdir()) == []
    for directory in (tmp_path / "interrupted", tmp_path / "killed"):
        cli("sample", trained_run, "--out", directory, "--per-class", 2)
        assert len(list(directory.rglob("*.png"))) == 6


def test_loaded_model_is_independent_of_its_file(trained_run, tmp_path):
    path = shutil.copy(trained_run / "model.safetensors", tmp_path / "model.safetensors")
    model = TripleGAN.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    model.save(tmp_path / "saved.safetensors")
    assert (tmp_path / "saved.safetensors").read_bytes() == (trained_run / "model.safetensors").read_bytes()


def test_redirected_output_survives_a_legacy_code_page(tmp_path):
    images, labels = make_shapes(12)
    class_names = np.array(["łódź", "東京", "café"])[labels]
    model = TripleGAN(steps=2, method="classifier", verbose=False).fit(images, class_names)
    model.save(tmp_path / "model.safetensors")
    np.savez(tmp_path / "data.npz", x=images, y=class_names)

    def run_redirected(*arguments):
        command = [sys.executable, "-m", "triplegan", *arguments]
        return subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})

    table = run_redirected("predict", tmp_path, tmp_path / "data.npz", "--probabilities").decode()
    rows = list(csv.DictReader(table.splitlines()))
    assert "p(łódź)" in rows[0]
    assert [row["label"] for row in rows] == model.predict(images).tolist()
    assert r"café (4), \u0142ód\u017a (4)" in run_redirected("inspect", tmp_path / "data.npz").decode(
        "cp1252"
    )
