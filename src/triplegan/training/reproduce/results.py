"""A table's finished runs as text, as JSON and as learning curves."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np

from triplegan.recipes.presets import PRESETS
from triplegan.recipes.presets.base import DATASET_TITLES
from triplegan.training.report.curves import COLORS, Curve, draw_chart
from triplegan.training.reproduce.tables import TABLES, Entry
from triplegan.training.run_directory import RunDirectory
from triplegan.utils.files import write_bytes

SAMPLE_SCORES_FILE_NAME = "sample_scores.json"
HEADINGS = {"error": "Error (%)", "inception_score": "IS", "fid": "FID"}


@dataclass(frozen=True)
class ReproductionConfig:
    """The options shared by all runs of a table."""

    table: str
    time: str | None
    steps: int | None
    changes: Mapping[str, Any]


def write_results(directory: Path, config: ReproductionConfig, seed_count: int) -> str:
    """Write `results.json`, `curves/` and `results.md`, and return the Markdown without image links."""
    table = TABLES[config.table]
    file_name = SAMPLE_SCORES_FILE_NAME if table.scores_samples else "summary.json"
    metrics = ["inception_score", "fid"] if table.scores_samples else ["error"]
    rows = []
    curves: dict[tuple[str, int], dict[str, Curve]] = defaultdict(dict)
    for entry in table.entries:
        paths = [entry.get_run_path(directory, seed) for seed in range(seed_count)]
        runs = [RunDirectory(path) for path in paths if (path / file_name).exists()]
        rows.append(_collect_row(entry, runs, file_name, metrics))
        if curve := _compute_mean_curve(runs, "seconds" if config.time else "step"):
            curves[entry.data, entry.labels][entry.title] = curve

    lines = [*_format_table(rows, metrics, seed_count), "", *_format_notes(config, rows)]
    text = "\n".join([f"# {table.title}", "", *lines])
    image_links = [f"\n![Learning curves]({name})\n" for name in _write_charts(directory, curves, config)]
    results = json.dumps({**asdict(config), "rows": rows}, indent=2, default=str)
    write_bytes(directory / "results.json", results.encode())
    write_bytes(directory / "results.md", f"{text}\n{''.join(image_links)}".encode())
    return text


def _collect_row(
    entry: Entry, runs: list[RunDirectory], file_name: str, metrics: list[str]
) -> dict[str, Any]:
    scores = [json.loads((run.path / file_name).read_bytes()) for run in runs]
    steps = [json.loads(run.summary_file.read_bytes())["steps"] for run in runs]
    return {
        **asdict(entry),
        **{name: [score[name] for score in scores if score[name] is not None] for name in metrics},
        "steps": steps,
        "shortened": bool(entry.preset and steps and min(steps) < PRESETS[entry.preset]().steps),
    }


def _format_table(rows: Sequence[Mapping[str, Any]], metrics: list[str], seed_count: int) -> Iterator[str]:
    """Yield the lines of a Markdown table, padded for display in a terminal."""
    headings = [HEADINGS[name] for name in metrics]
    lines = [["Method", "Data", "Labels", *headings, "Published", "Runs", "Steps"]]
    for row in rows:
        values = [_format_mean_std(row[name], 100 if name == "error" else 1) for name in metrics]
        steps = f"{mean(row['steps']):,.0f}{' (shortened)' * row['shortened']}" if row["steps"] else ""
        setting = [row["title"], DATASET_TITLES[row["data"]], f"{row['labels']:,}"]
        lines.append([*setting, *values, row["published"], f"{len(row['steps'])} of {seed_count}", steps])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        yield f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |"


def _format_mean_std(values: Sequence[float], factor: float) -> str:
    if not values:
        return "not measured"
    std = f" ± {factor * stdev(values):.2f}" if len(values) > 1 else ""
    return f"{factor * mean(values):.2f}{std}"


def _format_notes(config: ReproductionConfig, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    yield "Values are the mean ± standard deviation over seeds, which also select the labeled images."
    if config.time:
        yield f"Each run had {config.time}."
    if any(row["shortened"] for row in rows):
        yield "Shortened runs have fewer steps than the paper's, so their results are not comparable with it."
    if config.changes:
        yield f"Changed settings: {', '.join(f'{key}={value}' for key, value in config.changes.items())}."


def _compute_mean_curve(runs: Sequence[RunDirectory], axis: str) -> Curve:
    """Return the test error during training, averaged over `runs` at the first run's x values."""
    curves = [[(r[axis], r["test_error"]) for r in run.read_metrics() if "test_error" in r] for run in runs]
    if not (curves := [curve for curve in curves if curve]):
        return []
    xs = [x for x, _ in curves[0]]
    return list(zip(xs, np.mean([np.interp(xs, *np.transpose(curve)) for curve in curves], 0), strict=True))


def _write_charts(
    directory: Path, curves: Mapping[tuple[str, int], Mapping[str, Curve]], config: ReproductionConfig
) -> Iterator[str]:
    """Write charts per benchmark and label count, with at most one curve per color, and yield their paths."""
    for (data, labels), named_curves in curves.items():
        for page, start in enumerate(range(0, len(named_curves), len(COLORS)), 1):
            name = f"curves/{data}-{labels}-{page}.svg"
            title = f"Test error on {DATASET_TITLES[data]} with {labels:,} labels"
            page_curves = dict(list(named_curves.items())[start : start + len(COLORS)])
            chart = draw_chart(title, page_curves, "seconds" if config.time else "steps", percent=True)
            write_bytes(directory / name, chart.encode())
            yield name
