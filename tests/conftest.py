"""Fixtures for synthetic data and for running the command."""

import os
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from types import SimpleNamespace

import pytest
import torch
from synthetic import write_data_directory

from triplegan.cli import main

# Multithreading does not speed up small tensors, and the tests run in several processes.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# The tests download nothing, so `--backbone auto` trains from scratch unless a test supplies a checkpoint.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}


def run_command(*arguments, check=True):
    stdout, stderr = StringIO(), StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    assert not (check and exit_info.value.code), stderr.getvalue()
    return SimpleNamespace(status=exit_info.value.code, stdout=stdout.getvalue(), stderr=stderr.getvalue())


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIPLEGAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def cli():
    """`cli("train", ...)` runs the command in this process, and returns `status`, `stdout` and `stderr`.

    A nonzero exit status fails the test, unless `check=False` is passed.
    """
    return run_command


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """DATA with 12 labeled, 150 unlabeled and 60 test images. Shared: do not modify it."""
    return write_data_directory(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def trained_run(data_directory, tmp_path_factory):
    """The directory of a finished default run on `data_directory`. Shared: do not modify it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    run_command("train", data_directory, "--out", run, "--steps", 120)
    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hide the GPU from tests without the `gpu` marker, which rely on bit-identical runs."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        return (yield)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
