"""Distances between sets of features, each (images, width), and between two images' features."""

import numpy as np

_BLOCK = 1024  # How many rows of a kernel matrix are computed at once.


def kid_with_interval(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Returns the KID of two whole sets, and the half-width of its 95 % confidence interval.

    KID is the unbiased squared MMD under a cubic kernel (Bińkowski et al. 2018). It can be below 0. The interval is
    estimated from each image's contribution.
    """
    shares = [_mean_kernels(u) - _mean_kernels(u, v) for u, v in ((x, y), (y, x))]
    variance = sum(4 * share.var(ddof=1) / len(share) for share in shares)  # A U-statistic's, to first order.
    return float(sum(share.mean() for share in shares)), 1.96 * float(np.sqrt(variance))


def _mean_kernels(x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    """Returns each row's mean kernel with the rows of `y`, or without `y` with the other rows of `x`."""
    x = x.astype(np.float64)
    others, width = x if y is None else y.astype(np.float64), x.shape[1]
    blocks = (x[first : first + _BLOCK] @ others.T for first in range(0, len(x), _BLOCK))
    sums = np.concatenate([((block / width + 1) ** 3).sum(axis=1) for block in blocks])
    return (sums - (np.square(x).sum(axis=1) / width + 1) ** 3) / (len(x) - 1) if y is None else sums / len(y)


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
