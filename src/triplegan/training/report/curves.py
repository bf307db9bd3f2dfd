"""Line charts as deterministic, self-contained SVG text, for inlining in HTML or writing to a file."""

import io
import re
from collections.abc import Mapping, Sequence
from itertools import cycle

from triplegan.utils.formatting import escape_control_characters

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # color-blind safe
STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "axes.grid": True}

Curve = Sequence[tuple[float, float]]


def draw_chart(title: str, curves: Mapping[str, Curve], x_label: str, percent: bool = False) -> str:
    """Plot named curves of (x, y) points. With `percent`, y is a fraction and its axis starts at 0."""
    from matplotlib import figure, style, ticker  # slow to import, and needed only after training

    svg = io.StringIO()
    # Salting with the title makes the referenced ids deterministic and distinct between charts.
    with style.context(["default", STYLE, {"svg.hashsalt": title, "grid.color": "#dddddd"}]):
        chart = figure.Figure(figsize=(5, 3.2), layout="constrained")
        axes = chart.add_subplot(title=escape_control_characters(title), xlabel=x_label)
        for curve, color in zip(curves.values(), cycle(COLORS)):
            axes.plot(*zip(*curve, strict=True), "o" if len(curve) == 1 else "-", color=color)
        axes.set_xlim(left=0)
        if percent:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(xmax=1))
        labels = [escape_control_characters(name) for name in curves]
        chart.legend(axes.lines, labels, loc="outside lower center", ncols=2, frameon=False)
        chart.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    # Remove the prolog, which references an external DTD, and the group ids, which repeat in every chart.
    return re.sub(r'(?s)\A.*?(?=<svg)|(?<=<g) id="[^"]*"', "", svg.getvalue())
