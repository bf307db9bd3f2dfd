"""Every phase of every preset, with narrow networks and small batches."""

import json
from pathlib import Path

import pytest
import torch
from trainers import assert_same_state, build_preset_trainer

from triplegan.game import Method
from triplegan.nets.base import Generator
from triplegan.nets.layers import ShiftedBatchNorm
from triplegan.recipes.overrides import apply_overrides, read_overrides
from triplegan.recipes.presets import PRESETS
from triplegan.schedules import evaluate_schedule
from triplegan.utils import tensor_files

SHORT_RUN_FILES = sorted(Path(__file__).parents[2].glob("benchmarks/short/*.toml"))


@pytest.mark.parametrize("name", PRESETS)
def test_preset_runs_every_phase_and_resumes_exactly(name, tmp_path):
    preset = PRESETS[name]()
    assert Method.model_validate(json.loads(json.dumps(preset.method.to_dict()))) == preset.method

    uninterrupted, resumed = build_preset_trainer(preset), build_preset_trainer(preset)
    uninterrupted.initialize()
    losses = uninterrupted.step(0.0)
    losses |= uninterrupted.step(0.6)
    tensor_files.write_tensors(tmp_path / "checkpoint", "checkpoint", {}, uninterrupted.state_dict())
    resumed.load_state_dict(tensor_files.read_tensors(tmp_path / "checkpoint", "checkpoint")[1])
    losses |= uninterrupted.step(0.99)
    resumed.step(0.99)

    weighted_losses = {
        f"{phase.player}/{loss}"
        for phase in uninterrupted.phases
        for term in phase.terms
        for loss, weight in term.weights.items()
        if weight and phase.start < phase.stop
    }
    assert weighted_losses <= losses.keys()
    assert all(loss.isfinite() for loss in losses.values())
    assert all(state.update_count for state in uninterrupted.players.values())
    assert_same_state(resumed, uninterrupted)

    images = uninterrupted.data.unlabeled(2)
    for player in uninterrupted.players.keys() & {"classifier", "generator", "bad_generator"}:
        net = uninterrupted.create_snapshot(player)
        if isinstance(net, Generator):
            samples = net(net.sample_noise(2, images.device), torch.arange(2))
            assert samples.shape == images.shape
            assert samples.abs().max() <= 1
        else:
            assert net(images).logits.isfinite().sum() == 2 * 3


@pytest.mark.parametrize("file", SHORT_RUN_FILES, ids=lambda file: file.stem)
def test_short_run_overrides_apply_to_their_preset(file):
    preset, overrides = PRESETS[file.stem](), read_overrides(file, ())
    overrides.pop("compute.threads", None)
    short_preset = apply_overrides(preset, overrides)
    assert short_preset.method != preset.method
    assert all(loss.isfinite() for loss in build_preset_trainer(short_preset).step(0.99).values())


def test_snapshot_recalibrates_batch_norm_without_noise_or_dropout():
    trainer = build_preset_trainer(PRESETS["ugan-mnist"]())
    net, images = trainer.create_snapshot("classifier"), next(trainer.data.iterate_epoch(100))
    inference_features = net(images).features
    for module in net.modules():
        module.training = isinstance(module, ShiftedBatchNorm)
    torch.testing.assert_close(inference_features, net(images).features, rtol=0.02, atol=0.02)


def test_v1_mnist_follows_the_published_schedule():
    preset = PRESETS["v1-mnist"]()
    pretraining_steps, method = 30 * 120, preset.method

    def evaluate_at_epoch(schedule, epoch):
        return evaluate_schedule(schedule, (pretraining_steps + 600 * epoch) / preset.steps)

    assert preset.steps == pretraining_steps + 600_000
    assert [evaluate_at_epoch(method.synthetic, epoch) for epoch in (299, 301)] == [0, 0.1]
    learning_rates = [
        evaluate_at_epoch(method.classifier.optimizer.rate, epoch) for epoch in (-1, 1, 299, 400)
    ]
    assert learning_rates == pytest.approx([3e-4, 1e-3, 1e-3, 1e-3 * 0.995**100])


@pytest.mark.parametrize(("data", "weight"), [("mnist", 0.1), ("svhn", 0.03), ("cifar10", 0.3)])
def test_ugan_synthetic_loss_starts_at_epoch_200(data, weight):
    synthetic = PRESETS[f"ugan-{data}"]().method.synthetic
    assert [evaluate_schedule(synthetic, epoch / 1000) for epoch in (199, 201)] == [0, weight]


def test_no_v2_preset_shares_batches_between_terms():
    names = [name for name in PRESETS if name.startswith("v2-") and "algorithm-1" not in name]
    assert {PRESETS[name]().method.share for name in names} == {"nothing"}
