"""The options of a run, before automatic settings are resolved."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from triplegan.game import Method
from triplegan.recipes.automatic import METHODS, REGULARIZED_METHODS
from triplegan.recipes.invariances import FLIPS
from triplegan.recipes.presets import PRESETS
from triplegan.regularizers import Regularizer
from triplegan.utils.errors import UserError

DEFAULT_TIME = "10m"
SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class TrainOptions:
    """The options of `triplegan train`, validated as far as is possible without the data."""

    time: str | float | None = None
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    method: str | Method | None = None
    regularizer: str | Regularizer | None = None
    preset: str | None = None
    backbone: str = "auto"
    flips: str = "auto"
    start_from: Path | None = None
    config: Path | None = None
    settings: Sequence[str] | Mapping[str, Any] = ()
    modules: Mapping[str, nn.Module] = field(default_factory=dict)  # custom networks, by player name

    def __post_init__(self) -> None:
        if self.time is not None and self.steps is not None:
            raise UserError("Pass --time or --steps, not both.")
        if self.steps is not None and self.steps < 1:
            raise UserError(f"--steps must be at least 1, not {self.steps}.")
        if self.seed < 0:
            raise UserError(f"--seed must be at least 0, not {self.seed}.")
        if self.time is not None:
            parse_duration(self.time)
        require_choice("--method", self.method, METHODS)
        require_choice("--regularizer", self.regularizer, Regularizer.registry)
        require_choice("--preset", self.preset, PRESETS)
        require_choice("--flips", self.flips, FLIPS)
        has_backbone = self.backbone not in ("auto", "none")
        if self.preset and (self.method or self.regularizer or has_backbone or self.flips != "auto"):
            raise UserError(
                "--preset is a whole recipe. Remove --method, --regularizer, --backbone and --flips, "
                "and override settings with --set."
            )
        if isinstance(self.method, Method) and (self.regularizer or has_backbone or self.flips != "auto"):
            raise UserError(
                "A Method object sets its own regularizer, networks and augmentation. Remove the parameters "
                "regularizer, backbone and flips, and set the corresponding fields of the object."
            )
        if has_backbone and "classifier" in self.modules:
            raise UserError("The parameters backbone and classifier both set the classifier. Pass only one.")
        if self.regularizer and isinstance(self.method, str) and self.method not in REGULARIZED_METHODS:
            raise UserError(
                f"--method {self.method} has its own losses. Remove --regularizer, "
                f"which applies to {', '.join(REGULARIZED_METHODS)}."
            )
        if has_backbone and (self.start_from or self.method == "cgan"):
            raise UserError("--backbone sets the classifier, so it conflicts with --from and --method cgan.")

    def get_budget(self) -> tuple[float | None, int | None]:
        """Seconds or steps; the other is None."""
        if self.time is not None:
            return parse_duration(self.time), None
        if self.steps is None and self.preset is None:
            return parse_duration(DEFAULT_TIME), None
        return None, self.steps or PRESETS[str(self.preset)]().steps


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    if isinstance(value, str) and value not in choices:
        raise UserError(f"{option} {value} is unknown. Choose from: {', '.join(choices)}.")


def parse_duration(duration: str | float) -> float:
    """Seconds, from a number or from text such as 90s, 5m or 1h30m."""
    seconds = duration
    if isinstance(seconds, str):
        text, term = seconds.lower().replace(" ", ""), r"(\d+(?:\.\d+)?)(h|m|s)(?:in|ec)?"
        terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
        seconds = sum(float(number) * SECONDS_PER_UNIT[unit] for number, unit in terms)
    if not 0 < seconds < math.inf:
        raise UserError(f"--time {duration} is not a duration. Pass a number and a unit: 90s, 5m or 2h.")
    return float(seconds)
