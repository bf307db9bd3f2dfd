"""Recovery from signals, full disks and corrupt files."""

import resource
import shutil
import signal

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from processes import start_command, wait_for_step, wait_until
from run_files import read_metrics, read_model_bytes

from triplegan import TripleGAN, UserError
from triplegan.training.trainer import Trainer
from triplegan.utils import tensor_files

OPTIONS = ["--steps", 40, "--set", "checkpoint_every=3"]


def read_result(run):
    return read_model_bytes(run), [record["step"] for record in read_metrics(run)]


@pytest.fixture(scope="module")
def reference_result(cli, data_directory, tmp_path_factory):
    """The model file and the logged step numbers of an uninterrupted run."""
    run = tmp_path_factory.mktemp("reference") / "run"
    cli("train", data_directory, "--out", run, *OPTIONS)
    assert [file.name for file in sorted(run.glob("checkpoints/*"))] == [
        "step-0000039.safetensors",
        "step-0000040.safetensors",
    ]
    return read_result(run)


@pytest.fixture
def inject_at_step(monkeypatch):
    """`inject_at_step(step_count, action)` calls `action(trainer)` once, after `step_count` steps."""

    def inject(step_count, action):
        step = Trainer.step

        def patched_step(self, progress):
            if self.step_count == step_count:
                monkeypatch.setattr(Trainer, "step", step)
                action(self)
            return step(self, progress)

        monkeypatch.setattr(Trainer, "step", patched_step)

    return inject


@pytest.fixture
def stopped_run(cli, data_directory, tmp_path, inject_at_step):
    """A run on `tmp_path/data` that was stopped by Ctrl-C after step 20."""
    inject_at_step(19, lambda trainer: signal.raise_signal(signal.SIGINT))
    result = cli(
        "train",
        shutil.copytree(data_directory, tmp_path / "data"),
        "--out",
        tmp_path / "run",
        *OPTIONS,
        check=False,
    )
    assert result.status == 130
    assert f"step 20 and saved. Continue with: triplegan resume {tmp_path / 'run'}" in result.stderr
    return tmp_path / "run"


def test_resume_is_exact_after_sigkill_before_during_and_between_saves(
    cli, data_directory, tmp_path, reference_result
):
    run = tmp_path / "run"
    with start_command("train", data_directory, "--out", run, *OPTIONS) as process:
        wait_until(process, (run / "config.json").exists)
        process.kill()
    with start_command("resume", run) as process:
        wait_for_step(process, run, 7)
        wait_until(process, lambda: any(run.glob("checkpoints/.*.partial")))
        process.kill()
    with start_command("resume", run) as process:
        wait_for_step(process, run, 26)
        process.kill()
    cli("resume", run)
    assert read_result(run) == reference_result


def test_sigterm_saves_a_checkpoint_and_a_second_writer_is_refused(
    cli, data_directory, tmp_path, reference_result
):
    run = tmp_path / "run"
    with start_command("train", data_directory, "--out", run, "--steps", 40) as process:
        wait_for_step(process, run, 5)
        process.send_signal(signal.SIGSTOP)
        second_result = cli("resume", run, check=False)
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert "triplegan resume" in process.communicate()[1]
    assert (process.returncode, second_result.status, "Another process" in second_result.stderr) == (
        143,
        2,
        True,
    )
    assert "Resuming at step" in cli("resume", run).stderr
    assert read_result(run) == reference_result


def test_moved_run_resumes_and_finished_run_is_unchanged(cli, stopped_run, tmp_path, reference_result):
    moved = stopped_run.rename(tmp_path / "moved")
    result = cli("predict", moved, tmp_path / "data", check=False)
    assert (result.status, "triplegan resume" in result.stderr) == (2, True)
    assert "Resuming at step 20" in cli("resume", moved).stderr
    assert "finished already" in cli("resume", moved).stderr
    assert read_result(moved) == reference_result


