"""Translates images from Python."""

import os
from typing import Literal

import numpy as np

from cyclegan_runner._internal.results.inference.generator import Generator
from cyclegan_runner._internal.results.inference.inputs import AnyImage, as_picture
from cyclegan_runner._internal.results.inference.saved import Saved, load_model
from cyclegan_runner._internal.services.runs.find_model import find_model
from cyclegan_runner.utils.errors import UsageError

__all__ = ["ImageTranslator"]


class ImageTranslator:
    """A trained generator, to be called on images of any size. Several threads may call it.

    Example:
        translate = cyclegan_runner.load("experiments/demo", "a2b")
        Image.fromarray(translate("cat.jpg")).save("outlined.png")
    """

    def __init__(self, saved: Saved, half: bool = False) -> None:
        self._generator = Generator(saved, half)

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
        self, pixels: AnyImage, scale: Literal["trained", "native"] = "trained", tile: int | None = None
    ) -> np.ndarray:
        """Returns a (height, width, channels) array of the input's size, in the target domain's pixel type.

        Args:
            pixels: A file's path, a PIL image, or an array of (height, width) or (height, width, channels). Floats
                run from 0 to 1, unless the model was trained with a `dataset.value_range`.
            scale: "trained" shows the network the image at the scale of its training, and "native" every pixel.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.
        """
        if scale not in ("trained", "native"):
            raise UsageError(f'scale is {scale!r}, but should be "trained" or "native".')
        if tile and tile < 0:
            raise UsageError(f"tile is {tile}, but should be a number of pixels.")
        picture = as_picture(pixels, self._generator.source, self._generator.reading())
        return self._generator([picture], scale, tile)[0]
