"""Translates images from Python: takes a path, a PIL image or an array, and returns an array."""

import functools
import os
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cyclegan_runner._internal.results.inference.cautions import InputWatch
from cyclegan_runner._internal.results.inference.generator import Generator, Scale
from cyclegan_runner._internal.results.inference.saved import Saved, load_model
from cyclegan_runner._internal.results.inference.uncertainty import UncertaintyMapper
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding, type_range
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.formats.pillow import decode_pillow
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Readable, Reader, Reading
from cyclegan_runner._internal.services.pictures.single import one_picture, picture_of
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner.utils.errors import UsageError

__all__ = ["ImageTranslator"]
AnyImage = str | os.PathLike[str] | Image.Image | ArrayLike


class ImageTranslator:
    """A trained generator, to be called on images of any size. Several threads may call it.

    Example:
        translate = cyclegan_runner.load("experiments/demo", "a2b")
        Image.fromarray(translate("cat.jpg")).save("outlined.png")
    """

    def __init__(self, saved: Saved, half: bool = False) -> None:
        self._saved, self._half, self._generator = saved, half, Generator(saved, half)
        self._inputs = InputWatch(self._generator)

    @classmethod
    def open(
        cls, model: str | os.PathLike[str], direction: str | None = None, *, half: bool = False
    ) -> "ImageTranslator":
        """Opens a run folder, a checkpoint folder or a `.keras` file, as `cyclegan_runner.load` does."""
        return cls(load_model(*find_model(os.fspath(model), direction)), half)

    @property
    def channels(self) -> int:
        """How many channels the network takes. Grey, colour and transparent inputs are converted to that."""
        return self._generator.source.channels

    def __call__(
        self, pixels: AnyImage, scale: Literal["full", "trained", "native"] = "full", tile: int | None = None
    ) -> np.ndarray:
        """Returns a (height, width, channels) array of the input's size, in the target domain's pixel type.

        For the file of a volume or a stack it returns (planes, height, width, channels).

        Args:
            pixels: A file's path, a PIL image, or an array of (height, width) or (height, width, channels). Floats
                run from 0 to 1, unless the model was trained with a `dataset.value_range`.
            scale: "trained" shows the network the image at the scale of its training, and enlarges the result.
                "full" adds the image's fine detail to that, if it belongs there. With "native" it sees every pixel.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.
        """
        return self._through(self._generator, pixels, scale, tile)

    def uncertainty(
        self, pixels: AnyImage, scale: Literal["full", "trained", "native"] = "full", tile: int | None = None
    ) -> np.ndarray:
        """The expected error of each value that a call with the same arguments returns, in the same type and units."""
        return self._through(self._mapper, pixels, scale, tile)

    @functools.cached_property
    def _mapper(self) -> UncertaintyMapper:
        mapper = UncertaintyMapper(self._saved, self._half)
        mapper.say_what_it_shows()
        return mapper

    def _through(self, generator: Generator, pixels: AnyImage, scale: Scale, tile: int | None) -> np.ndarray:
        if scale not in ("full", "trained", "native"):
            raise UsageError(f'scale is {scale!r}, but should be "full", "trained" or "native".')
        if tile and tile < 0:
            raise UsageError(f"tile is {tile}, but should be a number of pixels.")
        try:
            source = _readable(pixels, generator.source, generator.reading())
            self._inputs.look_at(source)
            if isinstance(source, Reader):
                return np.stack(list(generator.slabs(source, scale, tile)))
            return generator([source], scale, tile)[0]
        except ImageError as error:
            raise UsageError(f"{pixels if isinstance(pixels, str | os.PathLike) else 'the image'}: {error}.") from None


def _readable(image: AnyImage, trained_on: Intensity, reading: Reading) -> Readable:
    """A reader for a volume, and otherwise a picture whose pixel type says which values are black and white."""
    if isinstance(image, str | os.PathLike):
        reader = open_file(Path(os.path.expanduser(image)), reading)
        return reader if reader.plane_count > 1 and not reader.is_film else one_picture(reader)
    if isinstance(image, Image.Image):
        with decoding():
            decoded = decode_pillow(image)
        if image.mode not in ("I", "F"):  # These two may hold any range.
            return picture_of(decoded, trained_on.channels)
        image = picture_of(decoded, 1).values
    return picture_of(_with_known_range(_with_three_axes(image, trained_on), trained_on), trained_on.channels)


def _with_three_axes(picture: ArrayLike, trained_on: Intensity) -> np.ndarray:
    array = np.asarray(picture)
    if array.dtype.kind not in "buif":
        raise UsageError(f"the image is a {type(picture).__name__}. Pass a path, a PIL image or an array of numbers.")
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > max(4, trained_on.channels)):
        raise UsageError(
            f"the image's shape is {array.shape}. Pass one image, as (height, width) or "
            f"(height, width, {trained_on.channels}): channels come last, and there is no batch axis."
        )
    return np.atleast_3d(array)


def _with_known_range(array: np.ndarray, trained_on: Intensity) -> np.ndarray:
    if array.dtype == bool:
        return array * np.uint8(255)
    is_float, trained_type = array.dtype.kind == "f", np.dtype(trained_on.dtype)
    if trained_on.value_range or array.dtype in (np.uint8, np.uint16, trained_type) or not array.size:
        return array
    low, high = array.min().item(), array.max().item()
    if not np.isfinite([low, high]).all():
        raise ImageError("holds NaN or infinite values")
    if is_float and (trained_type.kind == "f" or _runs_from_0_to_1(array)):
        return array
    black, white = type_range(trained_type)
    is_whole = trained_type.kind != "f" and (not is_float or np.array_equal(array, np.rint(array)))
    # For a 16-bit model, values up to 255 could be a dark picture or an 8-bit one.
    if is_whole and black <= low and high <= white and (white <= 255 or high > 255):
        return array.astype(trained_type)
    own_black, own_white = type_range(array.dtype)
    if not is_float and high - low > (own_white - own_black) / 10:  # The values span much of their own type's range.
        return array
    raise UsageError(
        f"the image's {array.dtype} values run from {low:g} to {high:g}, so it is unclear which are black and white. "
        "Pass uint8 (0 to 255), uint16 (0 to 65535) or floats from 0 to 1: such as image / 255, or (image + 1) / 2."
    )


def _runs_from_0_to_1(array: np.ndarray) -> bool:
    """Resizing or sharpening takes a picture a little outside that range, and its sharpest edges further."""
    outside = np.abs(array - 0.5) - 0.5
    return bool(outside.max() <= 0.25 and np.mean(outside > 0.1) < 0.02)
