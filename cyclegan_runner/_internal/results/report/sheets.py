"""A run's sample sheets, as pictures inside a page."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.formats.pillow import open_any_size
from cyclegan_runner._internal.services.pictures.intensity import as_rgb8
from cyclegan_runner._internal.services.pictures.resampling import in_square
from cyclegan_runner._internal.services.pictures.window import Window
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_file import CardSummary

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.evaluation.plates import Plate

_MAX_SHEETS, _SHEET_WIDTH, _TILE_SIDE = 30, 1400, 160
_PICTURE_BYTES = 600_000  # A picture that would be larger is saved at a lower JPEG quality.


def embedded_sheets(folder: RunFolder, best: dict[str, CardSummary], max_bytes: int) -> list[dict[str, Any]]:
    """Returns the newest sample sheet as a data URL, and as many more as fit in `max_bytes`.

    The best epochs' sheets are taken first, and then others, evenly spread.
    """
    paths = folder.sample_sheets()
    best_for = {epoch: [name for name, card in best.items() if card.epoch == epoch] for epoch in paths}
    waiting, urls = list(paths), dict[int, str]()
    while waiting and len(urls) < _MAX_SHEETS:
        epoch = max(waiting, key=lambda e: (bool(urls and best_for[e]), min((abs(e - u) for u in urls), default=e)))
        waiting.remove(epoch)
        if url := picture_url(paths[epoch]):
            if (max_bytes := max_bytes - len(url)) < 0 and urls:
                break
            urls[epoch] = url
    return [{"epoch": epoch, "best_for": best_for[epoch], "url": urls[epoch]} for epoch in sorted(urls)]


def embedded_strips(plate: "Plate", max_bytes: int) -> list[tuple[str, str]]:
    """Returns labelled rows of pictures as data URLs: the inputs, the truths, and as many models' results as fit."""

    def strip(label: str, pictures: list[np.ndarray], window: Window) -> tuple[str, str]:
        tiles = []
        for example, picture in zip(plate.examples, pictures, strict=True):
            sides = np.multiply(picture.shape[:2], (example.aspect, 1))
            tiles.append(as_rgb8(in_square(window.shown(picture), sides / sides.max(), _TILE_SIDE)))
        image = Image.fromarray(np.hstack(list(np.pad(tiles, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=255))))
        return label if window.is_natural else f"{label}, {window}", picture_url(image) or ""

    window = plate.result_window
    strips = [
        strip("input", plate.inputs, plate.input_window),
        *([strip("truth", plate.truths, window)] if plate.truths else []),
    ]
    for number, (label, results) in enumerate(plate.results.items()):
        strips.append(strip(label, results, window))
        if sum(len(url) for _, url in strips) > max_bytes and number:
            return strips[:-1]
    return strips


def picture_url(picture: Path | Image.Image) -> str | None:
    """Returns the picture as a JPEG in a data URL, or None if it cannot be read."""
    try:
        if isinstance(picture, Path):
            picture = open_any_size(io.BytesIO(picture.read_bytes()))
        image = picture.convert("RGB")
    except OSError:
        return None
    image.thumbnail((_SHEET_WIDTH, 4 * _SHEET_WIDTH))
    for quality, subsampling in ((88, 0), (75, 2), (40, 2)):
        image.save(jpeg := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        if jpeg.tell() <= _PICTURE_BYTES:
            break
    return data_url(jpeg.getvalue(), "image/jpeg")


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
