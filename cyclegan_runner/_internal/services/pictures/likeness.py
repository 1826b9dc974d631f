"""Measures whether two pictures show the same thing at the same place, whatever their contrasts."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.resampling import resample

SIDE = 64
_MOST_CHANNELS = 4
_FACTOR, _MARGIN = 1.5, 0.12  # A partner is this many times as alike as any stranger, or this much more.
_BEYOND_DOUBT, _IDENTICAL = 0.6, 0.9  # Two patients' slices reach a likeness of about 0.35.
_MOST = 0.55  # This share of the pairs must fit. The screen names the others.


class Thumbnail:
    """A picture, or some evenly spaced slices of a volume, squeezed into small squares."""

    def __init__(self, planes: Iterable[np.ndarray]) -> None:
        """Takes planes of (rows, columns, channels)."""
        self.values = np.stack(list(map(_small, planes)))

    @functools.cached_property
    def edges(self) -> np.ndarray:
        return _unit(_detail(edge_directions(self.values)))

    @functools.cached_property
    def detail(self) -> np.ndarray:
        return _unit(_detail(self.values.mean(axis=3)))

    @functools.cached_property
    def shows_enough(self) -> bool:
        """Whether it could be recognised: it is not blank, noise, or a few specks."""
        shade = self.values.mean(axis=3)
        spread = np.square(shade - shade.mean(axis=(1, 2), keepdims=True)).mean()
        power = np.abs(self.edges).mean(axis=0) ** 2
        is_smooth = np.square(np.diff(shade, axis=2)).mean() < 1.4 * spread  # White noise has twice its spread.
        return bool(is_smooth and power.sum() ** 2 > 0.05 * power.size * np.square(power).sum())


def edge_directions(planes: np.ndarray) -> np.ndarray:
    """Returns the direction of each edge as a complex number, which is the same if light and dark change places."""
    down, right = np.gradient(planes, axis=(1, 2))
    squared = np.square(right + 1j * down).sum(axis=3)
    power = np.abs(squared)
    return np.asarray(squared / (power + power.mean() / 2 + 1e-30))


def likeness(one: Thumbnail, other: Thumbnail) -> float:
    """Returns about 0 for unrelated pictures, and up to 1 for the same one in another contrast.

    Edges usually run alike. In a slope and its height they do not, but there one's detail is the other's, shifted.
    """
    depth = min(len(one.values), len(other.values))
    a, b = (slice((len(each.values) - depth) // 2, (len(each.values) + depth) // 2) for each in (one, other))
    shifts = (0, 1), (-1, 1), (1, 1), (-1, 2), (1, 2)
    shifted = (np.vdot(one.detail[a], np.roll(other.detail[b], *shift)) for shift in shifts)
    return max(float(np.vdot(one.edges[a], other.edges[b]).real), max(map(np.square, shifted)))


class Match(NamedTuple):
    """How alike two thumbnails are, if one may be shifted."""

    near: float
    """The best likeness at a shift that `model.align` could undo."""
    best: float
    distance: float
    """The length of the shift that gives `best`."""
    is_apart: bool
    """Whether that shift is clearly better than any near one, and clearly further."""


def match_of(one: Thumbnail, other: Thumbnail, steps: Sequence[float], least_reach: float = 0) -> Match:
    """Tries all shifts. `steps` are the lengths of a thumbnail's pixel along its three axes."""
    shape = [side + side // 2 for side in one.edges.shape]
    scores = fft.ifftn(fft.fftn(one.edges, shape).conj() * fft.fftn(other.edges, shape)).real
    shifts = np.ix_(*(fft.fftfreq(side) * side * step for side, step in zip(shape, steps, strict=True)))
    distances, reach = np.sqrt(sum(map(np.square, shifts))), max(least_reach, SIDE * max(steps[1:]) / 20)
    near, distance = max(likeness(one, other), scores[distances <= reach].max()), distances.flat[scores.argmax()]
    return Match(near, max(near, scores.max()), distance, distance > 1.6 * reach and scores.max() > 1.4 * near)


class Fit(NamedTuple):
    """How well some supposed pairs fit."""

    clear: int
    """How many clearly show the same thing."""
    compared: int
    """How many are not blank."""
    rank: float
    """The share of strangers that a partner beats."""

    @property
    def are_pairs(self) -> bool:
        return self.clear > _MOST * self.compared


def fit_of(pairs: Sequence[tuple[Thumbnail, Thumbnail]]) -> Fit:
    """Holds each pair against strangers from the other pairs."""
    pairs = [pair for pair in pairs if all(each.edges.any() for each in pair)]
    # Any two heads are alike, and a single pair of volumes has no other patient to be compared with.
    has_strangers = len(pairs) > 1 or all(len(one.values) == 1 for one, _ in pairs)
    fit, ranks = 0, []
    for number, pair in enumerate(pairs):
        own, (near, far) = likeness(*pair), _against_strangers(pairs, number)
        best = max(near + far)
        # A frame may be as like its neighbour's target as its own, and phantoms may all be alike.
        is_sure = own > min(_IDENTICAL, max(_BEYOND_DOUBT, 0.9 * best, (1 + max(far)) / 2))
        fit += bool(is_sure or (has_strangers and own > min(_FACTOR * best, best + _MARGIN)))
        ranks.append(float(np.mean(own > np.array(far))))
    return Fit(fit, len(pairs), float(np.mean(ranks or [1])))


def _against_strangers(pairs: Sequence[tuple[Thumbnail, Thumbnail]], number: int) -> tuple[list[float], list[float]]:
    """Returns how like a pair's input other pairs' targets are: its neighbours' in the list, and distant ones'.

    The next slice or frame is the hardest to tell from a partner. Mirror images stand in where strangers are lacking.
    """
    (one, partner), count = pairs[number], len(pairs)
    near, far = (
        [
            each
            for each in dict.fromkeys(pairs[(number + step) % count][1] for step in steps)
            if not np.array_equal(each.values, partner.values)
        ]
        for steps in ((-2, -1, 1, 2), (count // 4, count // 3, count // 2, 2 * count // 3))
    )
    mirrored = partner.values[:, ::-1], partner.values[:, ::-1, ::-1], partner.values.swapaxes(1, 2)
    far += map(Thumbnail, mirrored[len(far) :])
    return [likeness(one, each) for each in near], [likeness(one, each) for each in far]


def _small(plane: np.ndarray) -> np.ndarray:
    plane = plane[..., :: -(-plane.shape[2] // _MOST_CHANNELS)]
    return resample(plane, Region.of(plane.shape[:2]), (SIDE, SIDE)).astype(np.float32)


def _detail(planes: np.ndarray) -> np.ndarray:
    return np.asarray(planes - ndimage.uniform_filter(planes, 7, axes=(1, 2)))


def _unit(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / (np.linalg.norm(values) + 1e-30))
