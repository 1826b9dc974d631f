"""Draws rows of pictures as one sheet, and makes the rows for differences and for a volume's three planes.

It needs no TensorFlow, so `check` can use it before that is loaded.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from cyclegan_runner._internal.services.dataset.held_out import Pair
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner._internal.services.pictures.resampling import in_square
from cyclegan_runner.utils.schema import Config

_SHEET_WIDTH = 1024
LABEL_WIDTH, _GAP = 84, 2
# Each direction's rows: its inputs, its outputs, and real images of its target.
ROWS = {"a2b": ("A", "A to B", "B"), "b2a": ("B", "B to A", "A")}
_SIDE = 300  # Of the square that shows one plane of a volume, in pixels.


def sheet_columns(config: Config) -> int:
    return int(np.clip(_SHEET_WIDTH // config.dataset.crop[1], 2, 10))


def with_differences(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds a row under each translation: black where a pixel is as it was, white where it moved by half the range.

    Pairs get their error instead, under the truth.
    """
    if "true B" in rows and "A to B" in rows:
        return rows | {"error": signed_colours(rows["A to B"] - rows["true B"])}
    sources = {result: source for source, result, _ in ROWS.values()}
    extended = {}
    for label, images in rows.items():
        extended[label] = images
        inputs = rows.get(sources.get(label, ""))
        if inputs is not None and inputs.shape == images.shape:
            extended[f"{sources[label]} changed"] = 2 * np.abs(images - inputs).max(axis=3, keepdims=True) - 1
    return extended


def signed_colours(errors: np.ndarray) -> np.ndarray:
    """Colours errors as RGB in −1…1: black for 0, orange for 1, blue for −1. Of several channels, the worst counts."""
    worst = np.take_along_axis(errors, np.abs(errors).argmax(axis=-1, keepdims=True), axis=-1).clip(-1, 1)
    return np.asarray(2 * np.abs(worst) * np.where(worst > 0, [1, 0.55, 0.1], [0.2, 0.6, 1]) - 1, np.float32)


def draw_sheet(rows: dict[str, np.ndarray]) -> Image.Image:
    """Draws the rows as one picture, with labels on the left. Each row is (count, height, width, channels) in −1…1."""
    count, height, width, _ = np.max([row.shape for row in rows.values()], axis=0).tolist()
    sheet = Image.new("RGB", (LABEL_WIDTH + count * (width + _GAP), len(rows) * (height + _GAP)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, (label, images) in enumerate(rows.items()):
        top = number * (height + _GAP)
        draw.text((6, top + height // 2), label, fill="black", font=font, anchor="lm")
        for column, pixels in enumerate(as_rgb8(images)):
            sheet.paste(Image.fromarray(pixels), (LABEL_WIDTH + column * (width + _GAP), top))
    return sheet


def three_planes(pair: Pair, result: np.ndarray, expected: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Returns rows for `draw_sheet`: three planes through a volume's input, result, truth and error.

    Result and truth share one window, and so do the error and the `expected` error.
    """
    region = pair.region if pair.region.any() else np.ones_like(pair.region)
    # Each plane goes through the middle of the region, as its projection on that axis has it.
    others = [(1, 2), (0, 2), (0, 1)]
    centre = [round(ndimage.center_of_mass(region.sum(axis=axes))[0]) for axes in others]

    def cut(volume: np.ndarray) -> list[np.ndarray]:
        return [np.take(volume, place, axis).astype(np.float32) for axis, place in enumerate(centre)]

    def row(planes: list[np.ndarray]) -> np.ndarray:
        return np.stack([_fitted(plane, pair, axis) for axis, plane in enumerate(planes)])

    def windowed(volume: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return row([np.clip(2 * (plane - low) / (high - low) - 1, -1, 1) for plane in cut(volume)])

    window = _window(pair.truth[region])
    scale = float(f"{np.max(window[1] - window[0]) / 2:.1g}")
    errors = [signed_colours((found - true) / scale) for found, true in zip(cut(result), cut(pair.truth), strict=True)]
    return {
        "A": windowed(pair.given, *_window(pair.given[region])),
        "A to B": windowed(result, *window),
        "true B": windowed(pair.truth, *window),
        f"error\n±{scale:g}": row(errors),
        **({} if expected is None else {"uncertainty": row([signed_colours(each / scale) for each in cut(expected)])}),
    }


def _window(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each channel's display range: its usual values, with room below so that dark tissue differs from air."""
    low, high = np.percentile(values[:: len(values) // 2**20 | 1], [1, 99], axis=0)
    width = np.where(high > low, high - low, 1)
    return low - width / 8, low + width


def _fitted(plane: np.ndarray, pair: Pair, axis: int) -> np.ndarray:
    """Fits a plane into a square. All planes get one scale in mm, and the head is at the top."""
    if axis and pair.grid.is_placed and pair.grid.affine[2, 0] > 0:
        plane = plane[::-1]
    extent = np.multiply(pair.grid.shape, pair.grid.spacing)
    return in_square(plane, np.delete(extent, axis) / extent.max(), _SIDE)
