"""Runs a network over an image too large for one pass, with no seams and no tints.

Tiles overlap by the network's whole reach, and all use one set of instance-norm statistics. So tiling itself changes
nothing; the only difference from one pass is that a large image's statistics are estimated from patches of it.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.inference.geometry import Geometry, round_up
from cyclegan_runner._internal.rewrites.patterns import is_instance_norm
from cyclegan_runner._internal.rewrites.rewrite import Node, Rewritten, Rule, Swap

_PATCH = 96
_SAMPLE_PIXELS = (640 * 640, 1024 * 1024)  # The least and the most that the statistics come from.

Statistics = list[tuple[tf.Tensor, tf.Tensor]]  # Each norm's mean and variance, in the order of the calls.


class Tiler:
    def __init__(self, network: keras.Model, geometry: Geometry, rules: Sequence[Rule]) -> None:
        self._geometry = geometry
        self._network = Rewritten(network, [self._norm_rule, *rules])
        self._moments: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]  # Set for each trace.
        self._measure = tf.function(self._measured, autograph=False)
        self._apply = tf.function(self._with_statistics, autograph=False)

    def __call__(self, image: np.ndarray, tile: int) -> np.ndarray:
        """`image` is (height, width, channels), of a size that the network takes."""
        multiple, reach = self._geometry.multiple, self._geometry.reach
        tile = round_up(tile, multiple)
        budget = int(np.clip(4 * tile * tile, *_SAMPLE_PIXELS))
        statistics = self._measure(*_typical_patches(image, round_up(_PATCH, multiple), budget))
        result = None
        for rows, columns in itertools.product(*(_spans(side, tile, reach) for side in image.shape[:2])):
            (window_y, kept_y, target_y), (window_x, kept_x, target_x) = rows, columns
            output = self._apply(image[None, window_y, window_x], statistics)[0].numpy()
            result = np.empty((*image.shape[:2], output.shape[-1]), np.float32) if result is None else result
            result[target_y, target_x] = output[kept_y, kept_x]
        assert result is not None
        return result

    def _measured(self, patches: tf.Tensor, shares: tf.Tensor) -> Statistics:
        statistics: Statistics = []

        def pooled(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # A patch's rim has seen padding, which the inside of the image does not.
            rim = min(x.shape[1:3]) // 8 if x.shape[0] > 1 else 0
            inner = x[:, rim : x.shape[1] - rim, rim : x.shape[2] - rim]
            means, variances = tf.nn.moments(inner, axes=(1, 2))
            mean = tf.tensordot(shares, means, 1)
            statistics.append((mean, tf.tensordot(shares, variances + tf.square(means - mean), 1)))
            return statistics[-1]

        self._moments = pooled
        self._network(patches)
        return statistics

    def _with_statistics(self, window: tf.Tensor, statistics: Statistics) -> tf.Tensor:
        remaining = iter(statistics)
        self._moments = lambda _: next(remaining)
        return self._network(window)

    def _norm_rule(self, node: Node) -> Swap | None:
        layer = node.op

        def normalise(x: tf.Tensor) -> Any:
            return tf.nn.batch_normalization(x, *self._moments(x), layer.beta, layer.gamma, layer.epsilon)

        return Swap(node, normalise) if is_instance_norm(layer) else None


def _spans(length: int, tile: int, reach: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along one axis: each window, the part of it to keep, and where that goes. All windows are the same size."""
    size, done = min(length, tile + 2 * reach), 0
    while done < length:
        start = max(0, min(done - reach, length - size))
        end = length if start + size == length else start + size - reach
        yield slice(start, start + size), slice(done - start, end - start), slice(done, end)
        done = end


def _typical_patches(image: np.ndarray, side: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Patches, and the share of the image that each stands for. One patch for each cluster of look-alikes."""
    if image.shape[0] * image.shape[1] <= budget:
        return image[None], np.ones(1, np.float32)
    height, width = (min(side, length) for length in image.shape[:2])
    tops, lefts = (
        np.linspace(0, length - size, -(-length // size)).astype(int)
        for length, size in zip(image.shape, (height, width), strict=False)
    )
    patches = [image[top : top + height, left : left + width] for top in tops for left in lefts]
    chosen, sizes = _medoids(np.array([_looks(patch) for patch in patches]), max(2, budget // (height * width)))
    return np.stack([patches[index] for index in chosen]), (sizes / sizes.sum()).astype(np.float32)


def _looks(patch: np.ndarray) -> np.ndarray:
    """Colour, contrast, and the amount of detail in each direction."""
    detail = [2 * np.diff(patch, axis=axis).std() for axis in (0, 1)]
    return np.hstack([patch.mean(axis=(0, 1)), patch.std(axis=(0, 1)), detail])


def _medoids(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """k-means from an even spread: the point nearest to each centre, and each cluster's size."""
    order = np.argsort(points.sum(axis=1))
    centres = points[order[np.linspace(0, len(points) - 1, count).astype(int)]]
    for _ in range(20):
        distances = np.square(points[:, None] - centres).sum(axis=2)
        nearest = distances.argmin(axis=1)
        for cluster in np.unique(nearest):
            centres[cluster] = points[nearest == cluster].mean(axis=0)
    return distances.argmin(axis=0), np.bincount(nearest, minlength=count)
