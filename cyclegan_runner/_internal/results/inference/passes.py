"""Several passes through a network in place of one. Arrays are batches of images or of slabs."""

from collections.abc import Callable

import numpy as np

Run = Callable[[np.ndarray], np.ndarray]

_SLAB_FLIPS = ((), (1, 2), (1, 3), (2, 3))
# Whether it is mirrored, and by how many pixels it is shifted. A model may never have seen pictures upside down.
_VARIANTS = ((True, 0), (False, 1), (True, 1), (False, 2), (True, 3))
LONGEST_SHIFT = max(shift for _, shift in _VARIANTS)


def averaged_over_flips(run: Run) -> Run:
    """For a network that was trained on flipped slabs. Its errors differ from flip to flip, and partly cancel."""

    def averaged(slabs: np.ndarray) -> np.ndarray:
        return np.asarray(np.mean([np.flip(run(np.flip(slabs, axes)), axes) for axes in _SLAB_FLIPS], axis=0))

    return averaged


def spread_over_variants(run: Run) -> Run:
    """How far the result moves, on average, when its input is mirrored or shifted."""

    def variant(images: np.ndarray, mirrors: bool, shift: int) -> np.ndarray:
        flip = slice(None, None, -1 if mirrors else 1)
        return _shifted(np.asarray(run(_shifted(images[..., flip, :], shift))), -shift)[..., flip, :]

    def spread(images: np.ndarray) -> np.ndarray:
        result = np.asarray(run(images))
        return np.asarray(sum(np.abs(variant(images, *each) - result) for each in _VARIANTS) / len(_VARIANTS))

    return spread


def _shifted(images: np.ndarray, pixels: int) -> np.ndarray:
    """Down and to the right. The edge is repeated."""
    for axis in (-3, -2):
        images = images.take(np.arange(images.shape[axis]) - pixels, axis, mode="clip")
    return images
