"""The paper's figure: a row for each case, with its input, each model's result, the truth and the errors."""

import textwrap
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cyclegan_runner._internal.results.evaluation.plates import Plate, Specimen
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8, percentile_range
from cyclegan_runner._internal.services.pictures.window import Window

_PANEL, _BAR, _DPI = 1.45, 0.1, 300  # The first two are in inches.
_MOST_WITH_ERRORS = 3  # With more models, their maps of errors would make the figure too wide.
_TITLE_CHARACTERS = 22
# Journals refuse Type 3 fonts.
_STYLE: Any = {"font.size": 8, "axes.titlesize": 8, "text.parse_math": False, "pdf.fonttype": 42}


class _Columns(NamedTuple):
    """Columns that share a scale."""

    panels: dict[str, list[np.ndarray]]
    """By title: each case's picture, in RGB."""
    caption: str
    colours: ScalarMappable | None = None


def write_figure(plate: Plate, file: Path, suffix: str) -> None:
    """Draws the figure as PDF or PNG. Pixels stay as they are, in their true proportions."""
    groups = [_inputs(plate), _results(plate), *_errors(plate)]
    count, rows = sum(len(group.panels) for group in groups), len(plate.examples)
    shapes = [
        each.aspect * given.shape[0] / given.shape[1] for each, given in zip(plate.examples, plate.inputs, strict=True)
    ]
    heights = [*(_PANEL * np.clip(shapes, 0.2, 1.6)).tolist(), _BAR]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((_PANEL * count + 0.3, sum(heights) + 0.8), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)  # type: ignore[union-attr,call-arg]
        grid, column = figure.add_gridspec(rows + 1, count, height_ratios=heights), 0
        for group in groups:
            _draw_scale(figure.add_subplot(grid[rows, column : column + len(group.panels)]), group)
            for title, pictures in group.panels.items():
                for row, (example, picture) in enumerate(zip(plate.examples, pictures, strict=True)):
                    axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[], frame_on=False)
                    axes.imshow(picture, aspect=example.aspect, interpolation="none" if suffix == ".pdf" else "auto")
                    axes.set_title("" if row else textwrap.fill(title, _TITLE_CHARACTERS))
                    axes.set_ylabel("" if column else f"Case {row + 1}")  # A file's name may be a patient's.
                column += 1
        figure.savefig(
            file,
            format=suffix[1:],
            dpi=_DPI,
            bbox_inches="tight",
            pad_inches=0.04,
            metadata={"CreationDate": None} if suffix == ".pdf" else {},
        )


def _inputs(plate: Plate) -> _Columns:
    if plate.source.own_range:
        windows = [Window((low,), (high,)) for low, high in map(percentile_range, plate.inputs)]
        pictures = [as_rgb8(window.shown(each)) for window, each in zip(windows, plate.inputs, strict=True)]
        return _Columns({"Input": pictures}, "Each in its own window:\n0.5th to 99.5th percentile")
    return _in_a_window({"Input": plate.inputs}, plate.input_window)


def _results(plate: Plate) -> _Columns:
    # The spaces keep a run that is called Truth from replacing it.
    panels = {f" {label} ": results for label, results in plate.results.items()}
    return _in_a_window(panels | ({"Truth": plate.truths} if plate.truths else {}), plate.result_window)


def _in_a_window(panels: dict[str, list[np.ndarray]], window: Window) -> _Columns:
    pictures = {title: [as_rgb8(window.shown(each)) for each in column] for title, column in panels.items()}
    if window.is_natural:
        return _Columns(pictures, "")
    if len(window.low) > 1:
        ranges = (
            f"{name}: {low:g} to {high:g}" for name, low, high in zip("RGB", window.low, window.high, strict=False)
        )
        return _Columns(pictures, "\n".join([f"Bands 1 to {len(window.low)} as colours", *ranges]))
    return _Columns(pictures, f"Window: {window}", ScalarMappable(Normalize(window.low[0], window.high[0]), "gray"))


def _errors(plate: Plate) -> list[_Columns]:
    """Returns each model's errors, if there is a truth. They are signed for one channel, and grey where not scored."""
    results = {
        label: each
        for label, each in plate.results.items()
        if [one.shape for one in each] == [one.shape for one in plate.truths]
    }
    if not 0 < len(results) <= _MOST_WITH_ERRORS or plate.target.is_labels:
        return []
    is_signed = plate.truths[0].shape[2] == 1

    def errors_of(result: np.ndarray, example: Specimen) -> np.ma.MaskedArray:
        errors = result.astype(np.float32) - np.asarray(example.truth)
        unscored = False if example.region is None else ~example.region
        return np.ma.array(errors[..., 0] if is_signed else np.abs(errors).mean(axis=2), mask=unscored)

    maps = {f"Error of {label}": list(map(errors_of, each, plate.examples)) for label, each in results.items()}
    everything = np.ma.concatenate([one.ravel() for each in maps.values() for one in each])
    reach = plate.result_window.error_scale(everything.compressed() if everything.count() else None)
    colour_map = matplotlib.colormaps["RdBu_r" if is_signed else "magma"].with_extremes(bad="0.6")
    colours = ScalarMappable(Normalize(-reach if is_signed else 0, reach), colour_map)
    panels = {title: [np.asarray(colours.to_rgba(one, bytes=True)) for one in each] for title, each in maps.items()}
    unit = f" ({plate.result_window.unit})" if plate.result_window.unit else ""
    caption = (
        ("Result − truth" if is_signed else "Absolute error")
        + unit
        + "\nGrey: not scored" * np.ma.is_masked(everything)
    )
    return [_Columns(panels, caption, colours)]


def _draw_scale(place: Axes, group: _Columns) -> None:
    place.set_axis_off()
    if not group.colours:
        place.text(0.5, 1, group.caption, ha="center", va="top", transform=place.transAxes, size=7)
        return
    share, norm = 0.75 / len(group.panels) ** 0.5, group.colours.norm
    bar = place.figure.colorbar(
        group.colours, place.inset_axes(((1 - share) / 2, 0, share, 0.8)), orientation="horizontal"
    )
    bar.set_ticks(
        ticks := np.linspace(norm.vmin or 0, norm.vmax or 0, 3).tolist(), labels=[f"{tick:g}" for tick in ticks], size=7
    )
    bar.set_label(group.caption, size=7)
