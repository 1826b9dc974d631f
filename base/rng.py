"""Randomness inside a step, as a function of each sample's position in the run."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

__all__ = ["Rng"]


class Rng:
    """Random numbers for a step. Each draw has one row for each sample in the batch.

    A row is made from its sample's key and the number of draws before it. So it depends on neither the device nor
    the batch that the sample falls in, and a resume has nothing to restore.

    Args:
        keys: Each sample's seed, as (batch, 2) int32. The trainer makes the `Rng` that a step gets.
        branch: Tells this `Rng` from others with the same keys. `fork` sets it.

    Example:
        noisy = images + 0.1 * rng.normal(images.shape[1:])
        mirrored = ops.where(rng.uniform((1, 1, 1)) < 0.5, ops.flip(images, axis=2), images)
    """

    def __init__(self, keys: tf.Tensor | np.ndarray, branch: tuple[int, ...] = ()) -> None:
        self._keys = keys
        self._branch = branch
        self._draws = 0
        self._high_bits = False

    def uniform(self, shape: Sequence[int] = (), low: float = 0, high: float = 1) -> tf.Tensor:
        """Draws uniformly distributed floats.

        Args:
            shape: The shape for one sample, without the batch axis.
            low: The lower bound, which is included.
            high: The upper bound, which is not.

        Returns:
            (batch, *shape) float32.
        """
        bits = self._draw(functools.partial(tf.random.stateless_uniform, minval=None, dtype=tf.uint32), shape)
        # TensorFlow makes a float from the low 23 bits, and XLA from the high ones. We choose, so both agree.
        kept = tf.bitwise.right_shift(bits, 9) if self._high_bits else tf.bitwise.bitwise_and(bits, 2**23 - 1)
        return low + (high - low) * (tf.cast(kept, tf.float32) / 2**23)

    def normal(self, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draws floats from the standard normal distribution.

        Args:
            shape: The shape for one sample, without the batch axis.

        Returns:
            (batch, *shape) float32.
        """
        return self._draw(tf.random.stateless_normal, shape)

    def integers(self, count: Any, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draws integers from 0 to `count` − 1.

        Args:
            count: The number of possible values.
            shape: The shape for one sample, without the batch axis.

        Returns:
            (batch, *shape) int32.
        """
        return tf.cast(self.uniform(shape) * count, tf.int32)

    def fork(self) -> "Rng":
        """Returns a new `Rng`, whose draws are independent of this one's."""
        forked = Rng(self._keys, self._next_branch())
        forked._high_bits = self._high_bits
        return forked

    def _next_branch(self) -> tuple[int, ...]:
        self._draws += 1
        return (*self._branch, self._draws)

    def _draw(self, distribution: Callable[..., tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
        salt = np.frombuffer(hashlib.sha256(repr(self._next_branch()).encode()).digest()[:8], "<i4")
        seeds = tf.unstack(tf.bitwise.bitwise_xor(self._keys, salt))
        return tf.stack([distribution(tf.TensorShape(shape).as_list(), seed, alg="philox") for seed in seeds])


def _use_xla_stream(rng: Rng) -> None:
    """Makes `rng` and its later forks give the uniform numbers that XLA would."""
    rng._high_bits = True  # noqa: SLF001
