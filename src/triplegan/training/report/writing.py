"""Writing a run's sample grids, report page and summary."""

from collections.abc import Sequence

import numpy as np

from triplegan.data import Dataset
from triplegan.data.subsets import subsample_split
from triplegan.features.teacher import Teacher
from triplegan.inference import figures
from triplegan.inference.model import DIAGNOSTIC_IMAGE_COUNT, Model, get_diagnostic_image_count
from triplegan.recipes.config import Config
from triplegan.training.budget import Budget
from triplegan.training.report.diagnostics import diagnose
from triplegan.training.report.page import render_page
from triplegan.training.report.report_data import compute_report_data
from triplegan.training.report.summary_text import (
    format_comparison_command,
    format_resolutions,
    format_summary,
)
from triplegan.training.run_directory import Record, RunDirectory
from triplegan.utils.files import write_bytes
from triplegan.utils.logging import log_info, warn
from triplegan.utils.tensor_files import FORMAT_VERSION

EVALUATION_IMAGE_COUNT = 1000


def evaluate_during_training(run: RunDirectory, model: Model, data: Dataset | None, step: int) -> Record:
    """Write a sample grid from fixed noise, and return the error rate on a subset of `data`, if given."""
    image_count = get_diagnostic_image_count(model)
    if "generator" in model.nets:
        _write_grid(run, f"step-{step:07d}", figures.generate_grid(model, image_count), model)
    if data is None:
        return {}
    name, split = ("validation", data.val) if len(data.val) else ("test", data.test)
    if not len(split) or "classifier" not in model.nets:
        return {}
    split = subsample_split(split, max(1, EVALUATION_IMAGE_COUNT * image_count // DIAGNOSTIC_IMAGE_COUNT))
    predicted = model.predict_probabilities(split.pixels).argmax(1)
    return {f"{name}_error": float(np.mean(predicted != split.labels))}


def write_report(
    run: RunDirectory,
    config: Config,
    model: Model,
    data: Dataset,
    baseline: Model | None,
    teacher: Teacher | None,
    budget: Budget,
) -> Record:
    """Write the report and the summary, log the result, and return the summary."""
    report, records = compute_report_data(config, model, data, baseline, teacher), run.read_metrics()
    summary = report.summary = {
        "format_version": FORMAT_VERSION,
        "method": config.method.name,
        "preset": config.origin.preset,
        "steps": records[-1]["step"] if records else 0,
        "seconds": budget.elapsed_seconds,
        **report.summary,
        "backbone": config.backbone
        and {
            "name": getattr(config.backbone.network.extractor, "source", "") or None,
            "input_size": config.backbone.network.input_size,
            "image_count": config.backbone.image_count,
        },
        "resolutions": format_resolutions(config, data),
        "data": data.summarize(),
    }
    if summary["baseline"]:
        summary["baseline"]["equal_time"] = format_comparison_command(config, run.path, summary["seconds"])
    summary["verdict"] = format_summary(summary, "classifier" in model.nets)
    summary["warnings"] = diagnose(summary, records)

    if "grid" in report.figures:
        _write_grid(run, "final", report.figures["grid"], model)
    write_bytes(run.report_file, render_page(run.path.resolve().name, report, data.format, records))
    run.write_json(run.summary_file.name, summary)

    for sentence in summary["verdict"]:
        log_info(sentence)
    if summary["baseline"]:
        log_info(f"To compare at equal time: {summary['baseline']['equal_time']}")
    for warning in summary["warnings"]:
        warn(f"{warning['problem']} {warning['remedy']}")
    return summary


def _write_grid(run: RunDirectory, name: str, rows: Sequence[figures.FigureRow], model: Model) -> None:
    sheet = figures.draw_sheet(rows, model.metadata.image)
    write_bytes(run.path / "samples" / f"{name}.png", figures.encode_png(sheet))
