"""Zero or reflection padding of images, with its gradient."""

from typing import NamedTuple

import tensorflow as tf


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
