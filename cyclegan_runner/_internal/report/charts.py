"""One chart for each logged quantity, as SVG and CSV."""

import csv
import io
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cyclegan_runner._internal.runs.metrics import Row

_MAX_POINTS = 300
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Chart:
    key: str
    svg: str
    csv: str


def colour(number: int) -> str:
    return matplotlib.colors.to_hex(f"C{number}")


def draw_charts(metrics: dict[str, list[Row]], prefixes: tuple[str, ...]) -> list[Chart]:
    """`metrics` holds each run's rows, by its label. A baseline is a dashed line in its score's chart."""
    keys = dict.fromkeys(key for rows in metrics.values() for row in rows for key in row if key.startswith(prefixes))
    with matplotlib.rc_context(_STYLE):
        return [Chart(key, _svg(metrics, key), _csv(metrics, key)) for key in keys if "/baseline_" not in key]


def _svg(metrics: dict[str, list[Row]], key: str) -> str:
    figure = Figure(figsize=(4.2, 2.5))
    axes = figure.add_axes((0.15, 0.18, 0.82, 0.78))
    is_score = key.startswith("eval/")
    x_key = "epoch" if is_score else "step"
    baseline_key = "/baseline_".join(key.rsplit("/", 1))
    for number, rows in enumerate(metrics.values()):
        points = np.array([(row[x_key], row[key]) for row in rows if key in row], float).reshape(-1, 2)
        if len(points) > _MAX_POINTS:
            points = np.array([part.mean(axis=0) for part in np.array_split(points, _MAX_POINTS)])
        axes.plot(*points.T, color=colour(number), linewidth=1.3, marker="." if len(points) < 30 else None)
        if is_score and (baselines := [row[baseline_key] for row in rows if baseline_key in row]):
            axes.axhline(baselines[-1], color=colour(number), linewidth=1, linestyle="--")
    axes.set_xlabel(x_key)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.grid(alpha=0.25)
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _csv(metrics: dict[str, list[Row]], key: str) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["run", "step", "epoch", key])
    for label, rows in metrics.items():
        name = f"'{label}" if label.startswith(tuple("=+-@")) else label  # Or a spreadsheet takes it for a formula.
        writer.writerows([name, row["step"], row["epoch"], row[key]] for row in rows if key in row)
    return text.getvalue()
