"""A run's sample sheets, as pictures inside a page."""

import base64
import io
from pathlib import Path
from typing import Any

from PIL import Image

from cyclegan_runner._internal.services.pictures.formats.pillow import open_any_size
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_file import CardSummary

_MAX_SHEETS, _SHEET_WIDTH, _STRIP_WIDTH = 30, 1400, 1000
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


def embedded_strips(rows: list[tuple[str, Image.Image]], max_bytes: int) -> list[tuple[str, str]]:
    """Returns labelled rows of images as data URLs: the first two, and as many more as fit in `max_bytes`."""
    strips: list[tuple[str, str]] = []
    for label, image in rows:
        url = picture_url(image, _STRIP_WIDTH) or ""
        if (max_bytes := max_bytes - len(url)) < 0 and len(strips) >= 2:
            break
        strips.append((label, url))
    return strips


def picture_url(picture: Path | Image.Image, max_width: int = _SHEET_WIDTH) -> str | None:
    """Returns the picture as a JPEG in a data URL, or None if it cannot be read."""
    try:
        if isinstance(picture, Path):
            picture = open_any_size(io.BytesIO(picture.read_bytes()))
        image = picture.convert("RGB")
    except OSError:
        return None
    image.thumbnail((max_width, 4 * max_width))
    for quality, subsampling in ((88, 0), (75, 2), (40, 2)):
        image.save(jpeg := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
        if jpeg.tell() <= _PICTURE_BYTES:
            break
    return data_url(jpeg.getvalue(), "image/jpeg")


def data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
