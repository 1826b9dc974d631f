"""One chart for each logged quantity, as SVG and CSV. Nothing is averaged: every point is a logged value."""

import csv
import io
import itertools
import math
import re
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cyclegan_runner._internal.ground.scores import TARGET_UNITS, ScoreKey, baseline_key, interval_key
from cyclegan_runner._internal.results.comparison.formats import spreadsheet_cell
from cyclegan_runner._internal.services.runs.metrics import Row

EARLIER = "earlier"  # Marks a row whose scores were taken on other images than the run's present ones.
_LEGEND_CHARACTERS = 50
_MAX_POINTS = 600  # The most points in one curve. Scores are exempt.
_ALL_POINTS, _ALL_CSV_BYTES = 16_000, 500_000  # Shared among all such curves, so that the page stays small.
# In inches. The last two are a text line's height and a digit's width.
_WIDTH, _PLOT_HEIGHT, _LINE, _DIGIT = 4.2, 1.9, 0.16, 0.085
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "path.simplify": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2")
HIGHLIGHTED = len(_COLOURS)  # So many runs get a colour and a name. The rest are grey.


def colour(number: int) -> str:
    """Returns the colour of the run at this position, for its curves and beside its name."""
    return _COLOURS[number] if number < HIGHLIGHTED else "#bfbfbf"


@dataclass(frozen=True)
class Chart:
    """One quantity's curves as SVG, and their points as CSV."""

    key: str
    svg: str
    csv: str
    csv_is_whole: bool


