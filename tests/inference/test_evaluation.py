"""`triplegan evaluate`, for the classifier and for generated samples."""

import hashlib
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from synthetic import CLASSES, make_shapes
from tiny_backbones import save_backbone

from triplegan import TripleGAN
from triplegan.inference.metrics import extractors


@pytest.fixture
def score_samples(cli, data_directory, trained_run):
    def evaluate_samples(*options, data=data_directory):
        result = cli("evaluate", trained_run, data, "--samples", "--json", *options)
        return json.loads(result.stdout)["samples"]

    return evaluate_samples


@pytest.mark.parametrize(
    ("splits", "scored_on", "count"),
    [(["train", "val", "test"], "test", 15), (["train", "val"], "validation", 12), (["train"], "labeled", 9)],
)
def test_evaluate_prefers_test_then_validation_split(cli, trained_run, tmp_path, splits, scored_on, count):
    arrays = {}
    for count_per_class, split in enumerate(splits, 3):
        x, labels = make_shapes(3 * count_per_class, seed=count_per_class)
        arrays |= {f"x_{split}": x, f"y_{split}": np.array(CLASSES)[labels]}
    np.savez(tmp_path / "data.npz", **arrays)
    scores = json.loads(cli("evaluate", trained_run, tmp_path / "data.npz", "--json").stdout)
    assert (scores["scored_on"], scores["count"]) == (scored_on, count)
    assert scores["error"] < 0.2


def test_training_labels_are_excluded_from_scores(cli, data_directory, trained_run, tmp_path):
    result = cli("evaluate", trained_run, data_directory / "train", check=False)
    assert (result.status, result.stdout, "nothing to score" in result.stderr) == (2, "", True)
    assert (
        cli("evaluate", trained_run, data_directory, "--test", data_directory / "train", check=False).status
        == 2
    )
    shutil.copytree(data_directory / "train", tmp_path / "data")
    shutil.copytree(data_directory / "test" / "ring", tmp_path / "data" / "ring", dirs_exist_ok=True)
    scores = json.loads(cli("evaluate", trained_run, tmp_path / "data", "--json").stdout)
    assert [class_scores["count"] for class_scores in scores["per_class"].values()] == [0, 0, 20]
    assert scores["excluded"] == {"labeled": 12}


def test_unknown_class_is_named_in_the_error(cli, data_directory, trained_run, tmp_path):
    shutil.copytree(data_directory / "test" / "ring", tmp_path / "data" / "Ring")
    result = cli("evaluate", trained_run, tmp_path / "data", check=False)
    assert (result.status, "no class 'Ring'" in result.stderr) == (2, True)


def test_sample_scores_match_scores_of_saved_samples(cli, trained_run, score_samples, tmp_path):
    cli("sample", trained_run, "--out", tmp_path / "samples", "--per-class", 10)
    error = json.loads(cli("evaluate", trained_run, tmp_path / "samples", "--json").stdout)["error"]
    scores = score_samples("--features", "none", "--count", 30, data=tmp_path / "samples")
    assert (scores["in_class"]["judge"], scores["count"]) == ("own", 30)
    assert scores["in_class"]["rate"] == pytest.approx(1 - error)
    # The real images are the samples themselves: the diversity ratio is 1 and the nearest distance is 0.
    assert scores["diversity"]["per_class"] == pytest.approx(dict.fromkeys(CLASSES, 1))
    assert scores["nearest"]["median"] < 1e-3


def test_reference_classifier_determines_the_in_class_rate(trained_run, score_samples, tmp_path):
    images, labels = make_shapes(60, seed=7)
    swapped_labels = np.array(["cross", "bar", "ring"])[labels]
    TripleGAN(steps=40, method="classifier", verbose=False).fit(images, swapped_labels).save(
        tmp_path / "reference"
    )
    options = ["--features", "none", "--count", 60, "--judge"]
    in_class = score_samples(*options, tmp_path / "reference")["in_class"]
    rates = in_class["per_class"]
    assert in_class["judge"] == "independent"
    assert max(rates["bar"], rates["cross"]) < 0.4 < 0.7 < rates["ring"]
    assert score_samples(*options, trained_run)["in_class"]["judge"] == "own"


def test_fid_requires_the_standard_inception_weights(
    cli, data_directory, trained_run, score_samples, tmp_path, monkeypatch
):
    import torch_fidelity

    torch.save({}, weights_file := tmp_path / "random.pth")
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *args, **options: None)
        net = torch_fidelity.FeatureExtractorInceptionV3("inception", ["2048"], str(weights_file))
    for name, weight in net.named_parameters():
        if name.endswith("conv.weight"):
            torch.nn.init.kaiming_normal_(weight)  # otherwise every image has the same features
    torch.save(net.state_dict(), weights_file)
    options = [
        "--features",
        "inception",
        "--inception-weights",
        weights_file,
        "--count",
        2,
        "--real-count",
        2,
    ]

    (scores,) = score_samples(*options)["distances"]
    assert scores.keys() == {"features", "count", "real_count", "frechet_distance", "kid"}
    assert "nonstandard" in scores["features"]
    assert (scores["count"], scores["real_count"], scores["frechet_distance"] > 0) == (6, 2, True)

    monkeypatch.setattr(extractors, "INCEPTION_SHA256", hashlib.sha256(weights_file.read_bytes()).hexdigest())
    text = cli("evaluate", trained_run, data_directory, "--samples", *options).stdout
    assert "against 2 real images: Inception Score 1." in text
    assert f"FID {scores['frechet_distance']:.1f}," in text


def test_dinov2_distance_is_near_zero_only_for_identical_images(cli, trained_run, score_samples, tmp_path):
    save_backbone(tmp_path / "dino", num_hidden_layers=1)
    cli("sample", trained_run, "--out", tmp_path / "samples", "--per-class", 3)
    options = ["--features", tmp_path / "dino", "--count", 9]
    (identical_scores,) = score_samples(*options, data=tmp_path / "samples")["distances"]
    (different_scores,) = score_samples(*options)["distances"]
    assert identical_scores["frechet_distance"] < 1e-4 * different_scores["frechet_distance"]
    assert (different_scores["features"], "fid" in different_scores) == (str(tmp_path / "dino"), False)


def test_missing_extra_is_an_error_only_for_requested_features(cli, data_directory, trained_run, monkeypatch):
    for package in ("transformers", "torch_fidelity"):
        monkeypatch.setitem(sys.modules, package, None)
    default_result = cli("evaluate", trained_run, data_directory, "--samples", "--count", 6)
    assert "Pixel diversity" in default_result.stdout
    assert (
        "pip install '.[pretrained]'" in default_result.stderr
        and "pip install '.[fid]'" in default_result.stderr
    )
    explicit_result = cli(
        "evaluate",
        trained_run,
        data_directory,
        "--samples",
        "--count",
        6,
        "--features",
        "inception",
        check=False,
    )
    assert (explicit_result.status, "pip install '.[fid]'" in explicit_result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--count 5", "Add --samples"),
        ("--samples --bad", "no bad generator"),
        ("--samples --count 6 --features inception --inception-weights {model}", "--inception-weights"),
    ],
)
def test_invalid_options_are_refused(cli, data_directory, trained_run, options, expected_message):
    arguments = [argument.format(model=trained_run / "model.safetensors") for argument in options.split()]
    result = cli("evaluate", trained_run, data_directory, *arguments, check=False)
    assert (result.status, result.stdout, expected_message in result.stderr) == (2, "", True)
