"""Runs with a frozen backbone: selection, original images, the feature cache, the report and export."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from run_files import read_json, read_model_bytes, read_summary
from synthetic import CLASSES, make_shapes
from tiny_backbones import save_backbone

from triplegan import TripleGAN
from triplegan.features import cache
from triplegan.nets.frozen import FrozenClassifier
from triplegan.recipes import backbone_selection

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"steps": 2, "verbose": False}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def default_backbone(backbone, monkeypatch):
    monkeypatch.setattr(backbone_selection, "DEFAULT_BACKBONE", str(backbone))


@pytest.fixture
def extraction_counts(monkeypatch, tmp_path):
    """Starts with an empty cache, and records the batch size of each pass through the backbone."""
    counts, extract_features = [], FrozenClassifier.extract_features
    monkeypatch.setenv("TRIPLEGAN_CACHE", str(tmp_path / "cache"))

    def count_images(self, images):
        counts.append(len(images))
        return extract_features(self, images)

    monkeypatch.setattr(FrozenClassifier, "extract_features", count_images)
    return counts


def make_gratings(count, seed=0):
    """Two classes that differ only in a one-pixel grating, which disappears when the images are reduced."""
    labels, noise = np.arange(count) % 2, np.random.default_rng(seed).integers(110, 146, (count, 56, 56))
    return (noise + labels[:, None, None] * np.resize([-80, 80], 56)).astype(np.uint8), labels


def test_features_come_from_the_original_files(cli, backbone, tmp_path):
    for index, (image, label) in enumerate(zip(*make_gratings(60), strict=True)):
        path = tmp_path / "data" / ("train" if index < 20 else "test") / str(label) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    run = tmp_path / "run"
    stderr = cli(
        "train", tmp_path / "data", "--size", 8, "--backbone", backbone, "--steps", 2, "--out", run
    ).stderr
    assert (
        "images 56 x 56; pretrained classifier 224 x 224; student, generator, discriminator 8 x 8" in stderr
    )
    assert read_summary(run)["error"] == 0
    assert json.loads(cli("evaluate", run, tmp_path / "data", "--json").stdout)["error"] == 0
    rows = list(csv.DictReader(cli("predict", run, tmp_path / "data" / "test").stdout.splitlines()))
    assert [row["label"] for row in rows] == ["0"] * 20 + ["1"] * 20


@pytest.mark.usefixtures("default_backbone")
def test_auto_follows_the_evidence_of_the_labels():
    gratings = TripleGAN(size=8, **QUICK).fit(*make_gratings(40))
    shapes = TripleGAN(**QUICK).fit(*make_shapes(60, side=28))  # untrained patch features separate these
    assert (bool(gratings.model_.frozen_classifier), bool(shapes.model_.frozen_classifier)) == (True, False)


@pytest.mark.usefixtures("default_backbone")
@pytest.mark.parametrize(
    "parameters",
    [
        {"backbone": "none"},
        {"method": "catgan"},
        {"regularizer": "vat"},
        {"settings": {"method.classifier.network.width": 8}},
    ],
)
def test_auto_yields_to_a_chosen_way_of_training(parameters, extraction_counts):
    model = TripleGAN(size=8, **QUICK, **parameters).fit(*make_gratings(40))
    assert (model.model_.frozen_classifier, extraction_counts) == (None, [])


def test_auto_without_the_weights_warns_once_and_trains_from_scratch(cli, tmp_path):
    images, labels = make_gratings(10)
    np.savez(tmp_path / "data.npz", x=images, y=labels)
    options = ["train", tmp_path / "data.npz", "--size", 8, "--steps", 2, "--out"]
    assert cli(*options, tmp_path / "auto").stderr.count("No pretrained features are used") == 1
    cli(*options, tmp_path / "none", "--backbone", "none")
    assert read_model_bytes(tmp_path / "auto") == read_model_bytes(tmp_path / "none")


def test_suggest_train_from_and_resume_share_cached_features(backbone, tmp_path, extraction_counts):
    images, labels = make_shapes(45)
    partial_labels = np.where(np.arange(45) < 9, labels, -1)
    parameters = QUICK | {"method": "classifier", "settings": {"baseline": False}}
    assert len(set(TripleGAN(backbone=backbone, **QUICK).suggest(images, count=6))) == 6
    assert sum(extraction_counts) == 45
    TripleGAN(backbone=backbone, out=tmp_path / "first", **parameters).fit(images, partial_labels)
    second = TripleGAN(start_from=tmp_path / "first", out=tmp_path / "second", **parameters).fit(
        images, labels
    )
    expected = read_model_bytes(tmp_path / "second")
    (tmp_path / "second" / "summary.json").unlink()
    second.resume(images, labels)
    assert (sum(extraction_counts), read_model_bytes(tmp_path / "second")) == (45, expected)


def test_cache_evicts_the_least_recently_used_entries(monkeypatch, tmp_path):
    monkeypatch.setenv("TRIPLEGAN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 100_000)
    store, keys = cache.FeatureCache(), [bytes([index]) for index in range(40)]
    for key in keys:
        store.write({key: key * 10_000})
        store.read(keys[:1])
    entries = store.read(keys)
    assert (entries[keys[0]], entries[keys[-1]], keys[1] in entries) == (
        keys[0] * 10_000,
        keys[-1] * 10_000,
        False,
    )
    assert store.path.stat().st_size < 150_000


def test_damaged_cache_changes_no_result(backbone, monkeypatch, tmp_path):
    images, labels = make_shapes(12)
    expected = TripleGAN(backbone=backbone, **QUICK).fit(images, labels).predict_proba(images)
    monkeypatch.setenv("TRIPLEGAN_CACHE", str(tmp_path))
    (tmp_path / "features.sqlite").write_text("damaged" * 100)
    with pytest.warns(UserWarning, match="feature cache"):
        model = TripleGAN(backbone=backbone, **QUICK).fit(images, labels)
    assert np.array_equal(model.predict_proba(images), expected)


def test_report_estimates_the_error_and_finds_a_wrong_label_without_a_test_split(backbone, tmp_path):
    images, labels = make_gratings(80)
    labels[7], labels[30:] = 0, -1
    TripleGAN(backbone=backbone, size=8, out=tmp_path, **QUICK).fit(images, labels)
    summary = read_summary(tmp_path)
    estimate, issue = summary["cross_validation"], summary["label_issues"][0]
    assert (summary["error"], estimate["count"], estimate["error"]) == (None, 30, pytest.approx(1 / 30))
    assert estimate["interval"] == pytest.approx([0.0059, 0.1667], abs=1e-3)
    assert (issue["path"], issue["label"], issue["suggested_label"]) == ("7", "0", "1")
    assert summary["unlabeled_predictions"] == {"0": 25, "1": 25}
    assert "Cross-validated error: 3.3% on 30 labels" in (tmp_path / "report.html").read_text()


def test_student_learns_the_pool_from_the_frozen_classifier(backbone, tmp_path):
    images, labels = make_gratings(60)
    settings = {"backbone.image_count": 40, "shape.height": 56, "shape.width": 56}
    model = TripleGAN(
        backbone=backbone, out=tmp_path, settings=settings, steps=12, method="classifier", verbose=False
    )
    model.fit(images, np.where(np.arange(60) < 8, labels, -1))
    config = read_json(tmp_path, "config.json")
    assert (config["method"]["regularizer"]["name"], config["backbone"]["image_count"]) == (
        "distillation",
        40,
    )
    last_record = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert 0 < last_record["classifier/unlabeled"] < 0.5
    assert [warning["kind"] for warning in read_summary(tmp_path)["warnings"]] == ["few-labels"]


def test_test_images_never_affect_the_model(cli, backbone, data_directory, tmp_path):
    data = shutil.copytree(data_directory, tmp_path / "data")
    cli("train", data, "--backbone", backbone, "--steps", 2, "--out", tmp_path / "first")
    for path in data.glob("test/*/*.png"):
        Image.new("L", (40, 30), 99).save(path)
    cli("train", data, "--backbone", backbone, "--steps", 2, "--out", tmp_path / "second")
    assert read_model_bytes(tmp_path / "first") == read_model_bytes(tmp_path / "second")
    assert read_summary(tmp_path / "second")["linear_probe"]["error"] == pytest.approx(1 - 1 / len(CLASSES))


def test_onnx_classifier_matches_predict(backbone, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    images, labels = make_shapes(30, (40, 60), 3)
    settings = {"backbone.network.extractor.int8": False}
    model = TripleGAN(backbone=backbone, method="classifier", size=16, settings=settings, **QUICK)
    (path,) = model.fit(images, labels).export(tmp_path)
    (probabilities,) = onnxruntime.InferenceSession(path).run(None, {"images": images[:5]})
    np.testing.assert_allclose(probabilities, model.predict_proba(images[:5]), atol=0.02)
