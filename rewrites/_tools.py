"""What the fast kernels share: two ways to compile a function, and padding."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import tensorflow as tf

F = TypeVar("F", bound=Callable[..., Any])


def fused(function: F) -> F:
    """With XLA, which on a CPU fuses the passes that are bound by memory well, and is no good at convolutions."""
    return cast(F, tf.function(function, jit_compile=True, autograph=False))


def traced_once(function: F) -> F:
    """Without XLA. A step then holds one op for each call, and so is quick to trace and to load."""
    return cast(F, tf.function(function, autograph=False, experimental_attributes={"_noinline": True}))


class Padding(NamedTuple):
    """The same on all four sides."""

    width: int = 0
    reflect: bool = False

    @property
    def sides(self) -> list[list[int]]:
        return [[0, 0], [self.width] * 2, [self.width] * 2, [0, 0]]

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x, self.sides, "REFLECT" if self.reflect else "CONSTANT") if self.width else x

    def gradient(self, padded: tf.Tensor) -> tf.Tensor:
        if self.width and self.reflect:
            return tf.raw_ops.MirrorPadGrad(input=padded, paddings=self.sides, mode="REFLECT")
        return padded[:, self.width : padded.shape[1] - self.width, self.width : padded.shape[2] - self.width]
