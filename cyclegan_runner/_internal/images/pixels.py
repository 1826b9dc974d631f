"""Between the pixels in a file and the −1…1 values that a network sees."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cyclegan_runner._internal.images.images import cast, type_range

Box = tuple[float, float, float, float]  # Left, top, right, bottom.


@dataclass(frozen=True)
class PixelFormat:
    """How one domain's images are stored."""

    channels: int = 3
    dtype: str = "uint8"
    value_range: tuple[float, float] | None = None  # None: that of each file's own type.

    def to_network(self, pixels: np.ndarray, source_type: np.dtype | None = None) -> np.ndarray:
        """`source_type` is the file's, if resizing has since changed it."""
        low, high = self.value_range or type_range(source_type or pixels.dtype)
        values = pixels.astype(np.float32)
        values -= np.float32((low + high) / 2)
        values *= np.float32(2 / (high - low))
        return np.clip(values, -1, 1, out=values)

    def from_network(self, values: np.ndarray) -> np.ndarray:
        low, high = self.value_range or type_range(self.dtype)
        return cast((np.clip(values, -1, 1) + 1) * np.float32((high - low) / 2) + np.float32(low), self.dtype)


def resize(pixels: np.ndarray, size: tuple[int, int], box: Box | None = None) -> np.ndarray:
    """Bicubic and antialiased, to (height, width). 8-bit RGB stays so; all else becomes float32."""
    if box is None and pixels.shape[:2] == size:
        return pixels

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BICUBIC, box))

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return resized(pixels)
    return np.stack([resized(pixels[..., channel].astype(np.float32)) for channel in range(pixels.shape[2])], axis=2)


def cover_scale(size: tuple[int, ...], crop: tuple[int, int]) -> float:
    """The factor at which an image of that size just covers the crop."""
    return max(crop[0] / size[0], crop[1] / size[1])


def as_rgb(values: np.ndarray) -> np.ndarray:
    """(…, channels) in −1…1 as three channels to look at: grey repeated, or the first three."""
    count = values.shape[-1]
    return values[..., [0, 0, 0] if count == 1 else [0, 1, 0] if count == 2 else [0, 1, 2]]
