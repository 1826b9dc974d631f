"""Reads one picture: from a file of any kind, from Pillow, or from an array."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.images.decoded import Decoded, ImageError, decoding, finished
from cyclegan_runner._internal.services.images.formats.opening import open_file
from cyclegan_runner._internal.services.images.formats.photo import decode_pillow, usual_alpha
from cyclegan_runner._internal.services.images.formats.reader import Reader, Reading
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

__all__ = ["ImageError", "read_image"]


def read_image(path: str | os.PathLike[str], channels: int = 3, max_megapixels: float = MAX_MEGAPIXELS) -> np.ndarray:
    """Reads an image file as an upright (height, width, channels) array, in the file's own pixel type.

    The content decides the format, and not the name. Grey, colour and transparency are converted to `channels`.
    Of a stack, a volume or a video it reads the first plane, with a warning.
    Raises `ImageError` for a file that is damaged, cannot have that many channels, or is over `max_megapixels`.
    """
    return first_plane(open_file(Path(path), Reading(channels, max_megapixels, pages="fitting")))


def first_plane(reader: Reader) -> np.ndarray:
    if reader.count > 1:
        log.warning(
            "%s has %d slices or frames, and only the first is read. The translate command takes them all.",
            *(reader.path, reader.count),
        )
    return reader.plane()


def from_pillow(image: Image.Image, channels: int) -> np.ndarray:
    """What `read_image` would give for the same picture in a file."""
    with decoding():
        return finished(decode_pillow(image), channels)


def from_array(pixels: np.ndarray, channels: int) -> np.ndarray:
    """What `read_image` would give for a PNG of this (height, width, channels) array."""
    return finished(Decoded(pixels, usual_alpha(pixels)), channels)
