"""The report as one self-contained HTML page without scripts."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from triplegan.data import ImageFormat
from triplegan.inference import figures
from triplegan.inference.metrics.classification import sort_classes_by_recall
from triplegan.training.report.curves import draw_chart
from triplegan.training.report.report_data import ReportData
from triplegan.training.run_directory import Record
from triplegan.utils.formatting import escape_control_characters, format_duration, format_percent

MAX_TABLE_CLASSES = 12  # with more, the confusion matrix is a heat map
MAX_CURVE_POINTS = 400
HEAT_MAP_COLOR = np.array([0, 114, 178])


def render_page(name: str, report: ReportData, format: ImageFormat, records: Sequence[Record]) -> bytes:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "percent": format_percent,
        "number": "{:,}".format,
        "duration": format_duration,
        "tile": lambda image: _encode_data_url(figures.draw_tile(image, format)),
        "strip": lambda images: _encode_data_url(figures.draw_strip(images, format)),
    }
    matrix = _build_confusion_matrix(report.summary) if report.summary["count"] else None
    page = environment.get_template("page.html").render(
        name=name,
        summary=report.summary,
        galleries=report.galleries,
        figures=report.figures,
        matrix=matrix,
        heat_map=_draw_heat_map(matrix) if matrix is not None and len(matrix) > MAX_TABLE_CLASSES else None,
        sort_by_recall=sort_classes_by_recall,
        charts=_draw_charts(records),
    )
    return (page if page.replace("\n", "").isprintable() else escape_control_characters(page)).encode()


def _build_confusion_matrix(scores: Mapping[str, Any]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(scores["per_class"])}
    matrix = np.zeros((len(indices), len(indices)), int)
    for entry in scores["confusions"]:
        matrix[indices[entry["label"]], indices[entry["predicted"]]] = entry["count"]
    return matrix + np.diag([entry["count"] for entry in scores["per_class"].values()] - matrix.sum(1))


def _draw_heat_map(matrix: np.ndarray) -> str:
    intensity = np.sqrt(matrix / matrix.sum(1, keepdims=True).clip(min=1))  # sqrt emphasizes small counts
    pixels = 255 + intensity[..., None] * (HEAT_MAP_COLOR - 255)
    return _encode_data_url(Image.fromarray(pixels.astype(np.uint8)))


def _draw_charts(records: Sequence[Record]) -> list[str]:
    """Draw charts of the error rate, the pseudo-label acceptance rate, and each player's losses."""
    groups: dict[tuple[str, bool], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for key, value in record.items():
            player, _, loss = key.replace("_", " ").partition("/")
            if key.endswith("_error"):
                groups["Error during training, on a subset", True][player].append((record["step"], value))
            elif loss == "accepted":
                groups["Pseudo-label acceptance rate", True][loss].append((record["step"], value))
            elif loss:
                groups[f"Losses of the {player}", False][loss].append((record["step"], value))
    return [
        draw_chart(title, {name: _downsample(curve) for name, curve in curves.items()}, "step", percent)
        for (title, percent), curves in sorted(groups.items(), key=lambda group: (not group[0][1], group[0]))
    ]


def _downsample(curve: list) -> list:
    return curve[:: -(len(curve) // MAX_CURVE_POINTS + 1)][::-1]


def _encode_data_url(image: Image.Image) -> str:
    return "data:image/png;base64," + base64.b64encode(figures.encode_png(image)).decode()
