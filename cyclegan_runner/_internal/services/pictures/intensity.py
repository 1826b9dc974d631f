"""Converts between the values in a file and the −1…1 that a network sees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import cast, type_range

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.pictures.reader import Readable


Bound = float | tuple[float, ...]  # One value for all channels, or one for each.
Range = tuple[Bound, Bound]  # Low and high.
MOST_MEASURED = 2**20  # How many of a channel's values its percentiles are taken from.
SPIKE = 4  # A pixel that is this many times as bright as all its neighbours is a hot one. No lens draws so sharply.
_UNITS = {"BQML": "Bq/ml", "GML": "SUV", "GY": "Gy", "CNTS": "counts", "CPS": "counts/s"}  # By DICOM's codes.


@dataclass(frozen=True)
class Intensity:
    """What the values of one domain's pictures mean. Model cards store these fields, under these names."""

    channels: int = 3
    dtype: str = "uint8"
    value_range: Range | None = None
    """The values that become −1 and 1. None means black and white in each file's own pixel type."""
    own_range: bool = False
    """Whether each input is scaled by its own percentiles. `value_range` is then a typical file's, for results."""
    classes: tuple[tuple[float, ...], ...] | None = None
    """For label maps: the colour of each class."""
    data_channels: bool = False
    """Whether the channels are measurements, such as stains or bands, and not red, green, blue and alpha."""
    per_channel: bool = False
    """With `own_range`, whether each channel is scaled apart, by the percentiles of its foreground."""
    open_ended: bool = False
    """Whether values above the range are kept, as more than 1. Percentiles would cut off the brightest spots."""
    bounds: tuple[float, float] | None = None
    """In the network's units, how far values beyond the range are kept. Those further out are padding."""
    meaning: Mapping[str, Any] = field(default_factory=dict)
    """What the domain's files say that their values are: the entries of `Reader.meaning` that most of them share."""

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value of a result, in any channel."""
        low, high = self.value_range or type_range(self.dtype)
        return float(np.min(low)), float(np.max(high))

    @property
    def reach(self) -> tuple[float, float]:
        """The lowest and the highest value that is kept, in the network's units."""
        return self.bounds or (-1, math.inf if self.open_ended else 1)

    @property
    def is_labels(self) -> bool:
        return bool(self.classes)

    @property
    def is_ct(self) -> bool:
        """Whether the values are Hounsfield units. Eight bits are only a picture of a CT."""
        return self.meaning.get("modality") == "CT" and self.dtype != "uint8"

    @property
    def unit(self) -> str:
        """What the values are measured in, for text. It is empty if the files do not say."""
        if self.is_ct:
            return "HU"
        return _UNITS.get(self.meaning.get("units", ""), "grey levels" if self.dtype == "uint8" else "")

    @property
    def origin(self) -> str:
        """The words with which a result's header begins to describe it."""
        return "Uncertainty of synthetic" if self.meaning.get("is_uncertainty") else "Synthetic"

    def fitted_to(self, source: "Readable") -> "Intensity":
        """Returns this intensity with its range fixed for one picture or file, so that all parts are scaled alike."""
        if self.own_range:
            value_range = source.foreground_range if self.per_channel else source.percentiles
            return replace(self, value_range=value_range, own_range=False)
        return self if self.value_range else replace(self, value_range=type_range(source.dtype))

    def clipped(self, pixels: np.ndarray) -> np.ndarray:
        """Clips pixels to the range.

        Call it before resampling, or a step far outside the range, such as a CT's padding, rings into the range.
        """
        low, high = np.array(self.value_range or type_range(pixels.dtype), np.float32)
        if self.bounds and ((pixels < low).any() or (pixels > high).any()):
            return np.asarray(low + (self.to_network(pixels) + 1) * ((high - low) / 2))
        high = np.float32(np.inf) if self.open_ended else high
        black, white = type_range(pixels.dtype) if pixels.dtype.kind != "f" else (-np.inf, np.inf)
        return pixels if (low <= black).all() and (high >= white).all() else np.clip(pixels, low, high)

    def to_network(self, pixels: np.ndarray) -> np.ndarray:
        """Scales a file's pixels to float32 in −1…1. Only with `open_ended` or `bounds` can they leave it."""
        low, high = np.array(self.value_range or type_range(pixels.dtype), float)
        values = pixels.astype(np.float32)
        values -= np.float32((low + high) / 2)
        values *= np.float32(2 / (high - low))
        if not self.bounds:
            return np.clip(values, *self.reach, out=values)
        if values.max() > 1:
            is_spike = values + 1 > SPIKE * (brightest_neighbour(values) + 1) if values.ndim > 2 else False
            values[(values > 1) & (is_spike | (values > self.bounds[1]))] = 1
        values[values < self.bounds[0]] = -1
        return values

    def from_network(self, values: np.ndarray) -> np.ndarray:
        """Converts a network's −1…1 to the domain's range and pixel type, and labels to their nearest class."""
        low, high = np.array(self.value_range or type_range(self.dtype), float)
        pixels = (np.clip(values, *self.reach) + 1) * np.float32((high - low) / 2) + np.float32(low)
        return self.as_stored(pixels)

    def as_stored(self, pixels: np.ndarray) -> np.ndarray:
        """Converts values in the domain's units to its pixel type, and labels to their nearest class."""
        return cast(_nearest_class(pixels, np.array(self.classes)) if self.classes else pixels, self.dtype)

    def for_display(self, pixels: np.ndarray) -> np.ndarray:
        """Returns pixels of this domain as 8-bit RGB, for formats that hold nothing else."""
        return as_rgb(pixels) if self.dtype == "uint8" else as_rgb8(self.to_network(pixels))

    def is_colour(self, input_is_colour: bool) -> bool:
        """Whether a TIFF should call the channels RGB or RGBA. Four channels follow the input's example."""
        return not self.data_channels and (self.channels == 3 or (self.channels == 4 and input_is_colour))


