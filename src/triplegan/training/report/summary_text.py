"""The summary sentences of a run, shared by the terminal output and the report page."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triplegan.data import Dataset
from triplegan.data.options import format_train_command
from triplegan.inference.evaluation import format_error_rate, format_exclusions
from triplegan.nets.wrappers import Paired
from triplegan.recipes.config import Config
from triplegan.recipes.invariances import FLIPS
from triplegan.recipes.overrides import get_overrides, is_in_sections
from triplegan.utils.formatting import format_percent

SIGNIFICANCE_LEVEL = 0.05
REFERENCE_NAMES = {
    "linear_probe": "a linear probe on the same features",
    "baseline": "the quick labels-only baseline",
}


def format_summary(summary: Mapping[str, Any], has_classifier: bool) -> list[str]:
    """Return the summary sentences, with the headline first."""
    if not has_classifier:
        return [f"There is no error to report: '{summary['method']}' trains no classifier."]
    if summary["error"] is None and not summary["cross_validation"]:
        return [
            "There is no estimate of the error: every label went into training.",
            *format_exclusions(summary),
            "To get one, label other images, one directory per class, and run "
            "`triplegan evaluate MODEL DIRECTORY`; or train with --test DIRECTORY or a val/ directory.",
        ]
    sentences = [] if summary["error"] is None else [format_error_rate(summary)]
    for key, subject in REFERENCE_NAMES.items():
        sentences += [_format_comparison(summary["error"], summary[key], subject)] if summary[key] else []
    if estimate := summary["cross_validation"]:
        error, low, high = map(format_percent, (estimate["error"], *estimate["interval"]))
        sentences.append(
            f"Cross-validated error: {error} on {estimate['count']:,} labels (95% interval {low} to {high}); "
            f"the linear probe's is {format_percent(estimate['linear_probe_error'])}."
        )
        sentences.append(
            "That estimate is optimistic if the labeled images are typical ones, as suggested images are."
        )
    return [*sentences, *format_exclusions(summary)]


def _format_comparison(error: float, reference: Mapping[str, float], name: str) -> str:
    subject = f"{name}, whose error is {format_percent(reference['error'])}"
    if error >= reference["error"]:
        return f"This run did not beat {subject}."
    if reference["p_value"] >= SIGNIFICANCE_LEVEL:
        return f"This run did not clearly beat {subject}: the difference is not significant."
    return f"This run beat {subject}."


def format_resolutions(config: Config, data: Dataset) -> str:
    """The size of the original images, and the resolution at which each network sees them."""
    sizes = {"images": data.original_size}
    if config.backbone:
        sizes["pretrained classifier"] = config.backbone.network.input_size
    players = [name.replace("_", " ") for name in config.method.get_players()]
    names = ", ".join(["student" if config.backbone and name == "classifier" else name for name in players])
    sizes[names] = config.shape.height, config.shape.width
    return (
        "Resolution: "
        + "; ".join(f"{name} {height} x {width}" for name, (height, width) in sizes.items())
        + "."
    )


def format_comparison_command(config: Config, run: Path, seconds: float) -> str:
    """Return the command that trains a supervised baseline with the same labels and time budget."""
    run_options = config.origin
    time = f"{math.ceil(run_options.time or seconds)}s"
    flips = next((name for name, value in FLIPS.items() if value == config.method.weak.get_flips()), "auto")
    options: dict[str, object] = {"method": "classifier", "regularizer": "none", "flips": flips, "time": time}
    network = config.method.get_players()["classifier"].network
    if run_options.start_from and not isinstance(network, Paired):
        options["start_from" if run_options.data is None else "from"] = run_options.start_from
    options["backbone"] = "none"
    if run_options.device != "auto":
        options["device"] = run_options.device
    sections = ["shape", "compute", "method.weak", "method.strong"]
    sections += [] if isinstance(network, Paired) else ["method.classifier"]  # Paired has DADA-only keys
    settings = {key: value for key, value in get_overrides(config).items() if is_in_sections(key, sections)}
    if run_options.data is None:
        options |= {"settings": settings} if settings else {}
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"TripleGAN({arguments}, random_state={run_options.seed})"
    options["set"] = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    options |= {"seed": run_options.seed, "out": f"{run.resolve()}-labels-alone"}
    return format_train_command(run_options.data, options)
