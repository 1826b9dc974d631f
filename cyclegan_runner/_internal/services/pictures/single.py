"""Reads one picture: from a file of any kind, from Pillow, or from an array."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.formats.photo import Photo
from cyclegan_runner._internal.services.pictures.formats.pillow import usual_alpha
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader, Reading
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

__all__ = ["ImageError", "read_image"]


def read_image(
    path: str | os.PathLike[str], channels: int = 3, max_megapixels: float = MAX_MEGAPIXELS, plane: int | None = None
) -> np.ndarray:
    """Reads an image file as an upright (height, width, channels) array, in the file's own pixel type.

    The content decides the format, and not the name. Grey, colour and transparency are converted to `channels`.

    Args:
        path: The file to read.
        channels: How many channels to return: 1 for grey, 3 for RGB, 4 for RGBA, or the file's own number.
        max_megapixels: The largest picture to decode.
        plane: Which slice or frame to read, from 0. A stack or a volume needs it. Of a video, the default is the first
            frame, with a warning.

    Returns:
        The pixels, not scaled to −1…1: for example uint8 in 0…255 for a JPEG, or Hounsfield units for a CT.

    Raises:
        ImageError: The file is missing or damaged, cannot have that many channels, or is over `max_megapixels`; or
            `plane` is needed, or is out of range.

    Example:
        photo = cr.read_image("horse.jpg")
        ct_slice = cr.read_image("ct.nii.gz", channels=1, plane=40)
    """
    return one_picture(open_file(Path(path), Reading(channels, max_megapixels, pages="fitting")), plane).values


def one_picture(reader: Reader, plane: int | None = None) -> Picture:
    """Reads one plane. A stack or volume needs `plane`; a video defaults to its first frame, with a warning."""
    count = reader.plane_count
    if plane is None and count > 1 and reader.format.is_video:
        log.warning(
            "%s has %d frames, and only the first is read. The translate command takes all.", reader.path, count
        )
    elif (plane is None and count > 1) or not 0 <= (plane or 0) < count:
        raise ImageError(f"has {count} plane(s). Say which to read, from plane=0 to plane={count - 1}")
    return reader.picture(plane or 0)


def picture_of(pixels: np.ndarray | Decoded, channels: int) -> Picture:
    """Treats pixels from a program as if they had been read from a PNG. An array is (height, width, channels)."""
    return _InMemory(
        pixels if isinstance(pixels, Decoded) else Decoded(pixels, usual_alpha(pixels)), channels
    ).picture()


class _InMemory(Photo):
    """A reader of pixels that come from a program, and not from a file."""

    def __init__(self, decoded: Decoded, channels: int) -> None:
        Reader.__init__(self, Path(), Reading(channels))
        self.label = "array"
        self.grid, self._decoded = Grid.plain(decoded.pixels.shape[:2]), decoded

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        yield self._decoded
