"""Files stored by a release open in every later one. See `stored/README.md`; never change a stored file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from triplegan import TripleGAN

STORED = Path(__file__).parent / "stored"
# The error that is allowed in a group of resumed tensors, relative to the group's change since the stop.
RESUME_TOLERANCE = 0.05


class CustomGenerator(nn.Module):
    latent = 4

    def __init__(self):
        super().__init__()
        self.embedding, self.output = nn.Embedding(3, self.latent), nn.Linear(self.latent, 8 * 8)

    def forward(self, z, y):
        return self.output(z + self.embedding(y)).tanh().view(-1, 1, 8, 8)


def build_custom_modules():
    return {"classifier": nn.Sequential(nn.Flatten(), nn.Linear(8 * 8, 3)), "generator": CustomGenerator()}


def parametrize_directories(argument_name, pattern):
    directories = sorted(STORED.glob(pattern))
    assert directories, f"No directory in {STORED} matches {pattern}."
    return pytest.mark.parametrize(
        argument_name, directories, ids=lambda directory: directory.relative_to(STORED).as_posix()
    )


def assert_outputs_match(model, expected, probability_tolerance=1e-4, pixel_tolerance=1):
    np.testing.assert_allclose(
        model.predict_proba(expected["images"]), expected["probabilities"], atol=probability_tolerance
    )
    for key in expected.keys() & {"samples", "bad_samples"}:
        samples = model.sample(6, random_state=0, bad=key == "bad_samples")
        np.testing.assert_allclose(samples, expected[key].astype(int), atol=pixel_tolerance, err_msg=key)


def load_last_checkpoint(run_directory):
    return load_file(max(run_directory.glob("checkpoints/step-*.safetensors")))


def compute_resume_errors(resumed, expected, stopped):
    """‖resumed − expected‖ / ‖expected − stopped‖ for each group of tensors, such as `generator/average`."""
    groups = {}
    for name, tensor in expected.items():
        if tensor.dtype.kind == "f":
            differences = np.stack([resumed[name] - tensor, stopped[name] - tensor]).reshape(2, -1)
            # Batch-norm statistics form their own group, because they change far more than the weights.
            group = "/".join(name.split("/")[:2]) + (" statistics" if ".running_" in name else "")
            groups.setdefault(group, []).append(differences)
    norms = {group: np.linalg.norm(np.hstack(differences), axis=1) for group, differences in groups.items()}
    return {group: float(error / change) for group, (error, change) in norms.items()}


@parametrize_directories("format_directory", "format-*")
def test_stored_default_model_reproduces_its_outputs(format_directory):
    expected = {"images": np.load(format_directory / "data.npz")["x"]}
    expected |= np.load(format_directory / "expected.npz")
    assert_outputs_match(TripleGAN.load(format_directory / "model.safetensors"), expected)


@parametrize_directories("model_directory", "format-*/models/*")
def test_stored_network_family_reproduces_its_outputs(model_directory):
    modules = build_custom_modules() if model_directory.name == "custom" else {}
    model = TripleGAN.load(model_directory / "model.safetensors", **modules)
    assert_outputs_match(model, np.load(model_directory / "expected.npz"))


@parametrize_directories("format_directory", "format-*")
def test_stored_run_on_arrays_resumes(format_directory, tmp_path):
    run = shutil.copytree(format_directory / "stopped", tmp_path / "run")
    data, stored_metrics = np.load(format_directory / "data.npz"), (run / "metrics.jsonl").read_text()
    TripleGAN(out=run, verbose=False).resume(data["x"], data["y"])
    metrics = (run / "metrics.jsonl").read_text()
    assert [json.loads(line)["step"] for line in metrics.splitlines()] == list(range(1, 11))
    # A restart from step 0 would overwrite the records that precede the checkpoint.
    assert metrics.startswith(stored_metrics)


@parametrize_directories("stored_run", "format-*/stopped-runs/*")
def test_stored_run_resumes_to_the_expected_weights(stored_run, cli, tmp_path, monkeypatch):
    if "convolution-discriminator" in stored_run.name and not torch.backends.mkl.is_available():
        pytest.skip("The expected weights depend on the dropout masks of MKL's random number generator.")
    # The paths in config.json are relative to the format directory.
    monkeypatch.chdir(stored_run.parents[1])
    run = shutil.copytree(stored_run, tmp_path / "run", ignore=shutil.ignore_patterns("expected.*"))
    cli("resume", run)
    assert (run / "metrics.jsonl").read_text().startswith((stored_run / "metrics.jsonl").read_text())

    resumed, stopped = load_last_checkpoint(run), load_last_checkpoint(stored_run)
    expected = load_file(stored_run / "expected.safetensors")
    assert resumed.keys() >= stopped.keys()
    counters = [name for name, tensor in expected.items() if tensor.dtype.kind == "i"]
    assert {name: resumed[name] for name in counters} == {name: expected[name] for name in counters}
    errors = compute_resume_errors(resumed, expected, stopped)
    assert all(error < RESUME_TOLERANCE for error in errors.values()), errors
    assert_outputs_match(
        TripleGAN.load(run),
        np.load(stored_run / "expected.npz"),
        probability_tolerance=5e-3,
        pixel_tolerance=3,
    )


@pytest.mark.parametrize(
    ("reader_module", "base_class"),
    [
        ("triplegan.inference.model", "triplegan.nets.base:NetworkConfig"),
        ("triplegan.training.run_directory", "triplegan.utils.settings:RegisteredConfig"),
    ],
)
def test_file_reader_registers_every_class_that_its_files_can_name(reader_module, base_class):
    # A subprocess is required: other tests have already imported every module into this process.
    script = """
import importlib, pkgutil, sys
import triplegan

importlib.import_module(sys.argv[1])
base_class = pkgutil.resolve_name(sys.argv[2])

def find_subclasses(base):
    return {subclass for child in base.__subclasses__() for subclass in {child} | find_subclasses(child)}

known = find_subclasses(base_class)
for module in pkgutil.walk_packages(triplegan.__path__, "triplegan."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(find_subclasses(base_class) - known)
"""
    command = [sys.executable, "-c", script, reader_module, base_class]
    assert subprocess.check_output(command, text=True).strip() == "set()"
