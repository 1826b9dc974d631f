"""A small regression from inputs to targets. It measures in milliseconds what flips or a scale would cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

Turn = Callable[[np.ndarray], np.ndarray]  # Takes (pixels, rows, columns, features).
_STEPS = (1, 3, 9)  # The distances in pixels between the 3 × 3 samples at each scale.
_PIXELS, _HIDDEN, _RIDGE, _MOST_CHANNELS = 12_000, 128, 1e-3, 4


@dataclass(frozen=True)
class Patch:
    """The same part of an input and of its target, as (rows, columns, channels) in the files' own values."""

    given: np.ndarray
    wanted: np.ndarray
    own_ranges: tuple[np.ndarray, np.ndarray]
    """The low and high of each whole file's channels."""


@dataclass(frozen=True)
class Errors:
    """Root-mean-square errors on patches that the probe was not fitted to, as shares of a constant's error."""

    as_scaled: float
    in_units: float
    """Of results in a typical file's range, against the target's own values."""


class Probe:
    """Fits ridge regressions on random features of each pixel's surroundings."""

    def __init__(self, patches: Sequence[Patch]) -> None:
        """Samples pixels of at least three patches. Neighbours in the list may be of one case."""
        rng, each = np.random.default_rng(0), _PIXELS // len(patches)
        places = [tuple(rng.integers(patch.given.shape[:2], size=(each, 2)).T) for patch in patches]
        given, wanted = (_some_channels(side) for side in (patches[0].given, patches[0].wanted))
        self._given = np.concatenate([_around(p.given[..., given], *at) for p, at in zip(patches, places, strict=True)])
        self._wanted = np.concatenate([p.wanted[at][:, wanted] for p, at in zip(patches, places, strict=True)])
        self._ranges = [
            np.repeat(np.array([patch.own_ranges[side][:, channels] for patch in patches], np.float32), each, axis=0)
            for side, channels in enumerate((given, wanted))
        ]
        self._thirds = np.repeat(np.arange(len(patches)) * 3 // len(patches), each)

    def errors(self, own_range: str = "", turn: Turn | None = None) -> Errors:
        """Measures the errors if the domains in `own_range` are scaled file by file, or half the pixels are turned."""
        (low_a, high_a), (low_b, high_b) = (
            np.moveaxis(ranges if domain in own_range else np.median(ranges, axis=0, keepdims=True), 1, 0)
            for domain, ranges in zip("ab", self._ranges, strict=True)
        )
        given = (self._given - low_a[:, None, None, None]) / (high_a - low_a)[:, None, None, None]
        given = np.clip(given, -1, 8).reshape(*given.shape[:3], -1)
        wanted = np.clip((self._wanted - low_b) / (high_b - low_b), -1, 8)
        given = (given - given.mean(axis=(0, 1, 2))) / (given.std(axis=(0, 1, 2)) + 1e-9)
        seen = features = _features(given)
        if turn:
            seen = features.copy()
            seen[::2] = _features(turn(given[::2]))
        found = self._predicted(seen, features, wanted)
        low, high = np.median(self._ranges[1], axis=0)
        return Errors(_relative(found, wanted), _relative(low + found * (high - low), self._wanted))

    def _predicted(self, seen: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Predicts each third of the pixels from a fit to the other two."""
        parts = [self._thirds == third for third in range(3)]
        grams, sums = (np.array([seen[part].T @ other[part] for part in parts], float) for other in (seen, wanted))
        ridge, found = _RIDGE * len(seen) * np.eye(seen.shape[1]), np.empty_like(wanted)
        for part, gram, total in zip(parts, grams, sums, strict=True):
            weights = np.linalg.solve(grams.sum(axis=0) - gram + ridge, sums.sum(axis=0) - total)
            found[part] = given[part] @ weights.astype(np.float32)
        return found


def _some_channels(values: np.ndarray) -> slice:
    return slice(None, None, -(-values.shape[2] // _MOST_CHANNELS))


def _around(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns (pixels, 3, 3, scales, channels): each pixel's neighbours, and averages further out."""
    scales = []
    for step in _STEPS:
        smooth = ndimage.uniform_filter(values.astype(np.float32), step, axes=(0, 1))
        offsets, padded = step * np.arange(3), np.pad(smooth, [(step, step), (step, step), (0, 0)], "edge")
        scales.append(padded[rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets])
    return np.stack(scales, axis=3)


def _features(pixels: np.ndarray) -> np.ndarray:
    flat = pixels.reshape(len(pixels), -1)
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((flat.shape[1], _HIDDEN), np.float32) / flat.shape[1] ** 0.5
    hidden = np.maximum(0, flat @ weights + rng.standard_normal(_HIDDEN, np.float32) / 2)
    return np.hstack([flat, hidden, np.full((len(flat), 1), 10, np.float32)])


def _relative(found: np.ndarray, wanted: np.ndarray) -> float:
    error, spread = np.square(found - wanted, dtype=float).mean(), wanted.var(axis=0, dtype=float).mean()
    return float(np.sqrt(error / (spread + 1e-30)))