@pytest.mark.parametrize("corrupt", [lambda data: data[:1000], lambda data: data[:-900] + b"\xff" * 900])
def test_corrupt_checkpoint_falls_back_to_the_previous_one(cli, stopped_run, reference_result, corrupt):
    newest_checkpoint = stopped_run / "checkpoints" / "step-0000020.safetensors"
    newest_checkpoint.write_bytes(corrupt(newest_checkpoint.read_bytes()))
    stderr = cli("resume", stopped_run).stderr
    assert "step-0000020.safetensors is damaged" in stderr
    assert "Resuming at step 18" in stderr
    assert read_result(stopped_run) == reference_result


def test_full_disk_leaves_the_last_checkpoint_intact(cli, stopped_run, reference_result):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = cli("resume", stopped_run, check=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, "Free some space" in result.stderr) == (1, True)
    assert "Resuming at step 20" in cli("resume", stopped_run).stderr
    assert read_result(stopped_run) == reference_result


def test_resume_refuses_changed_data(cli, stopped_run, tmp_path):
    Image.new("L", (12, 12)).save(min(tmp_path.glob("data/unlabeled/*")))
    result = cli("resume", stopped_run, check=False)
    assert (result.status, "have changed" in result.stderr) == (2, True)


def test_non_finite_state_is_never_saved(cli, data_directory, tmp_path, inject_at_step):
    inject_at_step(7, lambda trainer: trainer.players["generator"].parameters[0].fill_(float("nan")))
    run = tmp_path / "run"
    options = [*OPTIONS, "--set", "log_every=100", "--set", "evaluations=0"]
    result = cli("train", data_directory, "--out", run, *options, check=False)
    assert (result.status, "diverged" in result.stderr) == (1, True)
    assert not (run / "model.safetensors").exists()
    assert max(run.glob("checkpoints/*")).name == "step-0000006.safetensors"


def test_out_of_memory_error_names_the_options_to_lower(cli, data_directory, tmp_path, inject_at_step):
    inject_at_step(1, lambda trainer: torch.empty(2**58))
    result = cli("train", data_directory, "--out", tmp_path / "run", *OPTIONS, check=False)
    assert (result.status, "Lower --size" in result.stderr) == (1, True)


def rewrite_header(trained_run, path, modify_header):
    header, tensors = tensor_files.read_tensors(trained_run / "model.safetensors", "model")
    modify_header(header)
    tensor_files.write_tensors(path, "model", header, tensors)


@pytest.mark.parametrize(
    ("modify_header", "expected_message"),
    [
        (lambda header: header.update(format_version=2), "upgrade"),
        (lambda header: header["networks"]["classifier"].update(width=100_000), "asks for a network"),
        (lambda header: header["networks"]["classifier"].update(name="os.system"), "unknown name"),
        (lambda header: header["shape"].update(height=10**6), "height"),
        (lambda header: header["classes"].pop(), "classes"),
    ],
)
def test_invalid_model_header_is_refused(trained_run, tmp_path, modify_header, expected_message):
    rewrite_header(trained_run, tmp_path / "model.safetensors", modify_header)
    with pytest.raises(UserError, match=expected_message):
        TripleGAN.load(tmp_path)


def test_foreign_files_are_refused_and_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (tmp_path / "executed", "w")

    torch.save(Payload(), tmp_path / "pickled")
    safetensors.torch.save_file({"weight": torch.zeros(2)}, tmp_path / "other")
    for name in ("pickled", "other"):
        with pytest.raises(UserError, match="not a triplegan model"):
            TripleGAN.load(tmp_path / name)
    assert not (tmp_path / "executed").exists()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    relative_position=st.floats(0, 1, exclude_max=True), byte=st.integers(0, 255), is_truncated=st.booleans()
)
def test_mutated_model_file_is_refused_or_equivalent(
    trained_run, tmp_path_factory, relative_position, byte, is_truncated
):
    content, path = bytearray(read_model_bytes(trained_run)), tmp_path_factory.getbasetemp() / "mutated"
    position = int(len(content) * relative_position**4)  # mostly in the header
    content[position] = byte
    path.write_bytes(content[:position] if is_truncated else content)
    try:
        mutated_model = TripleGAN.load(path)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert np.array_equal(
            mutated_model.sample(3, random_state=0), TripleGAN.load(trained_run).sample(3, random_state=0)
        )
