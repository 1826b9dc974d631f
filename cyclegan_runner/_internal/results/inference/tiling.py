"""Runs a network on the tiles of an image so that they join with no seams and no tints.

Tiles overlap by the network's whole reach, and all use one set of instance-norm statistics. So tiling itself changes
nothing; the only difference from one pass is that a large image's statistics are estimated from patches of it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cyclegan_runner._internal.results.inference.compiled import Compiled
from cyclegan_runner._internal.results.inference.tiles import padded, round_up
from cyclegan_runner._internal.services.pictures.grid import Region, Shape
from cyclegan_runner._internal.services.rewrites.patterns import is_instance_norm
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Rule, Swap, all_layers, trace
from cyclegan_runner._internal.training.closing import OpenNetwork
from cyclegan_runner._internal.training.second_input import held
from cyclegan_runner.utils.errors import UsageError

_ATTENTION = (keras.layers.Attention, keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
_TOLERANCE = 1e-3  # An eighth of a level in 8 bits, and well above a GPU's rounding.
_PATCH, _MAX_PATCHES_ALONG = 96, 64
_SAMPLE_PIXELS = (640 * 640, 1024 * 1024)  # The fewest and the most pixels that statistics are estimated from.

Read = Callable[[Region], np.ndarray]  # Gives a region of the image, as the network takes it.
Statistics = list[tuple[tf.Tensor, tf.Tensor]]  # Each norm's mean and variance, in the order of the calls.
Second = Sequence[np.ndarray]  # The network's second input, or nothing.


@dataclass(frozen=True)
class Geometry:
    """Which sizes a convolutional network takes, and how far its receptive field reaches."""

    multiple: int  # Height and width must be multiples of this.
    reach: int  # An output pixel depends on inputs at most this far away, apart from the norms' statistics.

    @classmethod
    def of(cls, network: keras.Model) -> "Geometry":
        """Works out the geometry from the kernel sizes and strides of the network's layers."""
        _, nodes = trace(network, (((1, *network.input_shape[1:-3], None, None, network.input_shape[-1]), "float32"),))
        known: dict[int, tuple[float, float]] = {}  # Each tensor's reach, and its pixels' spacing, in input pixels.
        for node in nodes:
            reach, spacing = max((known.get(id(tensor), (0, 1)) for tensor in node.inputs), default=(0, 1))
            size = np.max(getattr(node.op, "kernel_size", getattr(node.op, "pool_size", 1)))
            size = (size - 1) * np.max(getattr(node.op, "dilation_rate", 1)) + 1
            stride = np.max(getattr(node.op, "strides", 1))
            if isinstance(node.op, layers.UpSampling2D):
                reach, spacing = reach + spacing, spacing / max(node.op.size)
            elif isinstance(node.op, layers.Conv2DTranspose | layers.Conv3DTranspose):
                reach, spacing = reach + math.ceil(size / 2 / stride) * spacing, spacing / stride
            else:
                reach, spacing = reach + size // 2 * spacing, spacing * stride
            known |= {id(tensor): (reach, spacing) for tensor in keras.tree.flatten(node.output)}
        multiple = math.ceil(max(1, *(spacing for _, spacing in known.values())))
        return cls(multiple, math.ceil(max(reach for reach, _ in known.values())))


