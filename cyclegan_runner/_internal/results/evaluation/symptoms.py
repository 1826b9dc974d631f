"""Signs that a run is going wrong. Images are (count, height, width, channels) in −1…1."""

from collections.abc import Sequence

import numpy as np

WORSENING_SCORES = 8


def has_collapsed(inputs: np.ndarray, outputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the outputs differ far less from each other than the images of either domain do."""
    return bool(_variety(outputs) < 0.1 * min(_variety(inputs), _variety(targets)))


def is_unchanged(inputs: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether the change is a small part of the inputs' contrast."""
    return inputs.shape == outputs.shape and bool(np.abs(outputs - inputs).mean() < 0.1 * inputs.std())


def is_inverted(inputs: np.ndarray, outputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether bright has become dark, although inverting the inputs makes their greys less like the targets'."""
    if inputs.shape[:3] != outputs.shape[:3]:
        return False
    before, after = (images.mean(axis=3) - images.mean(axis=(1, 2, 3))[:, None, None] for images in (inputs, outputs))
    is_opposite = (before * after).mean() < -0.6 * before.std() * after.std()
    return bool(is_opposite and _distance_of_greys(inputs, targets) < _distance_of_greys(-inputs, targets))


def is_worsening(scores: Sequence[float]) -> bool:
    """Whether each of the last few scores is worse than each of the few before, and clearly. Lower is better."""
    if len(scores) < WORSENING_SCORES:
        return False
    earlier, later = np.split(last := np.array(scores[-WORSENING_SCORES:]), 2)
    margin = max(0.05 * abs(earlier.mean()), 2.5 * np.diff(last).std())  # The second term measures the noise.
    return bool(later.min() > earlier.max() and later.mean() - earlier.mean() > margin)


def _variety(images: np.ndarray) -> float:
    return float(images.std(axis=0).mean())


def _distance_of_greys(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the earth mover's distance between two histograms of brightness."""
    greys = [np.quantile(images.mean(axis=3), np.linspace(0.01, 0.99, 50)) for images in (first, second)]
    return float(np.abs(greys[0] - greys[1]).mean())
