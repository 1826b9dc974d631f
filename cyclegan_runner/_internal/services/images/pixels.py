"""Between the pixels in a file and the −1…1 values that a network sees."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from cyclegan_runner._internal.services.images.decoded import cast, type_range

Box = tuple[float, float, float, float]  # Left, top, right, bottom.


@dataclass(frozen=True)
class PixelFormat:
    """How one domain's images are stored."""

    channels: int = 3
    dtype: str = "uint8"
    value_range: tuple[float, float] | None = None  # None: that of each file's own type.
    own_range: bool = False  # Each input is scaled by its own percentiles, and `value_range` is a typical one's.
    classes: tuple[tuple[float, ...], ...] | None = None  # A label map's colours.
    data_channels: bool = False  # They are not red, green, blue and alpha.

    def with_range(self, value_range: tuple[float, float]) -> "PixelFormat":
        return replace(self, value_range=value_range, own_range=False)

    def to_network(self, pixels: np.ndarray, source_type: np.dtype | None = None) -> np.ndarray:
        """`source_type` is the file's, if resizing has since changed it."""
        low, high = self.value_range or type_range(source_type or pixels.dtype)
        values = pixels.astype(np.float32)
        values -= np.float32((low + high) / 2)
        values *= np.float32(2 / (high - low))
        return np.clip(values, -1, 1, out=values)

    def from_network(self, values: np.ndarray) -> np.ndarray:
        low, high = self.value_range or type_range(self.dtype)
        pixels = (np.clip(values, -1, 1) + 1) * np.float32((high - low) / 2) + np.float32(low)
        return cast(_snapped(pixels, np.array(self.classes)) if self.classes else pixels, self.dtype)

    def for_display(self, pixels: np.ndarray) -> np.ndarray:
        """As 8-bit RGB, for a format that holds nothing else."""
        return as_rgb(pixels if self.dtype == "uint8" else PixelFormat().from_network(self.to_network(pixels)))

    def is_colour(self, input_is_colour: bool) -> bool:
        """Whether a TIFF should call the channels RGB or RGBA. Older models do not say, so the input does."""
        return not self.data_channels and (self.channels == 3 or (self.channels == 4 and input_is_colour))


def percentile_range(values: np.ndarray) -> tuple[float, float]:
    """The 0.5th and 99.5th percentiles; or, if almost all values are the same, the lowest and the highest."""
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + max(1, abs(low))


def _snapped(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    nearest, least = np.zeros(pixels.shape[:-1], np.uint8), np.full(pixels.shape[:-1], np.inf)
    for number, colour in enumerate(classes):
        distance = np.square(pixels - colour).sum(axis=-1)
        nearest[distance < least], least = number, np.minimum(distance, least)
    return np.asarray(classes[nearest])


def resize(pixels: np.ndarray, size: tuple[int, int], box: Box | None = None, nearest: bool = False) -> np.ndarray:
    """To (height, width), bicubic and antialiased unless `nearest`. Bicubic makes all but 8-bit RGB float32."""
    if box is None and pixels.shape[:2] == size:
        return pixels
    if box and not np.mod(box, 1).any() and (box[3] - box[1], box[2] - box[0]) == size:
        return pixels[int(box[1]) : int(box[3]), int(box[0]) : int(box[2])]
    if nearest:
        left, top, right, bottom = box or (0, 0, pixels.shape[1], pixels.shape[0])
        rows, columns = (
            (start + (np.arange(count) + 0.5) * (end - start) / count).astype(int)
            for start, end, count in ((top, bottom, size[0]), (left, right, size[1]))
        )
        return pixels[np.ix_(rows, columns)]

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
