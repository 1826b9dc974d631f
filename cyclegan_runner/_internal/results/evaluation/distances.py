"""Distances between sets of features, each (images, width), and between two images' features."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from scipy.spatial import distance

from cyclegan_runner._internal.results.evaluation.intervals import mean_of

_BLOCK = 1024  # How many rows of a kernel matrix are computed at once.
_LEAST_SPREAD = 0.05  # So that a feature which all real pictures share does not outweigh the rest.
# Each image's share of a distance, in both sets. The distance is the sum of their means.
Shares = tuple[np.ndarray, np.ndarray]


def kid_shares(x: np.ndarray, y: np.ndarray) -> Shares:
    """Returns the shares of the KID: the unbiased squared MMD under a cubic kernel (Bińkowski et al. 2018)."""
    return _shares(x, y, lambda u, v: (u @ v.T / u.shape[1] + 1) ** 3)


def energy_shares(x: np.ndarray, y: np.ndarray) -> Shares:
    """Returns the shares of the energy distance (Székely and Rizzo 2013), in units of the spread of `y`'s features."""
    scale = np.hypot(y.std(axis=0), _LEAST_SPREAD) * y.shape[1] ** 0.5
    return _shares(x / scale, y / scale, lambda u, v: -distance.cdist(u, v))


def with_interval(shares: Shares, groups: Sequence[Sequence[Hashable] | None] = (None, None)) -> tuple[float, float]:
    """Returns a distance, which can be below 0, and half the width of its 95 % confidence interval.

    The interval is a U-statistic's, to first order. `groups` say which images of each set are of one case.
    """
    reaches = (2 * mean_of(share, each).reach for share, each in zip(shares, groups, strict=True))
    return float(sum(share.mean() for share in shares)), math.hypot(*reaches)


def _shares(x: np.ndarray, y: np.ndarray, kernel: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Shares:
    def sums(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.concatenate([kernel(u[first : first + _BLOCK], v).sum(axis=1) for first in range(0, len(u), _BLOCK)])

    def share(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        with_itself = np.array([kernel(row[None], row[None]).item() for row in u])
        return np.asarray((sums(u, u) - with_itself) / (len(u) - 1) - sums(u, v) / len(v))

    x, y = x.astype(np.float64), y.astype(np.float64)
    return share(x, y), share(y, x)


def frechet_distance(x: np.ndarray, y: np.ndarray) -> float:
    """Returns ‖μx − μy‖² + tr(Σx + Σy − 2 (Σx Σy)^½).

    The root's trace comes from singular values, which works even with few images.
    """
    # uᵀu = Σx, and u has no more rows than columns.
    centred = ((z - z.mean(axis=0, dtype=np.float64)) / np.sqrt(len(z) - 1) for z in (x, y))
    u, v = (np.asarray(np.linalg.qr(z, mode="r")) for z in centred)
    means = np.square(x.mean(axis=0, dtype=np.float64) - y.mean(axis=0, dtype=np.float64)).sum()
    return float(means + np.square(u).sum() + np.square(v).sum() - 2 * np.linalg.norm(u @ v.T, "nuc"))


def structure_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the mean squared difference of two self-similarity matrices (Tumanyan et al. 2022).

    Each is given as its entries above the diagonal.
    """
    side = (1 + np.sqrt(1 + 8 * len(first))) / 2
    return float(2 * np.square(first.astype(np.float32) - second).sum() / side**2)


def cosine_similarity(x: np.ndarray, y: np.ndarray) -> float:
    """Returns the mean cosine between each row of `x` and the same row of `y`."""
    return float(np.mean((x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)))
