"""`triplegan export`: onnxruntime must reproduce the outputs of PyTorch."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from synthetic import CLASSES, make_shapes

import triplegan
from triplegan import TripleGAN
from triplegan.inference.model import Model


@pytest.fixture(scope="module")
def export_directory(cli, trained_run, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("onnx")
    assert cli("export", trained_run, "--out", output_directory).stderr == ""
    return output_directory


def create_session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def read_metadata(file):
    return {
        key: json.loads(value)
        for key, value in create_session(file).get_modelmeta().custom_metadata_map.items()
    }


@pytest.mark.parametrize(("count", "side"), [(1, 12), (7, 12), (3, (40, 40)), (3, (9, 9))])
def test_classifier_accepts_any_batch_size_and_image_size(trained_run, export_directory, count, side):
    # Blends of two classes avoid saturated probabilities, which would hide differences.
    images = make_shapes(count + 1, side)[0] // 2
    images = images[1:] + images[:-1]
    (probabilities,) = create_session(export_directory / "classifier.onnx").run(None, {"images": images})
    expected = TripleGAN.load(trained_run).predict_proba(images)
    tolerance = 1e-3 if side == 12 else 0.2  # predict_proba rounds resized images to integers
    np.testing.assert_allclose(np.log(probabilities), np.log(expected), atol=tolerance)


@pytest.mark.parametrize("count", [1, 7])
def test_generator_outputs_the_input_image_format(trained_run, export_directory, count):
    model = Model.load(trained_run)
    noise, labels = model.sample_noise(count, 0), torch.arange(count) % 3
    inputs = {"noise": noise.numpy(), "labels": labels.numpy()}
    (images,) = create_session(export_directory / "generator.onnx").run(None, inputs)
    assert (images.shape, images.dtype) == ((count, 12, 12, 1), np.uint8)
    np.testing.assert_allclose(images, 255 * model.generate(noise, labels), atol=0.51)


def test_files_contain_class_names_and_no_local_path(trained_run, export_directory):
    assert sorted(file.name for file in export_directory.iterdir()) == ["classifier.onnx", "generator.onnx"]
    for file in export_directory.iterdir():
        assert read_metadata(file).items() >= {"classes": CLASSES, "image_shape": [12, 12, 1]}.items()
        for local_path in (trained_run.parent, Path(triplegan.__file__).parent, Path(torch.__file__).parent):
            assert f"{local_path}/".encode() not in file.read_bytes()
    assert read_metadata(export_directory / "classifier.onnx")["calibrated"] is False


def test_export_includes_channel_scaling_flips_and_calibration(cli, tmp_path):
    x, y = make_shapes(36, (36, 44), channels=4)
    x = x.astype(np.uint16) * 16
    np.savez(tmp_path / "data.npz", x_train=x[:18], y_train=y[:18], x_val=x[18:], y_val=y[18:])
    options = ["--method", "classifier", "--regularizer", "none", "--flips", "all", "--steps", 3]
    cli("train", tmp_path / "data.npz", "--out", tmp_path / "run", *options, "--set", "evaluations=0")
    cli("export", tmp_path / "run", "--out", tmp_path / "onnx")
    (file,) = (tmp_path / "onnx").iterdir()
    (probabilities,) = create_session(file).run(None, {"images": x[:5].astype(np.float32)})
    expected = TripleGAN.load(tmp_path / "run").predict_proba(x[:5])
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
    assert read_metadata(file)["calibrated"] is True


def test_existing_output_directory_is_refused(cli, trained_run, export_directory):
    result = cli("export", trained_run, "--out", export_directory, check=False)
    assert (result.status, "exists and is not empty" in result.stderr) == (2, True)


def test_missing_extra_error_includes_the_install_command(cli, trained_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = cli("export", trained_run, "--out", tmp_path / "onnx", check=False)
    assert (result.status, "pip install '.[onnx]'" in result.stderr) == (2, True)


def test_documented_example_prints_the_class(data_directory, export_directory, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "report.md").read_text("utf-8")
    shutil.copytree(export_directory, tmp_path / "onnx")
    shutil.copy(min(data_directory.glob("train/ring/*")), tmp_path / "new.png")
    monkeypatch.chdir(tmp_path)
    exec(manual.partition("```python")[2].partition("```")[0], {})
    assert capsys.readouterr().out == "ring\n"
