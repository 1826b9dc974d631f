"""Runs a trained network: in batches, or several times over. Arrays are batches of images or of slabs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Run = Callable[[np.ndarray], np.ndarray]

FLIPS = {2: ((), (1,), (2,), (1, 2)), 3: ((), (1, 2), (1, 3), (2, 3))}  # Of a batch of pictures, or of slabs.
# Each variant of an input: whether it is mirrored, and by how many pixels it is shifted.
# None is upside down, since a model may never have seen such pictures.
_VARIANTS = ((True, 0), (False, 1), (True, 1), (False, 2), (True, 3))
LONGEST_SHIFT = max(shift for _, shift in _VARIANTS)


Images = Sequence[np.ndarray]

MAX_BATCH = 8
_BATCH_PIXELS = MAX_BATCH * 256 * 256


def averaged_over_flips(run: Run) -> Run:
    """Wraps `run` so that it averages its results over flips of each picture or slab.

    This is for a network that was trained on flips. Its errors differ from flip to flip, and partly cancel.
    """

    def averaged(batch: np.ndarray) -> np.ndarray:
        return np.asarray(np.mean([np.flip(run(np.flip(batch, axes)), axes) for axes in FLIPS[batch.ndim - 2]], axis=0))

    return averaged


def spread_over_variants(run: Run) -> Run:
    """Wraps `run` so that it gives how far the result moves, on average, when its input is mirrored or shifted."""

    def variant(images: np.ndarray, mirrors: bool, shift: int) -> np.ndarray:
        flip = slice(None, None, -1 if mirrors else 1)
        return _shifted(np.asarray(run(_shifted(images[..., flip, :], shift))), -shift)[..., flip, :]

    def spread(images: np.ndarray) -> np.ndarray:
        result = np.asarray(run(images))
        return np.asarray(sum(np.abs(variant(images, *each) - result) for each in _VARIANTS) / len(_VARIANTS))

    return spread


def _shifted(images: np.ndarray, pixels: int) -> np.ndarray:
    """Shifts the images down and to the right. The edge is repeated."""
    for axis in (-3, -2):
        images = images.take(np.arange(images.shape[axis]) - pixels, axis, mode="clip")
    return images


def in_batches(network: Callable[[np.ndarray], Any], images: Images, batched: bool = True) -> list[np.ndarray]:
    """Returns the network's result for each image. Unless `batched`, each goes through alone."""

    def run(alike: Images) -> list[np.ndarray]:
        size = np.clip(_BATCH_PIXELS // (alike[0].shape[0] * alike[0].shape[1]), 1, MAX_BATCH) if batched else 1
        results = []
        for first in range(0, len(alike), size):
            some = alike[first : first + size]
            # A short batch is filled up with copies, since each new batch size would be compiled anew.
            batch = np.stack([*some, *[some[0]] * (size - len(some))]) if len(some) > 1 else some[0][None]
            results += list(np.asarray(network(batch))[: len(some)])
        return results

    return by_shape(run, images)


def by_shape(run: Callable[[Images], Images], images: Images) -> list[np.ndarray]:
    """Calls `run` on each group of images of one shape, and returns the results in the images' order."""
    shapes = dict.fromkeys(image.shape for image in images)
    results = {shape: iter(run([image for image in images if image.shape == shape])) for shape in shapes}
    return [next(results[image.shape]) for image in images]
