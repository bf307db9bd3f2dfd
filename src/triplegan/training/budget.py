"""Progress: the fraction of the steps or of the wall time that is used."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Budget:
    seconds: float | None
    steps: int | None
    start_time: float = field(default_factory=lambda: time.monotonic())
    previous_seconds: float = 0.0  # used by earlier starts of this run
    reserved_seconds: float = 0.0  # for the work after the last step
    _origin: tuple[float, float] = field(default=(0.0, 0.0), init=False)  # progress and elapsed seconds

    @property
    def elapsed_seconds(self) -> float:
        return self.previous_seconds + time.monotonic() - self.start_time

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the time spent in the context, such as a download's."""
        pause_time = time.monotonic()
        yield
        self.start_time += time.monotonic() - pause_time

    def start_schedule(self, progress: float) -> None:
        """Start stepping at `progress`. Under `--time`, the rest is scaled to the remaining time."""
        self._origin = progress, self.elapsed_seconds

    def get_progress(self, step_count: int) -> float:
        if self.seconds is None:
            return step_count / (self.steps or 1)
        progress, elapsed = self._origin
        available = max(self.seconds - self.reserved_seconds - elapsed, 1e-9)
        return min(1.0, progress + (1 - progress) * (self.elapsed_seconds - elapsed) / available)

    def estimate_remaining_seconds(self, progress: float) -> float:
        if self.seconds is not None:
            return self.seconds - self.elapsed_seconds
        first_progress, elapsed = self._origin
        return (self.elapsed_seconds - elapsed) * (1 - progress) / max(progress - first_progress, 1e-9)
