"""Scores a result against its truth, as docs/scores.md defines. Arrays are (planes, rows, columns, channels)."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.ground.scores import scores_of

_WINDOW = 7
_CHUNK_PIXELS = 2**22  # SSIM works through a volume in parts of about this size, to bound the memory.
_MOST_PSNR = 100.0
_AIR, _BONE = -200, 250  # In HU: lung and gas lie below the first, bone above the second, and fat and muscle between.


class Truth(NamedTuple):
    """The true values that a result is compared with, and where and over what range it is scored."""

    values: np.ndarray
    region: np.ndarray
    """A mask of (planes, rows, columns) that marks where the scores count. It is not empty."""
    limits: tuple[float, float]
    is_volume: bool = False
    is_ct: bool = False


class Compared:
    """A result beside its truth. It keeps what several scores need."""

    def __init__(self, result: np.ndarray, truth: Truth) -> None:
        self.result, self.truth = result.reshape(truth.values.shape), truth
        self.width = truth.limits[1] - truth.limits[0]
        self.found, self.wanted = (values_in(each, truth.region) for each in (self.result, truth.values))
        """The values of result and truth inside the region, each as (pixels, channels)."""

    @functools.cached_property
    def errors(self) -> np.ndarray:
        return np.asarray(np.abs(self.found - self.wanted))

    @functools.cached_property
    def similarities(self) -> np.ndarray:
        """Each channel's SSIM."""
        return _similarities(self)

    def scores(self) -> dict[str, float]:
        """Computes all scores that the table has for such a pair. One of a tissue that the case lacks is left out."""
        rows = (row for row in scores_of("pair") if self.truth.is_ct or "ct" not in row.needs)
        return {row.name: float(value) for row in rows if (value := row.function(self)) is not None}

    def band(self, number: int) -> "Compared":
        """Returns one channel of the pair. It shares what has been computed."""
        band, channel = copy.copy(self), np.s_[..., number : number + 1]
        band.result, band.truth = self.result[channel], self.truth._replace(values=self.truth.values[channel])
        for name in ("found", "wanted", "errors", "similarities"):
            setattr(band, name, getattr(self, name)[channel])
        return band


def values_in(values: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Returns the (pixels, channels) inside a region, as float32."""
    return (values.reshape(-1, values.shape[-1]) if region.all() else values[region]).astype(np.float32)


def mae(pair: Compared) -> float:
    return float(pair.errors.mean(dtype=np.float64))


def bias(pair: Compared) -> float:
    return float(pair.found.mean(dtype=np.float64) - pair.wanted.mean(dtype=np.float64))


def mae_air(pair: Compared) -> float | None:
    return _mean_error(pair, pair.wanted < _AIR)


def mae_soft(pair: Compared) -> float | None:
    return _mean_error(pair, (pair.wanted >= _AIR) & (pair.wanted <= _BONE))


def mae_bone(pair: Compared) -> float | None:
    return _mean_error(pair, pair.wanted > _BONE)


def _mean_error(pair: Compared, tissue: np.ndarray) -> float | None:
    return float(pair.errors[tissue].mean(dtype=np.float64)) if tissue.any() else None


def bone_dice(pair: Compared) -> float | None:
    found, wanted = pair.found > _BONE, pair.wanted > _BONE
    return float(2 * np.sum(found & wanted) / (found.sum() + wanted.sum())) if wanted.any() else None


def l1(pair: Compared) -> float:
    return mae(pair) / pair.width


def psnr(pair: Compared) -> float:
    squared = float(np.square(pair.errors).mean(dtype=np.float64))
    return min(_MOST_PSNR, 10 * float(np.log10(pair.width**2 / squared))) if squared else _MOST_PSNR


def correlation(pair: Compared) -> float:
    return float(np.mean(list(map(_correlation, pair.found.T, pair.wanted.T))))


def uncertainty_scores(result: np.ndarray, expected: np.ndarray, truth: Truth) -> dict[str, float]:
    """Scores how well `expected` predicts where the result is wrong, and by how much.

    The dict is empty if there is no error to find.
    """
    found, wanted, doubts = (each[truth.region].astype(np.float32) for each in (result, truth.values, expected))
    errors, doubts = np.abs(found - wanted).mean(axis=1), doubts.mean(axis=1)
    edge = np.quantile(doubts, 0.9, method="higher")
    # Values that tie at the edge each count in part, so that the most uncertain share is exactly a tenth.
    is_above, is_tied = doubts > edge, doubts == edge
    shares = is_above + is_tied * np.float32((len(doubts) / 10 - is_above.sum()) / is_tied.sum())
    doubted, rest = (np.average(errors, weights=each) for each in (shares, 1 - shares))
    return (
        {"doubted_ratio": float(doubted / rest), "predicted_ratio": float(doubts.mean() / errors.mean())}
        if rest
        else {}
    )


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Returns Pearson's correlation, or 0 if either array is constant."""
    if not (np.ptp(one) and np.ptp(other)):
        return 0
    one, other = one - one.mean(dtype=np.float64).item(), other - other.mean(dtype=np.float64).item()
    products = [np.sum(x * y, dtype=np.float64) for x, y in ((one, other), (one, one), (other, other))]
    return float(products[0] / np.sqrt(products[1] * products[2]))


def ssim(pair: Compared) -> float:
    return float(pair.similarities.mean())


def _similarities(pair: Compared) -> np.ndarray:
    """Returns the mean SSIM over the windows that lie wholly in the image, and whose centres are in the region."""
    result, truth = pair.result, pair.truth
    shape, channels = truth.region.shape, truth.values.shape[-1]
    side = min(_WINDOW, (min(shape[1:]) - 1) | 1)
    window = (side if truth.is_volume and shape[0] >= side else 1, side, side)
    inner = tuple(slice(size // 2, length - size // 2) for size, length in zip(window, shape, strict=True))
    counted = np.zeros(shape, bool)
    counted[inner] = truth.region[inner]
    counted = counted if counted.any() else truth.region
    totals = np.zeros(channels)
    for read, kept in _chunks(shape, window[0] // 2):
        if not counted[read][kept].any():
            continue
        for channel in range(channels):
            x, y = ((each[read, ..., channel] - np.float64(truth.limits[0])) for each in (result, truth.values))
            totals[channel] += _ssim_map(x / pair.width, y / pair.width, window)[kept][counted[read][kept]].sum()
    return np.asarray(totals / counted.sum())


def _chunks(shape: tuple[int, ...], rim: int) -> Iterator[tuple[slice, slice]]:
    """Yields, for each part of a volume, the planes to read and those among them to keep."""
    step = max(2 * rim + 1, _CHUNK_PIXELS // (shape[1] * shape[2]))
    for start in range(0, shape[0], step):
        first = max(0, start - rim)
        yield slice(first, start + step + rim), slice(start - first, start - first + step)


def _ssim_map(x: np.ndarray, y: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    """Returns each pixel's SSIM (Wang et al. 2004), for values in 0…1, with a uniform window and sample variances."""
    mean_x, mean_y, xx, yy, xy = (ndimage.uniform_filter(each, window) for each in (x, y, x * x, y * y, x * y))
    unbiased = math.prod(window) / max(1, math.prod(window) - 1)
    variances, covariance = unbiased * (xx + yy - mean_x**2 - mean_y**2), unbiased * (xy - mean_x * mean_y)
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return np.asarray(brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2))
