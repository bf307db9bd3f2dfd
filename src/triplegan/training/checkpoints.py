"""Saving and restoring the trainer's state."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from triplegan.training.run_directory import RunDirectory
from triplegan.training.trainer import Trainer
from triplegan.utils import tensor_files
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list
from triplegan.utils.logging import warn

MAX_CHECKPOINT_COUNT = 2


def save_checkpoint(run: RunDirectory, header: Mapping[str, float], state: Mapping[str, Tensor]) -> None:
    path = run.checkpoint_directory / f"step-{int(state['steps']):07d}.safetensors"
    tensor_files.write_tensors(path, "checkpoint", header, state)
    paths = _list_newest_first(run)
    index = paths.index(path)  # any with a higher step number failed to load
    for stale_path in paths[:index] + paths[index + MAX_CHECKPOINT_COUNT :]:
        stale_path.unlink()


def restore_checkpoint(run: RunDirectory, trainer: Trainer) -> Mapping[str, float] | None:
    """Load the newest undamaged checkpoint into `trainer`, and return its header."""
    paths = _list_newest_first(run)
    for path in paths:
        try:
            header, state = tensor_files.read_tensors(path, "checkpoint")
        except UserError:
            warn(f"{path} is damaged. Resuming from {'step 0' if path == paths[-1] else 'an earlier one'}.")
            continue
        # Optimizer state and persistent buffers are created lazily. Repeating a step that the run has
        # already taken reveals which of them the checkpoint must hold.
        earlier = [
            record["progress"] for record in run.read_metrics() if record["step"] < state.get("steps", 0)
        ]
        trainer.run_step(trainer.data, max(earlier, default=0))
        if missing := [
            name for name in trainer.state_dict() if name not in state and not name.startswith("rank")
        ]:
            raise UserError(
                f"{path} lacks the tensors {format_truncated_list(missing, 3)}. "
                "Restore config.json if you edited it, or delete this checkpoint to use an earlier one."
            )
        trainer.load_state_dict(state)
        return header
    return None


def _list_newest_first(run: RunDirectory) -> list[Path]:
    paths = run.checkpoint_directory.glob("step-*.safetensors")
    return sorted(paths, key=lambda path: (len(path.name), path.name), reverse=True)
