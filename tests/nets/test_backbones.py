"""Pretrained backbones with `--backbone`."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from run_files import read_json, read_model_bytes, read_summary
from synthetic import make_shapes
from tiny_backbones import TINY_BACKBONES, build_backbone, save_backbone

from triplegan import TripleGAN, UserError
from triplegan.nets.dinov2 import Dinov2

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED_MODELS = Path(__file__).parents[1] / "stored" / "format-1" / "models"


@pytest.mark.parametrize("family", TINY_BACKBONES)
def test_backbone_is_frozen_and_stored_in_the_model(tmp_path, family):
    backbone, (images, labels) = save_backbone(tmp_path / "backbone", family), make_shapes(60)
    model = TripleGAN(steps=2, backbone=backbone, verbose=False).fit(images[:30], labels[:30])
    assert model.score(images[30:], labels[30:]) > 0.6
    model.save(tmp_path / "model.safetensors")
    shutil.rmtree(backbone)
    assert str(tmp_path).encode() not in read_model_bytes(tmp_path)
    for restored in (TripleGAN.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(restored.predict_proba(images), model.predict_proba(images))


@pytest.mark.parametrize(
    ("settings", "min_similarity"),
    [({"int8": False, "merge_fraction": 0}, 0.999999), ({"merge_fraction": 0}, 0.999), ({}, 0.98)],
)
def test_dinov2_features_match_transformers(tmp_path, settings, min_similarity):
    reference = build_backbone(num_hidden_layers=4).eval()
    reference.save_pretrained(tmp_path)
    config = Dinov2.from_checkpoint(str(tmp_path), read_json(tmp_path, "config.json")).replace(**settings)
    extractor = config.build(None)
    extractor.initialize(iter([]))
    images = torch.from_numpy(make_shapes(4, (196, 224), 3)[0]).permute(0, 3, 1, 2) / 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        layers = reference((images - mean) / std, output_hidden_states=True).hidden_states[2:]
        for view, layer in zip(extractor.extract_views(2 * images - 1), layers, strict=True):
            tokens = reference.layernorm(layer)
            expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
            assert torch.cosine_similarity(view, expected).min() > min_similarity


def test_stored_fine_tuned_model_can_be_continued():
    path = STORED_MODELS / "backbone-dinov2"
    parent = TripleGAN.load(path)
    images = np.random.default_rng(0).integers(0, 255, (6, *parent.model_.metadata.image.shape), np.uint8)
    model = TripleGAN(steps=1, method="classifier", start_from=path, verbose=False)
    model.fit(images, np.resize(parent.classes_, 6))
    before, after = (each.model_.classifier.base.embeddings.cls_token for each in (parent, model))
    assert 0 < (after - before).abs().max() < 1e-3


@pytest.mark.parametrize("method", ["classifier", "dada"])
def test_backbone_model_stores_no_path_and_can_be_continued(cli, data_directory, tmp_path, method):
    options = [data_directory, "--steps", 2, "--method", method]
    backbone = save_backbone(tmp_path / "backbone")
    cli("train", *options, "--backbone", backbone, "--out", tmp_path / "first")
    assert str(tmp_path).encode() not in read_model_bytes(tmp_path / "first")
    shutil.rmtree(backbone)
    cli("train", *options, "--from", tmp_path / "first", "--out", tmp_path / "second")
    assert read_summary(tmp_path / "second")["baseline"]["error"] < 1


@pytest.mark.parametrize(
    ("family", "fields"),
    [("dinov2", {"num_channels": 1}), ("resnet", {"num_channels": 1}), ("dinov2", {"dtype": torch.bfloat16})],
)
def test_one_channel_and_bf16_checkpoints_are_usable(tmp_path, family, fields):
    backbone, (images, labels) = save_backbone(tmp_path, family, **fields), make_shapes(12, channels=3)
    model = TripleGAN(steps=2, backbone=backbone, verbose=False).fit(images, labels)
    assert model.predict_proba(images).sum(1) == pytest.approx(1)
    if family == "dinov2":
        scores = model.evaluate(
            *make_shapes(6, channels=3, seed=1), samples=True, count=6, features=str(backbone)
        )
        assert scores["samples"]["distances"][0]["frechet_distance"] > 0


def test_timm_checkpoint_is_refused_by_name(cli, data_directory, trained_run, tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    for arguments in (
        ["train", data_directory, "--out", tmp_path / "run", "--steps", 1, "--backbone", tmp_path],
        ["evaluate", trained_run, data_directory, "--samples", "--count", 6, "--features", tmp_path],
    ):
        result = cli(*arguments, check=False)
        assert (result.status, "model type is timm" in result.stderr) == (2, True), result.stderr


def test_checkpoint_with_missing_backbone_weights_is_refused(tmp_path):
    config = read_json(save_backbone(tmp_path), "config.json")
    config |= {"num_hidden_layers": 4, "out_features": None, "out_indices": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="lacks the tensor"):
        TripleGAN(steps=1, backbone=tmp_path, verbose=False).fit(*make_shapes(12))
