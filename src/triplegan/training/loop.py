"""The loop around the trainer's step: metrics, evaluation, checkpoints and signals."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType

import torch

from triplegan.game import Losses
from triplegan.recipes.config import Config
from triplegan.training.budget import Budget
from triplegan.training.checkpoints import restore_checkpoint, save_checkpoint
from triplegan.training.run_directory import Record, RunDirectory
from triplegan.training.trainer import Trainer
from triplegan.utils.errors import Interrupted, TrainingError, import_extra
from triplegan.utils.formatting import format_duration
from triplegan.utils.logging import log_info, track_progress

DEFAULT_RECORD_COUNT = 200
CHECKPOINT_INTERVAL_SECONDS = 30
MAX_EVALUATION_FRACTION = 0.04  # of the time spent in steps, under --time


@dataclass
class TrainingLoop:
    trainer: Trainer
    config: Config
    budget: Budget
    run: RunDirectory | None = None  # if None, nothing is written
    evaluate: Callable[[], Record] = dict  # for the curves only: its result never affects training
    before_step: Callable[[float], None] | None = None  # receives the progress

    progress: float = 0.0
    step_seconds: float = 0.0
    evaluation_seconds: float = 0.0

    def restore(self) -> None:
        if self.run and (header := restore_checkpoint(self.run, self.trainer)):
            self.progress, self.step_seconds = header["progress"], header["seconds"]
            self.budget.previous_seconds = header["spent"]
            log_info(f"Resuming at step {self.trainer.step_count:,} ({self.progress:.0%}).")

    def train(self) -> None:
        trainer, config = self.trainer, self.config
        checkpoint_time, is_evaluation_due, status = time.monotonic(), False, ""
        self.budget.start_schedule(self.progress)
        with catch_signals() as signals, track_progress() as show_progress, self._open_metrics() as log:
            while self.progress < 1:
                if self.before_step:
                    self.before_step(self.progress)
                previous, start_time = self.progress, time.monotonic()
                losses = trainer.step(previous)
                is_overdue = (
                    not config.checkpoint_every and start_time - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS
                )
                self.progress, stop_signal, must_save = trainer.ranks.all_reduce_max(
                    self.budget.get_progress(trainer.step_count), max(signals, default=0), is_overdue
                )
                is_evaluation_due |= self._has_crossed(previous, config.evaluations)
                is_logged = self._is_due(config.log_every, self._has_crossed(previous, DEFAULT_RECORD_COUNT))
                values = self._read_losses(losses) if is_logged else {}  # synchronizes with the device
                self.step_seconds += time.monotonic() - start_time

                if is_logged:
                    scores = self._evaluate_within_budget() if is_evaluation_due else {}
                    is_evaluation_due = False
                    position = {
                        "step": trainer.step_count,
                        "seconds": self.step_seconds,
                        "progress": self.progress,
                    }
                    log(position | values | scores)
                    status = (
                        "".join(f", {key.replace('_', ' ')} {scores[key]:.1%}" for key in scores) or status
                    )
                    remaining = format_duration(self.budget.estimate_remaining_seconds(self.progress))
                    show_progress(self.progress, f"step {trainer.step_count:,}, {remaining} left{status}")
                if stop_signal or must_save or self._is_due(config.checkpoint_every, False):
                    self._save_checkpoint()
                    checkpoint_time = time.monotonic()
                if stop_signal:
                    remedy = (
                        f" and saved. Continue with: triplegan resume {self.run.path}" if self.run else "."
                    )
                    raise Interrupted(f"Stopped at step {trainer.step_count:,}{remedy}", int(stop_signal))

    def _is_due(self, interval: int | None, default: bool) -> bool:
        """True at the last step and every `interval` steps; without an interval, `default` decides."""
        return self.progress >= 1 or (self.trainer.step_count % interval == 0 if interval else default)

    def _has_crossed(self, previous_progress: float, interval_count: int) -> bool:
        return int(self.progress * interval_count) > int(previous_progress * interval_count)

    def _evaluate_within_budget(self) -> Record:
        if self.budget.seconds and self.evaluation_seconds > MAX_EVALUATION_FRACTION * self.step_seconds:
            return {}
        start_time, scores = time.monotonic(), self.evaluate()
        self.evaluation_seconds += time.monotonic() - start_time
        return scores

    def _read_losses(self, losses: Losses) -> Record:
        values = torch.stack([loss.float() for loss in losses.values()]).tolist() if losses else []
        record = dict(zip(losses, values, strict=True))
        self._require_finite([name for name, value in record.items() if not math.isfinite(value)])
        return record

    def _save_checkpoint(self) -> None:
        state = self.trainer.state_dict()
        self._require_finite([name for name, tensor in state.items() if not tensor.isfinite().all()])
        if self.run and self.trainer.ranks.is_main_process:
            header = {
                "progress": self.progress,
                "seconds": self.step_seconds,
                "spent": self.budget.elapsed_seconds,
            }
            save_checkpoint(self.run, header, state)

    def _require_finite(self, non_finite_names: list[str]) -> None:
        for name in non_finite_names:
            player = next(
                (player for player in self.trainer.players if name.startswith(player)), "classifier"
            )
            raise TrainingError(
                f"Training diverged by step {self.trainer.step_count:,}: {name} is not finite, and was not "
                f"saved. Use a lower learning rate, such as --set method.{player}.optimizer.rate=1e-4."
            )

    @contextmanager
    def _open_metrics(self) -> Iterator[Callable[[Record], None]]:
        run, writer = self.run if self.trainer.ranks.is_main_process else None, None

        def log(record: Record) -> None:
            if run:
                run.append_metrics(record)
            if writer:
                for name, value in record.items():
                    writer.add_scalar(name, value, record["step"])

        with ExitStack() as stack:
            if run:
                run.truncate_metrics(self.trainer.step_count)
            if run and self.config.tensorboard:
                board = import_tensorboard().SummaryWriter(
                    run.path / "tensorboard", purge_step=self.trainer.step_count + 1
                )
                writer = stack.enter_context(board)
            yield log


def import_tensorboard() -> ModuleType:
    return import_extra("torch.utils.tensorboard", "tensorboard", "The setting tensorboard")


@contextmanager
def catch_signals() -> Iterator[list[int]]:
    """Defer SIGINT and SIGTERM until the step is saved. A second SIGINT interrupts immediately."""
    signals: list[int] = []

    def record_signal(number: int, frame: object) -> None:
        # Under torchrun every rank receives the signal twice: from the terminal and from the launcher.
        if number == signal.SIGINT and signals and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        signals.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    previous_handlers = {number: signal.signal(number, record_signal) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
