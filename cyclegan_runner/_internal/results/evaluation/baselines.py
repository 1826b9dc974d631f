"""The results that a model has to beat: its input, simple methods that are fitted to the training data, and constants.

Arrays are (planes, rows, columns, channels), and regions (planes, rows, columns).
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cyclegan_runner._internal.results.evaluation.paired import values_in
from cyclegan_runner._internal.services.pictures.decoded import rescaled
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.resampling import resample

Guess = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Takes an input and its region.
_LEVELS = np.linspace(0, 1, 501)
_MOST_PIXELS = 2**18
_THUMBNAIL, _FEWEST_FOR_A_MEAN = (16, 128, 128), 4
_FILTER_SIDE, _MOST_FILTERED_CHANNELS = 5, 4
# Reinhard et al. (2001): from RGB to the eye's three cones, and from their logarithms to axes that hardly correlate.
TO_CONES = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]], np.float32).T
TO_AXES = (np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])).T.astype(np.float32)
DARKEST = 1 / 255  # Keeps the logarithm of black finite.


class TrainingCase(NamedTuple):
    """Some planes of one training case."""

    values: dict[str, np.ndarray]
    """By domain. A pair has both."""
    region: np.ndarray


class Baselines:
    """Keeps what the simple methods need of the training data, and makes those methods for a direction."""

    def __init__(self, examples: Iterable[TrainingCase], count: int = 1, are_scored: bool = False) -> None:
        """Samples each of `count` examples. If these `are_scored` too, their mean picture would give the truth away."""
        self._pixels: dict[str, list[np.ndarray]] = {"a": [], "b": []}
        self._thumbnails: dict[str, list[np.ndarray]] = {"a": [], "b": []}
        self._surroundings: dict[str, list[np.ndarray]] = {"a": [], "b": []}
        rng = np.random.default_rng(0)
        for example in (each for each in examples if each.region.any()):
            inside = np.flatnonzero(example.region)
            chosen = rng.choice(inside, min(len(inside), _MOST_PIXELS // count), replace=False)
            places = np.unravel_index(chosen, example.region.shape)
            for domain, values in example.values.items():
                self._pixels[domain].append(values[places].astype(np.float32))
                if len(example.values) > 1:
                    self._surroundings[domain].append(np.hstack([each[places] for each in _shifted(values)]))
                if not are_scored:
                    known = self._thumbnails[domain]
                    shape = known[0].shape[:3] if known else tuple(np.minimum(values.shape[:3], _THUMBNAIL).tolist())
                    known.append(_resized(values, shape))

    def of(self, direction: str, source: Intensity, target: Intensity, enlarges: bool = False) -> dict[str, Guess]:
        """Returns each baseline by its name in `BASELINES`. Results are in the target's units and pixel type."""
        # The input may be in other units, which the target's pixel type could not hold.
        return {
            name: guess if name == "input" else functools.partial(_stored, guess, target)
            for name, guess in self.methods(direction, source, target, enlarges).items()
        }

    def methods(self, direction: str, source: Intensity, target: Intensity, enlarges: bool = False) -> dict[str, Guess]:
        """Returns the baselines as they are fitted, before their results are rounded."""
        first, second = direction.split("2")
        guesses: dict[str, Guess] = {"bicubic" if enlarges else "input": functools.partial(_as_it_is, source, target)}
        if self._pixels[first] and self._pixels[second]:
            given, wanted = (np.concatenate(self._pixels[domain]) for domain in (first, second))
            levels, median = _quantiles(wanted), np.median(wanted, axis=0)
            guesses["histogram"] = Matching(_quantiles(_in_channels(given, target.channels)), levels)
            if source.own_range:
                guesses["histogram_by_file"] = Matching(None, levels)
            guesses["reinhard"] = Reinhard(self._pixels[second], source, target)
            if self._surroundings[first]:
                guesses["linear"] = LinearFilter(np.concatenate(self._surroundings[first]), wanted)
            guesses["constant"] = lambda _, region: np.broadcast_to(median, (*region.shape, len(median)))
        if len(self._thumbnails[second]) >= _FEWEST_FOR_A_MEAN:
            mean = np.mean(self._thumbnails[second], axis=0)
            guesses["mean_picture"] = lambda _, region: _resized(mean, region.shape)
        return guesses


def _stored(guess: Guess, target: Intensity, given: np.ndarray, region: np.ndarray) -> np.ndarray:
    return target.as_stored(guess(given, region))


