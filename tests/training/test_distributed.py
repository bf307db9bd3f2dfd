"""Distributed training with two processes."""

import os
import signal
import socket

import pytest
from processes import start_command, wait_for_step
from run_files import read_json, read_model_bytes
from synthetic import make_shapes

from triplegan import TripleGAN
from triplegan.utils import tensor_files

TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--master-addr",
    "127.0.0.1",
    "--master-port",
]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def run_with_torchrun(*arguments):
    with start_command(*arguments, launcher=[*TORCHRUN, find_free_port()]) as process:
        stdout, stderr = process.communicate(timeout=240)
    assert process.returncode == 0, stderr
    return stdout + stderr


def start_ranks(*arguments):
    """Start two ranks without a launcher, which would hide a deadlock by killing the remaining rank."""
    environment = os.environ | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_port(),
    }
    return [start_command(*arguments, env=environment | {"RANK": str(rank)}) for rank in range(2)]


@pytest.fixture(scope="module")
def distributed_run(data_directory, tmp_path_factory):
    run = tmp_path_factory.mktemp("distributed") / "run"
    output = run_with_torchrun("train", data_directory, "--out", run, "--steps", 40)
    assert output.count("Unlabeled:") == 1
    return run


def test_ranks_share_weights_but_not_batches(distributed_run):
    _, state = tensor_files.read_tensors(max(distributed_run.glob("checkpoints/*")), "checkpoint")
    rank_specific_names = [name for name in state if name.startswith("rank1/")]
    assert any(name.endswith("running_mean") for name in rank_specific_names)
    assert not any(name.endswith(("weight", "bias")) for name in rank_specific_names)
    images, labels = make_shapes(90, seed=1)
    model = TripleGAN.load(distributed_run)
    assert model.score(images, model.classes_[labels]) > 0.9


def test_killed_rank_ends_the_run_and_resume_is_exact(data_directory, distributed_run, tmp_path):
    run = tmp_path / "run"
    main_rank, second_rank = start_ranks(
        "train", data_directory, "--out", run, "--steps", 40, "--set", "checkpoint_every=5"
    )
    with main_rank, second_rank:
        wait_for_step(main_rank, run, 17)
        second_rank.kill()
        stderr = main_rank.communicate(timeout=60)[1]
    assert (main_rank.returncode, "Another process of this run" in stderr, "Traceback" in stderr) == (
        1,
        True,
        False,
    )
    assert "Resuming at step" in run_with_torchrun("resume", run)
    assert read_model_bytes(run) == read_model_bytes(distributed_run)


def test_ranks_synchronize_time_progress_and_stop_signal(data_directory, tmp_path):
    run = tmp_path / "run"
    main_rank, second_rank = start_ranks(
        "train", data_directory, "--out", run, "--time", "10m", "--set", "log_every=1"
    )
    with main_rank, second_rank:
        wait_for_step(main_rank, run, 5)
        second_rank.send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in (main_rank, second_rank)] == [143, 143]
    _, state = tensor_files.read_tensors(max(run.glob("checkpoints/*")), "checkpoint")
    # Learning rates depend on progress, so ranks with different progress would have different weights.
    assert not any(name.startswith("rank1/") and name.endswith(("weight", "steps")) for name in state)
    assert read_json(run, "environment.json")[0]["processes"] == 2
