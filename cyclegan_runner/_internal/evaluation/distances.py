"""Scores on sets of features, each (images, width), and on pairs of images in −1…1."""

import numpy as np
import tensorflow as tf


def kid(x: np.ndarray, y: np.ndarray) -> float:
    """The unbiased squared MMD under a cubic kernel (Bińkowski et al. 2018), on the whole sets. It can be below 0."""

    def kernel(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.asarray((u.astype(np.float64) @ v.T / u.shape[1] + 1) ** 3)

    def within(u: np.ndarray) -> float:
        return float(kernel(u, u)[~np.eye(len(u), dtype=bool)].mean())

    return within(x) + within(y) - 2 * float(kernel(x, y).mean())


def frechet_distance(x: np.ndarray, y: np.ndarray) -> float:
    """‖μx − μy‖² + tr(Σx + Σy − 2 (Σx Σy)^½). The root's trace comes from singular values, even with few images."""
    u, v = ((z - z.mean(axis=0, dtype=np.float64)) / np.sqrt(len(z) - 1) for z in (x, y))
    means = np.square(x.mean(axis=0, dtype=np.float64) - y.mean(axis=0, dtype=np.float64)).sum()
    return float(means + np.square(u).sum() + np.square(v).sum() - 2 * np.linalg.norm(u @ v.T, "nuc"))


def cosine_similarity(x: np.ndarray, y: np.ndarray) -> float:
    """The mean over matching rows."""
    return float(np.mean((x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)))


def mean_error(image: np.ndarray, truth: np.ndarray) -> float:
    """As a fraction of the whole range."""
    return float(np.abs(image - truth).mean() / 2)


def paired_scores(image: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    window = min(11, *image.shape[:2])
    return {
        "l1": mean_error(image, truth),
        "psnr": float(-10 * np.log10(max(np.square((image - truth) / 2).mean(), 1e-10))),
        "ssim": float(tf.image.ssim(image + 1, truth + 1, max_val=2, filter_size=window)),
    }
