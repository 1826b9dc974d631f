"""Cuts images into square windows, and adds windows back up, in one pass each: padding is only a matter of indices."""

import functools
import math

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.small_layers import Padding

_ZERO = -1  # The index of a pixel that lies outside the image.


class Windows:
    """The windows over images of `shape`, (batch, height, width), and their padding."""

    def __init__(self, shape: tuple[int, ...], size: int, stride: int, padding: Padding, cover: bool = True) -> None:
        """Indexes the windows' pixels. With `cover`, the last windows may hang over the edge, where they find zeros.

        Otherwise all lie inside.
        """
        pixels = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        sides = padding.sides[:3]
        grid = np.pad(pixels, sides, "reflect") if padding.reflect else np.pad(pixels, sides, constant_values=_ZERO)
        overhang = [(0, max(size - side, (size - side) % stride) if cover else 0) for side in grid.shape[1:]]
        grid = np.pad(grid, [(0, 0), *overhang], constant_values=_ZERO)
        windows = np.lib.stride_tricks.sliding_window_view(grid, (size, size), axis=(1, 2))[:, ::stride, ::stride]
        sources = windows.reshape(-1, size * size).T
        places = np.argsort(sources, axis=None, kind="stable")[np.count_nonzero(sources == _ZERO) :]
        owners = sources.ravel()[places]

        self.grid = windows.shape[:3]
        """The batch, and the windows' rows and columns."""
        self._shape = shape
        self._has_zeros = len(places) < sources.size
        self._each_pixel_once = np.array_equal(owners, pixels.ravel())
        with tf.init_scope():  # So that graphs share these, and hold no copies.
            self._sources = tf.constant(sources % (pixels.size + 1))
            self._sources_by_window = tf.transpose(self._sources)
            self._places = tf.constant(places, tf.int32)
            self._owners = tf.constant(owners)

    def cut(self, x: tf.Tensor) -> tf.Tensor:
        """Cuts (batch, height, width, channels) into (size × size, windows, channels)."""
        return tf.gather(self._rows(x), self._sources)

    def flat(self, x: tf.Tensor) -> tf.Tensor:
        """Cuts (batch, height, width, channels) into (windows, size × size × channels)."""
        return tf.reshape(tf.gather(self._rows(x), self._sources_by_window), (math.prod(self.grid), -1))

    def add_up(self, windows: tf.Tensor) -> tf.Tensor:
        """Adds windows back up into images. It is the transpose of `cut`."""
        rows = tf.reshape(windows, (-1, windows.shape[-1]))
        if self._each_pixel_once:
            pixels = tf.gather(rows, self._places)
        else:
            pixels = tf.sparse.segment_sum(rows, self._places, self._owners, num_segments=math.prod(self._shape))
        return tf.reshape(pixels, (*self._shape, windows.shape[-1]))

    def _rows(self, x: tf.Tensor) -> tf.Tensor:
        pixels = tf.reshape(x, (-1, x.shape[-1]))
        return tf.concat([pixels, tf.zeros((1, x.shape[-1]), x.dtype)], axis=0) if self._has_zeros else pixels


windows_of = functools.lru_cache(maxsize=32)(Windows)
