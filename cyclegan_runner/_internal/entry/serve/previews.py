"""A picture as the page shows it: in its true proportions, and in a window that the visitor can change."""

import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity, as_rgb8
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.services.pictures.window import Window

_LONGEST_SIDE = 1024


class Preview(NamedTuple):
    """Up to three channels of a picture, in square pixels and in its file's own values."""

    values: np.ndarray
    window: Window

    @classmethod
    def of(cls, picture: Picture, intensity: Intensity, window: Window | None = None) -> "Preview":
        sides = np.multiply(picture.grid.shape, picture.grid.spacing) / min(picture.grid.spacing)
        shape = np.maximum(1, np.rint(sides * min(1, _LONGEST_SIDE / sides.max()))).astype(int)
        values = resample(
            picture.values[..., :3], Region.of(picture.stored_shape), tuple(shape.tolist()), intensity.is_labels
        )
        return cls(values, window or Window.of(picture.values, intensity))

    def image(self) -> Image.Image:
        return Image.fromarray(as_rgb8(self.window.shown(self.values)))

    def about(self) -> dict[str, Any] | None:
        """Returns what the browser needs to draw `raw` in another window. None for an ordinary picture."""
        return None if self.window.is_natural else self.window._asdict() | {"shape": self.values.shape}

    def raw(self) -> bytes:
        return b"" if self.window.is_natural else self.values.astype("<f4").tobytes()


def as_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
