"""Makes a sample sheet's rows, of crops or of whole pairs: in windows that show the tissue, with their errors."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.running.callbacks.sheet import Scale, Sheet
from cyclegan_runner._internal.services.dataset.held_out import Pair
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.resampling import in_square
from cyclegan_runner._internal.services.pictures.window import Window
from cyclegan_runner._internal.services.runs.damage import printable

# Each direction's rows: its inputs, its outputs, and real images of its target.
ROWS = {"a2b": ("A", "A to B", "B"), "b2a": ("B", "B to A", "A")}
_SIDE = 300  # Of the square that shows one plane of a whole pair, in pixels.
_RAMP = np.linspace(-1, 1, 65, dtype=np.float32)[:, None]
_PLANES = ("slice", "row", "column")
_UNSCORED = -0.3  # Grey.


def sheet_of_crops(rows: dict[str, np.ndarray], intensities: Mapping[str, Intensity], names: Sequence[str]) -> Sheet:
    """Shows a model's `previews`, with how much each translation has changed or, for pairs, its error.

    `intensities` are by domain. A row whose label ends in `A` or `B` is of that domain.
    """
    windows = {
        domain.upper(): Window.of(each.from_network(real), each)
        for domain, each in intensities.items()
        if (real := rows.get(domain.upper(), rows.get(f"true {domain.upper()}"))) is not None
    }
    sources = {result: source for source, result, _ in ROWS.values() if "true B" not in rows}
    sheet, scales = {}, {}
    for label, images in rows.items():
        domain = label.rpartition(" ")[2]
        sheet[label] = images
        if (window := windows.get(domain)) and not window.is_natural:
            sheet[label], scales[label] = (
                window.shown(intensities[domain.lower()].from_network(images)),
                _scale_of(window),
            )
        if label in sources and (inputs := rows.get(sources[label])) is not None and inputs.shape == images.shape:
            reach, text = _error_scale(window, intensities.get(domain.lower()))
            sheet[changed := f"{sources[label]} changed"] = (
                2 * np.abs(images - inputs).max(axis=3, keepdims=True) / reach - 1
            )
            scales[changed] = Scale(f"by 0 to {text}", _RAMP)
    if "true B" in rows and "A to B" in rows:
        errors = rows["A to B"] - rows["true B"]
        reach, text = _error_scale(windows.get("B"), intensities.get("b"), errors)
        sheet["error"] = signed_colours(errors / reach)
        scales["error"] = Scale(f"±{text}", signed_colours(_RAMP))
        if "uncertainty" in sheet:
            sheet["uncertainty"] = signed_colours((sheet.pop("uncertainty") + 1) / 2 / reach)
            scales["uncertainty"] = Scale(f"0 to {text}", signed_colours((_RAMP + 1) / 2))
    return Sheet(sheet, scales, names)


def sheet_of_pairs(
    pairs: Sequence[Pair], outputs: Sequence[Sequence[np.ndarray]], source: Intensity, target: Intensity
) -> Sheet:
    """Shows three planes through a volume, or some flat pairs. Errors are grey where they are not scored.

    `outputs` has each pair's result and, if the model predicts it, its expected error.
    """
    regions = [pair.region if pair.region.any() else np.ones_like(pair.region) for pair in pairs]
    given = Window.of(np.concatenate([pair.given[region] for pair, region in zip(pairs, regions, strict=True)]), source)
    true = Window.of(np.concatenate([pair.truth[region] for pair, region in zip(pairs, regions, strict=True)]), target)
    errors = [
        each[0][region].astype(np.float32) - pair.truth[region]
        for pair, region, each in zip(pairs, regions, outputs, strict=True)
    ]
    reach, columns, names = true.error_scale(np.concatenate(errors)), [], []
    for pair, region, (result, *expected) in zip(pairs, regions, outputs, strict=True):
        for axis in range(3 if pair.is_volume else 1):
            # Each plane goes through the middle of the region, as its projection on that axis has it.
            place = round(ndimage.center_of_mass(region.sum(axis=tuple({0, 1, 2} - {axis})))[0])
            inside, one, found, truth, *doubts = (
                np.take(each, place, axis) for each in (region[..., None], pair.given, result, pair.truth, *expected)
            )
            maps = dict(zip(("error", "uncertainty"), (found.astype(np.float32) - truth, *doubts), strict=False))
            planes = {"A": given.shown(one), "A to B": true.shown(found), "true B": true.shown(truth)}
            planes |= {label: np.where(inside, signed_colours(each / reach), _UNSCORED) for label, each in maps.items()}
            columns.append({label: _fitted(plane, pair, axis) for label, plane in planes.items()})
            names.append(printable(pair.name) + f", {_PLANES[axis]} {place + 1}" * pair.is_volume)
    text = f"{reach:g} {true.unit}".rstrip()
    scales = {
        label: _scale_of(window)
        for label, window in (("A", given), ("A to B", true), ("true B", true))
        if not window.is_natural
    }
    scales["error"] = Scale(f"grey: not scored; ±{text}", signed_colours(_RAMP))
    scales["uncertainty"] = Scale(f"0 to {text}", signed_colours((_RAMP + 1) / 2))
    return Sheet({label: np.stack([column[label] for column in columns]) for label in columns[0]}, scales, names)


def signed_colours(errors: np.ndarray) -> np.ndarray:
    """Colours errors as RGB in −1…1: black for 0, orange for 1, blue for −1. Of several channels, the worst counts."""
    worst = np.take_along_axis(errors, np.abs(errors).argmax(axis=-1, keepdims=True), axis=-1).clip(-1, 1)
    return np.asarray(2 * np.abs(worst) * np.where(worst > 0, [1, 0.55, 0.1], [0.2, 0.6, 1]) - 1, np.float32)


def _scale_of(window: Window) -> Scale:
    return Scale(str(window), _RAMP if len(window.low) == 1 else None)


def _error_scale(
    window: Window | None, intensity: Intensity | None, errors: np.ndarray | None = None
) -> tuple[float, str]:
    """Returns the difference that gets the full colour: in the network's units, and as text in the files'."""
    if not (window and intensity):
        return 1, "half the range"
    per_unit = float(np.ptp(intensity.limits)) / 2
    scale = window.error_scale(None if errors is None else errors * per_unit)
    return scale / per_unit, f"{scale:g} {window.unit}".rstrip()


def _fitted(plane: np.ndarray, pair: Pair, axis: int) -> np.ndarray:
    """Fits a plane into a square. All planes of a volume get one scale in mm, and the head is at the top."""
    if axis and pair.grid.is_placed and pair.grid.affine[2, 0] > 0:
        plane = plane[::-1]
    extent = np.multiply(pair.grid.shape, pair.grid.spacing)
    sides = np.delete(extent, axis) if pair.is_volume else extent[-2:]
    return in_square(plane.astype(np.float32), sides / (extent if pair.is_volume else sides).max(), _SIDE)
