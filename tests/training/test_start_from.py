"""`--from` keeps the initial model's weights and label types, or raises an error."""

import shutil

import numpy as np
import pytest
from run_files import read_model_bytes, read_summary
from synthetic import make_shapes

from triplegan import TripleGAN, UserError

IMAGES, LABELS = make_shapes(30)
SHORT_RUN_PARAMETERS = {"steps": 2, "verbose": False}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--set shape.height=64 --set shape.width=64", "built for 12 x 12 pixels"),
        ("--set method.classifier.network.width=16", "method.classifier.network.width changes"),
        ("--set method.generator.network.latent=8", "method.generator.network.latent changes"),
        ("--method dada", "Use --method triple-gan"),
    ],
)
def test_options_that_would_discard_weights_are_refused(
    cli, data_directory, trained_run, tmp_path, options, expected_message
):
    arguments = ["--from", trained_run, "--out", tmp_path / "run", "--steps", 2, *options.split()]
    result = cli("train", data_directory, *arguments, check=False)
    assert (result.status, expected_message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "run").exists()


def test_generator_that_does_not_fit_the_method_is_reported(data_directory, trained_run):
    with pytest.warns(UserWarning, match="generator of --from does not fit"):
        model = TripleGAN(method="catgan", start_from=trained_run, **SHORT_RUN_PARAMETERS).fit(data_directory)
    assert model.evaluate(data_directory)["error"] < 0.1


def test_resume_does_not_need_the_initial_model(cli, data_directory, trained_run, tmp_path):
    parent_run, run = shutil.copytree(trained_run, tmp_path / "parent"), tmp_path / "run"
    cli("train", data_directory, "--from", parent_run, "--out", run, "--steps", 3)
    expected = read_model_bytes(run)
    shutil.rmtree(parent_run)
    for path in [run / "summary.json", run / "model.safetensors", *run.glob("checkpoints/step-*")]:
        path.unlink()
    cli("resume", run)
    assert read_model_bytes(run) == expected
    assert f"--from {parent_run}" in read_summary(run)["baseline"]["equal_time"]


@pytest.mark.parametrize(
    ("initial_classes", "new_classes", "expected"),
    [
        ([0, 1, 2], [1, 2, 3], [0, 1, 2, 3]),
        ([2, 10, 30], ["2", "10", "4"], [2, 4, 10, 30]),
        (["0", "1", "2"], [1, 2, 2], [0, 1, 2]),
        ([False, True, True], [0, 1, 1], [False, True]),
    ],
)
def test_label_types_are_preserved(tmp_path, initial_classes, new_classes, expected):
    TripleGAN(method="classifier", **SHORT_RUN_PARAMETERS).fit(
        IMAGES, np.array(initial_classes)[LABELS]
    ).save(tmp_path / "model")
    model = TripleGAN(method="classifier", start_from=tmp_path / "model", **SHORT_RUN_PARAMETERS)
    assert repr(model.fit(IMAGES, np.array(new_classes)[LABELS]).classes_.tolist()) == repr(expected)


def test_model_without_a_usable_network_is_refused(tmp_path):
    TripleGAN(method="classifier", **SHORT_RUN_PARAMETERS).fit(IMAGES, LABELS).save(tmp_path / "model")
    with pytest.raises(UserError, match="no network that 'cgan' can use"):
        TripleGAN(method="cgan", start_from=tmp_path / "model", **SHORT_RUN_PARAMETERS).fit(IMAGES, LABELS)
