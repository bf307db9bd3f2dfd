"""`resume` refuses an incomplete checkpoint instead of reinitializing the missing state."""

import shutil

import pytest

from triplegan.utils import tensor_files


@pytest.mark.parametrize(
    "prefix",
    [
        "classifier/net/",
        "classifier/optimizer/",
        "generator/optimizer/",
        "discriminator/optimizer/",
        "classifier/average/",
        "generator/average/",
        "memory/features",
        "memory/recent",
        "position/labeled",
        "position/unlabeled",
    ],
)
def test_checkpoint_with_a_missing_tensor_is_refused(cli, trained_run, tmp_path, prefix):
    run = shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("summary.json"))
    path = max(run.glob("checkpoints/step-*"))
    header, state = tensor_files.read_tensors(path, "checkpoint")
    missing_name = min(name for name in state if name.startswith(prefix))
    del state[missing_name]
    tensor_files.write_tensors(path, "checkpoint", header, state)

    result = cli("resume", run, check=False)
    assert result.status == 2
    assert f"{path} lacks the tensors {missing_name}." in result.stderr
    assert not (run / "summary.json").exists()