class Tiler:
    """Runs a network on tiles, with instance-norm statistics that are measured once for the whole image."""

    def __init__(self, network: keras.Model, geometry: Geometry, rules: Sequence[Rule], xla: bool) -> None:
        self._model, self._geometry = network, geometry
        fast = OpenNetwork(network, [self._norm_rule, *rules])
        self._moments: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]  # Set for each trace.
        self._measure = tf.function(functools.partial(self._measured, network=fast), autograph=False)
        self._apply = Compiled(functools.partial(self._with_statistics, network=fast), xla)

    def statistics(
        self, shape: Shape, read: Read, tile: int, is_usable: Callable[[Region], bool], second: Second
    ) -> Statistics:
        """Estimates the norms' statistics for an image of this shape, from patches that pass `is_usable`."""
        self.refuse_if_unsuited()
        shape, budget = padded(shape, self._geometry.multiple), int(np.clip(4 * tile * tile, *_SAMPLE_PIXELS))
        if math.prod(shape) <= budget:
            patches, shares = read(Region.of(shape))[None], np.ones(1, np.float32)
        else:
            places = _patch_places(shape, round_up(_PATCH, self._geometry.multiple))
            patches, shares = _typical_patches(read, list(filter(is_usable, places)) or places, budget)
        measured: Statistics = self._measure(patches, shares, second)
        return measured

    def apply(self, windows: np.ndarray, statistics: Statistics, second: Second) -> np.ndarray:
        return np.asarray(self._apply(windows, statistics, second))

    def refuse_if_unsuited(self) -> None:
        """Refuses a network whose output at a pixel depends on the whole image, so that tiles would not match."""
        if self._obstacle:
            raise UsageError(
                f"this model cannot work in tiles: {self._obstacle}, so each tile would come out differently. "
                "Translate without tiles, at a size of up to 1.2 megapixels."
            )

    @functools.cached_property
    def _obstacle(self) -> str | None:
        for layer in all_layers([self._model]):
            if isinstance(layer, _ATTENTION):
                return f"its attention layer {layer.name} looks at the whole image"
        if not self._corner_ignores_the_rest():
            return "some layer looks at the whole image, as attention and global pooling do"
        return None

    def _corner_ignores_the_rest(self) -> bool:
        """Whether a corner of a test image comes out the same alone as with other content beyond the reach."""
        multiple = self._geometry.multiple
        kept = round_up(8, multiple)
        side = round_up(self._geometry.reach, multiple) + kept
        whole = np.ones((1, *[side + round_up(side / 4, multiple)] * 2, self._model.input_shape[-1]), np.float32)
        corner = whole[:, :side, :side]
        corner[...] = np.random.default_rng(0).uniform(-1, 0.5, corner.shape)
        plain, second = OpenNetwork(self._model, [self._norm_rule]), held(self._model)
        statistics = self._measured(whole, np.ones(1, np.float32), second, plain)
        alone, within = (
            self._with_statistics(image, statistics, second, plain)[:, :kept, :kept] for image in (corner, whole)
        )
        return bool(np.abs(alone - within).max() <= _TOLERANCE)

    def _measured(self, patches: tf.Tensor, shares: tf.Tensor, second: Second, network: OpenNetwork) -> Statistics:
        statistics: Statistics = []

        def pooled(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # A patch's rim is affected by the network's padding, so it is left out.
            rim = min(x.shape[1:3]) // 8 if x.shape[0] > 1 else 0
            inner = x[:, rim : x.shape[1] - rim, rim : x.shape[2] - rim]
            means, variances = tf.nn.moments(inner, axes=(1, 2))
            mean = tf.tensordot(shares, means, 1)
            statistics.append((mean, tf.tensordot(shares, variances + tf.square(means - mean), 1)))
            return statistics[-1]

        self._moments = pooled
        network(patches, second)
        return statistics

    def _with_statistics(
        self, window: tf.Tensor, statistics: Statistics, second: Second, network: OpenNetwork
    ) -> tf.Tensor:
        remaining = iter(statistics)
        self._moments = lambda _: next(remaining)
        return network(window, second)

    def _norm_rule(self, node: Node) -> Swap | None:
        layer = node.op

        def normalise(x: tf.Tensor) -> Any:
            return tf.nn.batch_normalization(x, *self._moments(x), layer.beta, layer.gamma, layer.epsilon)

        return Swap(node, normalise) if is_instance_norm(layer) else None


def _patch_places(shape: Shape, side: int) -> list[Region]:
    """Returns the regions of patches that are spread evenly over the image."""
    patch = [min(side, length) for length in shape]
    starts = (
        np.linspace(0, length - size, min(_MAX_PATCHES_ALONG, math.ceil(length / size))).astype(int).tolist()
        for length, size in zip(shape, patch, strict=True)
    )
    return [Region.of(patch, start) for start in itertools.product(*starts)]


def _typical_patches(read: Read, places: list[Region], budget: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups similar patches. Returns one patch of each group, and the share of the image that it stands for."""
    count = max(2, budget // math.prod(places[0].shape))
    chosen, sizes = _medoids(np.array([_patch_statistics(read(place)) for place in places]), count)
    return np.stack([read(places[index]) for index in chosen]), (sizes / sizes.sum()).astype(np.float32)


def _patch_statistics(patch: np.ndarray) -> np.ndarray:
    """Returns the statistics that patches are compared by: colour, contrast, and detail in each direction."""
    detail = [2 * np.diff(patch, axis=axis).std() for axis in (0, 1)]
    return np.hstack([patch.mean(axis=(0, 1)), patch.std(axis=(0, 1)), detail])


def _medoids(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Clusters the points by k-means. Returns the point nearest to each centre, and each cluster's size."""
    order = np.argsort(points.sum(axis=1))
    centres = points[order[np.linspace(0, len(points) - 1, count).astype(int)]]
    for _ in range(20):
        distances = np.square(points[:, None] - centres).sum(axis=2)
        nearest = distances.argmin(axis=1)
        for cluster in np.unique(nearest):
            centres[cluster] = points[nearest == cluster].mean(axis=0)
    return distances.argmin(axis=0), np.bincount(nearest, minlength=count)
