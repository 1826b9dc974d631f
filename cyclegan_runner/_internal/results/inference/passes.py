"""Runs a trained network: compiled, in batches, or several times over. Arrays are batches of images or of slabs.

A GPU uses XLA and batches. A CPU uses neither, since they are no faster there.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log

Run = Callable[[np.ndarray], np.ndarray]

FLIPS = {2: ((), (1,), (2,), (1, 2)), 3: ((), (1, 2), (1, 3), (2, 3))}  # Of a batch of pictures, or of slabs.
# Each variant of an input: whether it is mirrored, and by how many pixels it is shifted.
# None is upside down, since a model may never have seen such pictures.
_VARIANTS = ((True, 0), (False, 1), (True, 1), (False, 2), (True, 3))
LONGEST_SHIFT = max(shift for _, shift in _VARIANTS)


Images = Sequence[np.ndarray]

MAX_BATCH = 8
_BATCH_PIXELS = MAX_BATCH * 256 * 256
_tracing = threading.Lock()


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


def wants_xla(jit: bool | Literal["auto"] = "auto") -> bool:
    """Whether to compile with XLA, given a value of `trainer.jit`. "auto" does so if there is a GPU."""
    return bool(tf.config.get_visible_devices("GPU")) if jit == "auto" else jit


class Compiled:
    """A `tf.function` that several threads may call. With `xla` it is compiled, unless XLA refuses it."""

    def __init__(self, function: Callable[..., Any], xla: bool, signature: list[Any] | None = None) -> None:
        self._plain = tf.function(function, signature, autograph=False)
        self._function = tf.function(function, signature, autograph=False, jit_compile=True) if xla else self._plain

    def __call__(self, *arguments: Any) -> Any:
        function = self._function
        with _tracing:
            function.get_concrete_function(*arguments)
        try:
            return function(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if function is self._plain:
                raise
        log.info("XLA does not compile one of the networks, so it runs without.")
        self._function = self._plain
        return self(*arguments)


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
