"""Draws rows of pictures as one sheet. It needs no TensorFlow, so `check` can use it before that is loaded."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner.utils.schema import Config

_SHEET_WIDTH = 1024
LABEL_WIDTH, _GAP = 84, 2
# Each direction's rows: its inputs, its outputs, and real images of its target.
ROWS = {"a2b": ("A", "A to B", "B"), "b2a": ("B", "B to A", "A")}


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
    """RGB in −1…1: black for 0, orange for 1 and blue for −1. Of several channels, the worst counts."""
    worst = np.take_along_axis(errors, np.abs(errors).argmax(axis=-1, keepdims=True), axis=-1).clip(-1, 1)
    return np.asarray(2 * np.abs(worst) * np.where(worst > 0, [1, 0.55, 0.1], [0.2, 0.6, 1]) - 1, np.float32)


def draw_sheet(rows: dict[str, np.ndarray]) -> Image.Image:
    """Each row is (count, height, width, channels) in −1…1, with its label on the left."""
    count, height, width, _ = np.max([row.shape for row in rows.values()], axis=0).tolist()
    sheet = Image.new("RGB", (LABEL_WIDTH + count * (width + _GAP), len(rows) * (height + _GAP)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, (label, images) in enumerate(rows.items()):
        top = number * (height + _GAP)
        draw.text((6, top + height // 2), label, fill="black", font=font, anchor="lm")
        for column, pixels in enumerate(as_rgb8(images)):
            sheet.paste(Image.fromarray(pixels), (LABEL_WIDTH + column * (width + _GAP), top))
    return sheet
