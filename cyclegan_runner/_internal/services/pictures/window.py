"""Which values a picture shows as black and as white. A measurement's whole range would hide its tissue."""

import math
from typing import NamedTuple

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.intensity import MOST_MEASURED, Intensity

_LEVEL, _WIDTH, _AIR = 40, 400, -600  # In HU: radiology's window for soft tissue, and where the body ends.


class Window(NamedTuple):
    """The values that are shown as black and as white: for all channels, or for each of the first three."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    unit: str = ""
    is_natural: bool = False
    """Whether it is an ordinary picture's own black and white, which need not be stated."""

    @classmethod
    def of(cls, values: np.ndarray, intensity: Intensity) -> "Window":
        """Chooses the window for a domain's values, which are (…, channels)."""
        if intensity.is_ct:
            some = values.ravel()[:: values.size // MOST_MEASURED | 1]
            usual = float(np.median(some[some > _AIR])) if some.max() > _AIR else 0
            level = _LEVEL if abs(usual - _LEVEL) < 0.4 * _WIDTH else round(usual, -1)  # A cone-beam CT may be far off.
            return cls((level - _WIDTH / 2,), (level + _WIDTH / 2,), intensity.unit)
        if intensity.classes and intensity.channels == 1:
            return cls((0,), (max(1, *np.ravel(intensity.classes).tolist()),))
        if not (intensity.value_range or intensity.own_range or intensity.data_channels):
            black, white = type_range(values.dtype)
            return cls((black,), (white,), intensity.unit, is_natural=True)
        pixels = values.reshape(-1, values.shape[-1])[:, :3]
        low, high = np.percentile(pixels[:: len(pixels) // MOST_MEASURED | 1], [0.5, 99.5], axis=0)
        width = np.where(high > low, high - low, np.maximum(1, np.abs(low)))
        # The room below keeps the darkest tissue apart from the background.
        bottom = np.where(low >= 0, np.maximum(0, low - width / 8), low - width / 8)
        ends = (tuple(map(_rounded, end.tolist(), width.tolist())) for end in (bottom, low + width))
        return cls(next(ends), next(ends), intensity.unit)

    def error_scale(self, errors: np.ndarray | None = None) -> float:
        """Returns the difference that gets the full colour in a map: half the window, or less if the `errors` are."""
        scale = np.max(np.subtract(self.high, self.low)) / 2
        usual = (
            0 if errors is None else np.percentile(np.abs(errors).ravel()[:: errors.size // MOST_MEASURED | 1], 99.5)
        )
        return float(f"{min(scale, usual or scale):.1g}")

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Returns up to three channels of the values in −1…1."""
        low, high = np.array([self.low, self.high], np.float32)
        return np.asarray(np.clip(2 * (values[..., :3].astype(np.float32) - low) / (high - low) - 1, -1, 1))

    def __str__(self) -> str:
        ranges = ", ".join(f"{low:g} to {high:g}" for low, high in zip(self.low, self.high, strict=True))
        return f"{ranges} {self.unit}".rstrip()


def _rounded(value: float, width: float) -> float:
    """Rounds to a hundredth of the window's width, or so."""
    return round(value, 1 - math.floor(math.log10(width))) + 0.0
