"""Schedules are functions of progress in [0, 1], so `--time` and `--steps` can rescale any recipe."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from triplegan.utils.settings import RegisteredConfig, setting

Progress = Annotated[float, Field(ge=0, le=1)]


class ScheduleFunction(RegisteredConfig):
    def __call__(self, progress: float) -> float:
        raise NotImplementedError


Schedule = Annotated[float | ScheduleFunction, Field(union_mode="left_to_right")]


def evaluate_schedule(schedule: Schedule, progress: float) -> float:
    return schedule(progress) if isinstance(schedule, ScheduleFunction) else schedule


class Linear(ScheduleFunction):
    """Piecewise linear, and constant before the first point and after the last."""

    name: str = "linear"
    points: tuple[tuple[Progress, float], ...] = setting("(progress, value) pairs.", min_length=1)

    def __call__(self, progress: float) -> float:
        positions, values = zip(*self.points, strict=True)
        return float(np.interp(progress, positions, values))


class StepSchedule(ScheduleFunction):
    name: str = "switch"
    at: Progress = setting("Progress at which the value changes.")
    before: Schedule = setting("Value before `at`.", 0.0)
    after: Schedule = setting("Value from `at` on.")

    def __call__(self, progress: float) -> float:
        return evaluate_schedule(self.before if progress < self.at else self.after, progress)


class Ramp(ScheduleFunction):
    """Gaussian ramp-up (Laine and Aila): exp(−5(1 − u)²) of the way from `initial` to `value`."""

    name: str = "ramp"
    value: float = setting("Final value.")
    start: Progress = setting("Progress at which the ramp-up starts (u = 0).", 0.0)
    end: Progress = setting("Progress at which the ramp-up ends (u = 1).")
    initial: float = setting("Value before `start`.", 0.0)

    def __call__(self, progress: float) -> float:
        if progress < self.start:
            return self.initial
        remaining = max(0.0, self.end - progress) / max(self.end - self.start, 1e-12)
        return self.initial + (self.value - self.initial) * math.exp(-5 * remaining**2)


class Exponential(ScheduleFunction):
    """`value` until `start`, then exponential decay to `value * factor`."""

    name: str = "exponential"
    value: float = setting("Initial value.")
    start: float = setting("Progress at which the decay starts.", ge=0, lt=1)
    factor: float = setting("Ratio of the final value to the initial value.", gt=0)

    def __call__(self, progress: float) -> float:
        return self.value * self.factor ** (max(0.0, progress - self.start) / (1 - self.start))


class Cosine(ScheduleFunction):
    """`value * (1 + cos(π * u * reach)) / 2`, where u goes from 0 at `start` to 1 at the end."""

    name: str = "cosine"
    value: float = setting("Initial value.")
    reach: float = setting("Fraction of the cosine's half period that is used.", 1.0)
    start: float = setting("Progress at which the annealing starts.", 0.0, ge=0, lt=1)

    def __call__(self, progress: float) -> float:
        u = max(0.0, progress - self.start) / (1 - self.start)
        return self.value * (1 + math.cos(math.pi * u * self.reach)) / 2
