"""Translates a 360° photo without a seam: the network sees beyond each edge, and the two overlaps are blended."""

from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import cast
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.reader import Picture

_RIM = 1 / 8  # Of the width, on each side. Its inner half is blended, and its outer half is only context.


def wrapped(picture: Picture) -> Picture:
    """Returns a 360° photo with each edge continued by the other. Any other picture is returned itself."""
    (height, width), reader = picture.stored_shape, picture.reader
    if width < 1.9 * height or not reader.is_plain or isinstance(reader, Half) or not Original.of(reader).wraps_around:
        return picture
    rim = int(width * _RIM)
    grid = picture.grid.resized((height, width)).part(Region.of((height, width + 2 * rim), (0, -rim)))
    return replace(picture, values=np.pad(picture.values, [(0, 0), (rim, rim), (0, 0)], mode="wrap"), grid=grid)


def joined(result: np.ndarray, picture: Picture, wider: Picture, is_labels: bool) -> np.ndarray:
    """Cuts the result of `wider`, which is `wrapped(picture)`, back to the picture's extent."""
    if wider is picture:
        return result
    rim = round(result.shape[1] * (1 - picture.stored_shape[1] / wider.stored_shape[1]) / 2)
    width, reach = result.shape[1] - 2 * rim, 0 if is_labels else rim // 2
    whole, around = result[:, rim : rim + width].copy(), np.arange(-reach, reach)
    weight = ((around + reach + 0.5) / max(1, 2 * reach)).astype(np.float32)[:, None]
    whole[:, around] = cast(
        weight * result[:, rim + around] + (1 - weight) * result[:, rim + width + around], result.dtype
    )
    return whole
