"""Draws rows of pictures as one sheet, with captions and colour bars that stay legible on a phone.

It needs no TensorFlow, so `check` can use it before that is loaded.
"""

import colorsys
import importlib.util
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from cyclegan_runner._internal.services.dataset.annotations.annotations import BACKGROUND
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner.utils.schema import Config

_SHEET_WIDTH, _LEAST_WIDTH, _LEAST_SIDE, _GAP = 1024, 600, 128, 2
_LINES_ACROSS = 32  # The sheet is this many text lines wide, so that its text has 11 pixels on a phone.
_NAME_CHARACTERS = 50
_GOLDEN_RATIO = 0.618


class Scale(NamedTuple):
    """What a row's colours stand for."""

    text: str
    colours: np.ndarray | None = None
    """The colour bar from its low end to its high end, as (count, channels) in −1…1."""


class Sheet(NamedTuple):
    """A sheet's contents."""

    rows: dict[str, np.ndarray]
    """By caption. Each is (count, height, width, channels) in −1…1."""
    scales: Mapping[str, Scale] = {}
    names: Sequence[str] = ()
    """What each column shows."""


def sheet_columns(config: Config) -> int:
    return int(np.clip(_SHEET_WIDTH // config.dataset.crop[1], 2, 6))


def with_labels(images: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Tints each class in a colour of its own, with a full outline. Also returns the classes in each image, as text."""
    hues = np.arange(len(classes)) * _GOLDEN_RATIO % 1  # Neighbouring numbers get colours far apart.
    colours = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues])[labels[..., 0]] * 2 - 1
    is_shown = np.array([*(name != BACKGROUND for name in classes), False])  # The last is for what is unknown.
    around = np.pad(labels, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    is_edge = np.ptp([around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]], axis=0) > 0
    share = is_shown[labels] * np.where(is_edge, 1, 0.35)
    names = [
        ",\N{NO-BREAK SPACE}".join(classes[each] for each in np.unique(one) if is_shown[each]) or "none"
        for one in labels
    ]
    return (1 - share) * (as_rgb8(images) / 127.5 - 1) + share * colours, names


def draw_sheet(sheet: Sheet) -> Image.Image:
    """Draws each row under its caption, and the columns' names at the bottom. Small pictures are enlarged."""
    count, height, width, _ = np.max([row.shape for row in sheet.rows.values()], axis=0).tolist()
    zoom = max(1, _LEAST_SIDE // max(height, width))
    step, across = zoom * width + _GAP, max(_LEAST_WIDTH, count * (zoom * width + _GAP))
    font = ImageFont.truetype(_font_file(), size := across // _LINES_ACROSS)
    names = ";  ".join(
        f"{number}:\N{NO-BREAK SPACE}{_shortened(name)}" for number, name in enumerate(sheet.names, start=1)
    )
    key, line = textwrap.wrap(names, _NAME_CHARACTERS), size * 3 // 2
    row_height = line + zoom * height + _GAP
    image = Image.new("RGB", (across, len(sheet.rows) * row_height + line * (len(key) + bool(key))), "white")
    draw = ImageDraw.Draw(image)
    for number, (caption, pictures) in enumerate(sheet.rows.items()):
        top = number * row_height
        draw.text((4, top + line // 2), caption, "black", font, "lm")
        if scale := sheet.scales.get(caption):
            _draw_scale(image, scale, font, top, line, taken=font.getlength(caption))
        for column, pixels in enumerate(as_rgb8(pictures)):
            image.paste(Image.fromarray(pixels.repeat(zoom, 0).repeat(zoom, 1)), (column * step, top + line))
    bottom = len(sheet.rows) * row_height + line // 2
    for column in range(len(sheet.names)):
        draw.text((column * step + step // 2, bottom), str(column + 1), "black", font, "mm")
    for number, text in enumerate(key, start=1):
        draw.text((4, bottom + number * line), text, "#444", font, "lm")
    return image


def _draw_scale(
    image: Image.Image, scale: Scale, font: ImageFont.FreeTypeFont, top: int, line: int, taken: float
) -> None:
    """Draws the scale at the right end of a caption's line, in smaller letters if it would not fit."""
    bar = 0 if scale.colours is None else image.width // 8
    if (room := image.width - taken - bar - line) < font.getlength(scale.text):
        font = font.font_variant(size=max(1, font.size * room / font.getlength(scale.text)))
    ImageDraw.Draw(image).text((image.width - bar - 10, top + line // 2), scale.text, "#444", font, "rm")
    if scale.colours is not None:
        colours = Image.fromarray(as_rgb8(scale.colours[None])).resize((bar, line // 2))
        image.paste(ImageOps.expand(colours, 1, "#444"), (image.width - bar - 4, top + line // 4))


def _shortened(name: str) -> str:
    most = _NAME_CHARACTERS - 4
    return name if len(name) <= most else f"…{name[-most:]}"


def _font_file() -> Path:
    """Returns Matplotlib's DejaVu Sans, without loading Matplotlib. Pillow's own font has few letters."""
    package = importlib.util.find_spec("matplotlib")
    assert package
    return Path(str(package.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