def brightest_neighbour(values: np.ndarray) -> np.ndarray:
    """Returns the highest of each pixel's four neighbours. `values` are (…, rows, columns, channels)."""
    around = np.pad(values, [*[(0, 0)] * (values.ndim - 3), (1, 1), (1, 1), (0, 0)], "reflect")
    rows = np.maximum(around[..., :-2, 1:-1, :], around[..., 2:, 1:-1, :])
    return np.asarray(np.maximum(rows, np.maximum(around[..., 1:-1, :-2, :], around[..., 1:-1, 2:, :])))


def percentile_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the 0.5th and 99.5th percentiles; or, if almost all values are the same, the lowest and the highest."""
    low, high = np.percentile(values, [0.5, 99.5]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + max(1, abs(low))


def foreground_range(pixels: np.ndarray) -> Range:
    """Returns each channel's low and high, which neither an outlier nor padding moves. `pixels` is (…, channels)."""
    pixels = pixels.reshape(-1, pixels.shape[-1])
    lows, highs = zip(*map(_foreground_range, pixels[:: len(pixels) // MOST_MEASURED | 1].T), strict=True)
    return lows, highs


def _foreground_range(values: np.ndarray) -> tuple[float, float]:
    # Padding and background are 0, or the value that one end of the histogram has.
    bottom, top = _trimmed_ends(values)
    inner = values[~np.isin(values, [0, bottom, top])]
    low, high = _trimmed_ends(inner) if inner.size else (0, 0)
    if low == high:  # A picture of a few flat values.
        low, high = percentile_range(values)
    elif high < top <= 2 * high - low:  # So near the rest, it is the brightest material and not padding.
        high = top
    # Magnitudes start at 0. That keeps a background of 0 apart from the darkest tissue, whether or not there is any.
    return 0 if 0 < low < high / 2 else low, high


def _trimmed_ends(values: np.ndarray) -> tuple[float, float]:
    """Returns the 0.1st and 99.9th percentiles, rounded inwards to values that occur."""
    return float(np.percentile(values, 0.1, method="higher")), float(np.percentile(values, 99.9, method="lower"))


def as_rgb(values: np.ndarray) -> np.ndarray:
    """Returns (…, channels) as three channels for display: grey repeated, or the first three."""
    count = values.shape[-1]
    return values[..., [0, 0, 0] if count == 1 else [0, 1, 0] if count == 2 else [0, 1, 2]]


def as_rgb8(values: np.ndarray) -> np.ndarray:
    """Converts a network's (…, channels) in −1…1 to 8-bit RGB."""
    return Intensity().from_network(as_rgb(np.nan_to_num(values)))


def _nearest_class(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    nearest, least = np.zeros(pixels.shape[:-1], np.uint8), np.full(pixels.shape[:-1], np.inf)
    for number, colour in enumerate(classes):
        distance = np.square(pixels - colour).sum(axis=-1)
        nearest[distance < least], least = number, np.minimum(distance, least)
    return np.asarray(classes[nearest])