def _as_it_is(source: Intensity, target: Intensity, given: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Returns the input in the target's channels. Pictures of another depth keep their black and white."""
    if not (source.value_range or target.value_range):
        given = rescaled(given, target.dtype)
    return _in_channels(given, target.channels)


@dataclass(frozen=True)
class Matching:
    """Maps each channel's quantiles to the targets': the training inputs' if they are `known`, and else its own."""

    known: np.ndarray | None
    wanted: np.ndarray

    def __call__(self, given: np.ndarray, region: np.ndarray) -> np.ndarray:
        given = _in_channels(given, self.wanted.shape[1])
        known = _quantiles(values_in(given, region)) if self.known is None else self.known
        curves = enumerate(zip(known.T, self.wanted.T, strict=True))
        return np.stack([np.interp(given[..., number], *curve).astype(np.float32) for number, curve in curves], axis=-1)


class Reinhard:
    """Gives each picture a typical target's mean and standard deviation: in lαβ for colours, and else by channel."""

    def __init__(self, targets: list[np.ndarray], source: Intensity, target: Intensity) -> None:
        self._source, self._target = source, target
        self.are_colours = all(
            each.channels == 3 and not (each.data_channels or each.own_range) for each in (source, target)
        )
        moments = [_moments(self._forth(pixels, target)) for pixels in targets]
        self.mean, self.deviation = np.array(moments).mean(axis=0)

    def __call__(self, given: np.ndarray, region: np.ndarray) -> np.ndarray:
        values = self._forth(_in_channels(given, self._target.channels).astype(np.float32), self._source)
        mean, deviation = _moments(values_in(values, region))
        values = (values - mean) * (self.deviation / np.where(deviation > 1e-6, deviation, np.inf)) + self.mean
        if not self.are_colours:
            return np.asarray(values)
        cones = np.exp(np.minimum(values @ TO_AXES.T, 1)) - DARKEST
        low, high = self._target.limits
        return np.asarray(low + (high - low) * np.clip(cones @ np.linalg.inv(TO_CONES), 0, 1))

    def _forth(self, values: np.ndarray, intensity: Intensity) -> np.ndarray:
        if not self.are_colours:
            return values
        low, high = intensity.limits
        return np.asarray(np.log(np.clip((values - low) / (high - low), 0, 1) @ TO_CONES + DARKEST) @ TO_AXES)


class LinearFilter:
    """The least-squares filter from a pixel's surroundings to its true values. It can smooth, sharpen and recolour."""

    def __init__(self, surroundings: np.ndarray, wanted: np.ndarray) -> None:
        x, y = surroundings.astype(np.float64), wanted.astype(np.float64)
        means = x.mean(axis=0), y.mean(axis=0)
        x -= means[0]
        weights = np.linalg.lstsq(x.T @ x, x.T @ (y - means[1]), rcond=1e-9)[0]
        self.weights, self.offset = weights.astype(np.float32), (means[1] - means[0] @ weights).astype(np.float32)

    def __call__(self, given: np.ndarray, _: np.ndarray) -> np.ndarray:
        result = np.zeros((*given.shape[:3], len(self.offset)), np.float32) + self.offset
        weights = self.weights.reshape(-1, given.shape[3], len(self.offset))
        for neighbour, mixing in zip(_shifted(given.astype(np.float32)), weights, strict=True):
            result += neighbour * mixing[0] if len(mixing) == 1 else neighbour @ mixing
        return result


def _shifted(values: np.ndarray) -> list[np.ndarray]:
    """Returns a view of the values for each neighbour in a plane. Of many bands, only the pixel itself counts."""
    side = _FILTER_SIDE if values.shape[3] <= _MOST_FILTERED_CHANNELS else 1
    padded = np.pad(values, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)], "edge")
    height, width = values.shape[1:3]
    return [padded[:, y : y + height, x : x + width] for y, x in itertools.product(range(side), repeat=2)]


def _in_channels(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the values as they are or, if they have another number of channels, their mean in each."""
    if values.shape[-1] == count:
        return values
    return np.broadcast_to(values.mean(axis=-1, keepdims=True, dtype=np.float32), (*values.shape[:-1], count))


def _quantiles(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(np.quantile(pixels[:: len(pixels) // _MOST_PIXELS | 1], _LEVELS, axis=0))


def _moments(pixels: np.ndarray) -> np.ndarray:
    some = pixels[:: len(pixels) // _MOST_PIXELS | 1].astype(np.float64)
    return np.array([some.mean(axis=0), some.std(axis=0)], np.float32)


def _resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    planes = values[((np.arange(shape[0]) + 0.5) * len(values) / shape[0]).astype(int)]
    return np.stack([resample(each, Region.of(each.shape[:2]), shape[1:]) for each in planes]).astype(np.float32)