def draw_charts(metrics: dict[str, list[Row]], prefixes: tuple[str, ...], units: dict[str, str]) -> list[Chart]:
    """Draws a chart for each key that starts with one of the `prefixes`.

    `metrics` holds each run's rows, by its label. A baseline and an interval are drawn in their score's chart.
    `units` has each direction's target's unit, where that is known.
    """
    keys = dict.fromkeys(key for rows in metrics.values() for row in rows for key in row)
    charted = [key for key in keys if ScoreKey.parse(key).part == "value"]
    drawn = [key for prefix in prefixes for key in charted if key.startswith(prefix)]
    curves = max(1, sum(not _is_score(key) for key in drawn) * len(metrics))
    points = int(np.clip(_ALL_POINTS // curves, 20, _MAX_POINTS))
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        return [
            Chart(key, _svg(metrics, key, _title_of(key, units), points), *_csv(metrics, key, _ALL_CSV_BYTES // curves))
            for key in drawn
        ]


def plot(
    axes: Axes, metrics: dict[str, list[Row]], key: str, max_points: int = _MAX_POINTS
) -> list[tuple[str, Line2D]]:
    """Draws one quantity, and returns the legend's entries: the runs, the baselines and the confidence intervals."""
    x_key, names = "epoch" if _is_score(key) else "step", _distinct_names(list(metrics)[:HIGHLIGHTED])
    entries = [(name, Line2D([], [], color=colour(at))) for at, name in enumerate(names)]
    notes, is_thinned = {}, False
    if len(metrics) > HIGHLIGHTED:
        notes[f"{len(metrics) - HIGHLIGHTED} more"] = Line2D([], [], color=colour(HIGHLIGHTED))
    for number, all_rows in reversed(list(enumerate(metrics.values()))):  # The first ends up on top.
        rows, is_whole = _rows_to_show(all_rows, key, max_points)
        if earlier := [row for row in rows if _is_score(key) and EARLIER in row]:
            style: Any = {"color": colour(number), "linestyle": "none", "marker": "x", "markersize": 4}
            axes.plot(*([row[name] for row in earlier] for name in (x_key, key)), **style)
            notes["on other images"], rows = Line2D([], [], **style), rows[len(earlier) :]
        x, y = ([row[name] for row in rows] for name in (x_key, key))
        is_marked, is_thinned = len(rows) < (30 if number < HIGHLIGHTED else 2), is_thinned or not is_whole
        axes.plot(x, y, color=colour(number), linewidth=1.3 if is_whole else 0.7, marker="." if is_marked else None)
        if _is_score(key) and rows and number < HIGHLIGHTED:
            notes |= _draw_baselines(axes, metrics, key, rows[-1], number)
        if len(metrics) <= 3 and any(reach := [row.get(interval_key(key), 0) for row in rows]):
            if len(rows) > 1:
                axes.fill_between(
                    x, np.subtract(y, reach), np.add(y, reach), color=colour(number), alpha=0.15, linewidth=0
                )
            else:
                axes.errorbar(x, y, reach, color=colour(number), alpha=0.15, elinewidth=7)
            notes["95 % interval"] = Line2D([], [], color=colour(number), alpha=0.15, linewidth=7)
    axes.set_xlabel(f"{x_key} (thinned to lows and highs)" if is_thinned else x_key)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    _label_each_tick_in_full(axes)
    axes.grid(alpha=0.25)
    return [*entries, *notes.items()]


def _draw_baselines(axes: Axes, metrics: dict[str, list[Row]], key: str, last: Row, number: int) -> dict[str, Line2D]:
    """Draws a run's lines to beat, in black if all runs share them. Returns their entries for the legend."""
    score, notes = ScoreKey.parse(key).score, {}
    lines = {"baseline": (score.baseline, "--"), "real": ("real pictures", "--")}
    lines |= {} if score.of == "pair" else {"simple": ("best simple method", ":")}
    for part, (label, dashes) in lines.items():
        if (beside := baseline_key(key, part)) in last:
            values = {f"{row[beside]:.3g}" for rows in metrics.values() for row in rows if beside in row}
            style: Any = {"color": "black" if len(values) == 1 < len(metrics) else colour(number), "linestyle": dashes}
            axes.axhline(last[beside], linewidth=1, **style)
            notes[label] = Line2D([], [], linewidth=1, **style)
    return notes


def _distinct_names(labels: list[str]) -> list[str]:
    """Returns the runs' names for a legend. Long ones lose the `key=value` parts that all have, and are wrapped."""
    if max(map(len, labels)) > _LEGEND_CHARACTERS and len(labels) > 1:
        parts = [label.split(",") for label in labels]
        shared = set(parts[0]).intersection(*parts)
        labels = [",".join(part for part in each if part not in shared) or ",".join(each) for each in parts]
    return [textwrap.fill(label, _LEGEND_CHARACTERS) for label in labels]


def _is_score(key: str) -> bool:
    return key.startswith("eval/")


def _rows_to_show(rows: list[Row], key: str, most: int) -> tuple[list[Row], bool]:
    """Returns the rows to plot, and whether none was dropped.

    A long curve keeps each stretch's lowest and highest point.
    """
    rows = [row for row in rows if row.get(key) is not None and math.isfinite(row[key])]
    if _is_score(key) or len(rows) <= most:
        return rows, True
    values, kept = np.array([row[key] for row in rows]), {0, len(rows) - 1}
    for start, end in itertools.pairwise(np.linspace(0, len(rows), most // 2 + 1).astype(int)):
        kept |= {start + values[start:end].argmin(), start + values[start:end].argmax()}
    return [rows[at] for at in sorted(kept)], False


def _label_each_tick_in_full(axes: Axes) -> None:
    """Writes each tick's value in full. Matplotlib would put a common factor in a corner, where it is missed."""
    low, high = axes.get_ylim()
    ticks = [tick for tick in axes.get_yticks() if low <= tick <= high]
    ticks = [0 if abs(tick) < 1e-9 * (high - low) else tick for tick in ticks]
    for digits in range(4, 18):
        labels = [re.sub(r"e\+?(-?)0*", r"e\1", f"{tick:.{digits}g}") for tick in ticks]
        if np.allclose(list(map(float, labels)), ticks, rtol=0, atol=1e-3 * (high - low)):
            break
    axes.set_yticks(ticks, labels)


def _svg(metrics: dict[str, list[Row]], key: str, title: str, max_points: int) -> str:
    """Draws a chart with its own title and legend, so that it can be saved.

    The margins are worked out here, since Matplotlib's automatic layout is too slow.
    """
    axes = (figure := Figure()).add_axes((0, 0, 1, 1))
    names, lines = zip(*plot(axes, metrics, key, max_points), strict=True)
    columns = max(1, min(3, 54 // (max(map(len, names)) + 5)))
    left = 0.2 + _DIGIT * max(len(label.get_text()) for label in axes.get_yticklabels())
    bottom = 0.6 + _LINE * (math.ceil(len(names) / columns) + "".join(names).count("\n"))
    height = bottom + _PLOT_HEIGHT + 0.3
    figure.set_size_inches(_WIDTH, height)
    axes.set_position((left / _WIDTH, bottom / height, 1 - (left + 0.35) / _WIDTH, _PLOT_HEIGHT / height))
    figure.text(0.01, 1 - 0.04 / height, _shortened(title, 42), va="top", weight="bold", size=10)
    legend = figure.legend(lines, ["."] * len(names), loc="lower left", ncols=columns, frameon=False, fontsize=7.5)
    for entry, name in zip(legend.get_texts(), names, strict=True):  # `legend` drops a name that starts with _.
        entry.set_text(name)
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    # Cutting the curves' coordinates to two decimals saves a third of the size.
    return re.sub(r"(?m)^L (-?\d+\.\d\d)\d* (-?\d+\.\d\d)\d* $", r"L \1 \2", text.getvalue())


def _title_of(key: str, units: dict[str, str]) -> str:
    unit = ScoreKey.parse(key).score.unit if _is_score(key) else ""
    unit = units.get(key.split("/")[1], unit) if unit == TARGET_UNITS else unit
    return key.removeprefix("eval/") + (f" ({unit})" if unit else "")


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


def _csv(metrics: dict[str, list[Row]], key: str, bytes_per_run: int) -> tuple[str, bool]:
    """Returns a chart's points as CSV, and whether that has every row."""
    writer, are_whole = csv.writer(text := io.StringIO()), True
    beside = [interval_key(key), baseline_key(key), EARLIER] if _is_score(key) else []
    beside = [name for name in beside if any(name in row and key in row for rows in metrics.values() for row in rows)]
    writer.writerow(["run", "step", "epoch", key, *("on_other_images" if name == EARLIER else name for name in beside)])
    for label, all_rows in metrics.items():
        name = spreadsheet_cell(label)
        rows, is_whole = _rows_to_show(all_rows, key, max(20, bytes_per_run // (len(name.encode()) + 36)))
        writer.writerows([name, row["step"], row["epoch"], row[key], *map(row.get, beside)] for row in rows)
        are_whole &= is_whole
    return text.getvalue(), are_whole
