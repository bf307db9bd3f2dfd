"""Tests that need a CUDA device, and are skipped without one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from run_files import read_metrics
from synthetic import make_shapes
from tiny_backbones import TINY_BACKBONES, save_backbone
from trainers import build_preset_trainer, build_trainer, parametrize_games

from triplegan import TripleGAN
from triplegan.recipes.automatic import METHODS
from triplegan.recipes.presets import PRESETS
from triplegan.training.cuda_graphs import CudaGraphTrainer
from triplegan.training.trainer import Trainer

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


def assert_replay_matches(eager, graphed, progress_values):
    for progress in np.add.outer(progress_values, [0, 0.002, 0.004]).flat:  # warm-up, capture and replay
        eager.load_state_dict(graphed.state_dict())  # otherwise rounding errors accumulate
        expected, replayed = eager.step(progress), graphed.step(progress)
        torch.testing.assert_close(replayed, expected, rtol=0.02, atol=0.02)
    assert graphed.captured_phases


@parametrize_games
def test_cuda_graphs_match_eager_mode_for_every_method(method, regularizer):
    trainers = [
        build_trainer(method, regularizer, CUDA, trainer_class)
        for trainer_class in (Trainer, CudaGraphTrainer)
    ]
    assert_replay_matches(*trainers, progress_values=[0.01, 0.3, 0.6, 0.95])


@pytest.mark.parametrize("name", PRESETS)
def test_cuda_graphs_match_eager_mode_for_every_preset(name):
    eager, graphed = (
        build_preset_trainer(PRESETS[name](), CUDA, trainer_class)
        for trainer_class in (Trainer, CudaGraphTrainer)
    )
    graphed.initialize()
    assert_replay_matches(eager, graphed, progress_values=[0.95])


@pytest.mark.parametrize("settings", [{}, {"compute.graphs": True, "compute.precision": "bf16"}])
def test_default_method_learns_and_its_model_runs_on_a_cpu(tmp_path, settings):
    images, labels = make_shapes(300)
    model = TripleGAN(steps=200, settings=settings, out=tmp_path / "run", verbose=False)
    model.fit(images, np.where(np.arange(300) < 12, labels, -1))
    assert model.model_.device == CUDA
    test_images, test_labels = make_shapes(150, seed=1)
    assert model.score(test_images, test_labels) > 0.95

    cpu_model = TripleGAN.load(tmp_path / "run", device="cpu")
    np.testing.assert_allclose(
        cpu_model.predict_proba(test_images), model.predict_proba(test_images), atol=0.01
    )
    cpu_samples, gpu_samples = (
        estimator.sample(9, random_state=0).astype(int) for estimator in (cpu_model, model)
    )
    np.testing.assert_allclose(cpu_samples, gpu_samples, atol=2)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_writes_its_report(cli, data_directory, tmp_path, method):
    cli("train", data_directory, "--out", tmp_path / "run", "--steps", 30, "--method", method)
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("resolution", [64, 256])
def test_large_images_train(resolution):
    images, labels = make_shapes(6, 256, 3)
    model = TripleGAN(
        steps=20, settings={"shape.height": resolution, "shape.width": resolution}, verbose=False
    )
    assert model.fit(images, labels).predict_proba(images).shape == (6, 3)
    assert model.sample(2).shape == (2, 256, 256, 3)


@pytest.mark.parametrize("family", TINY_BACKBONES)
def test_backbone_learns(tmp_path, family):
    backbone = save_backbone(tmp_path / "backbone", family)
    model = TripleGAN(steps=100, backbone=backbone, out=tmp_path / "run", verbose=False)
    model.fit(*make_shapes(30))
    records = read_metrics(tmp_path / "run")
    assert records[-1]["classifier/supervised"] < np.log(3)  # the loss of the zero-initialized head


def test_gpu_run_resumes_on_a_cpu(cli, data_directory, tmp_path):
    run = tmp_path / "run"
    cli("train", data_directory, "--out", run, "--steps", 4, "--set", "compute.graphs=true")
    for name in ("summary.json", "model.safetensors"):
        (run / name).unlink()
    command = [sys.executable, "-m", "triplegan", "resume", run]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    assert (run / "model.safetensors").exists()
