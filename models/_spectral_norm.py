"""Spectral normalisation (Miyato et al. 2018).

Keras's own wrapper will not do: it overwrites the kernel during the pass, so no gradient flows through σ, and
several devices would each write it.
"""

import keras
from keras import ops

from cyclegan_runner._internal.services.rewrites.variables import FollowsUpdates
from cyclegan_runner.base.base_model import Tensor


class SpectralConv2D(keras.layers.Conv2D, FollowsUpdates):
    """Convolves with W / σ(W), where σ is the largest singular value, estimated by power iteration."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.direction = self.add_weight(shape=(self.filters, 1), initializer="random_normal", trainable=False)
        for _ in range(15):
            self.follow_update()

    @property
    def kernel(self) -> Tensor:
        left, right = self._singular_vectors()
        return self._kernel / ops.sum(left * (self._matrix() @ right))

    def follow_update(self) -> None:
        """Takes one step of the power iteration."""
        self.direction.assign(self._singular_vectors()[1])

    def _matrix(self) -> Tensor:
        return ops.reshape(self._kernel, (-1, self.filters))

    def _singular_vectors(self) -> tuple[Tensor, Tensor]:
        matrix = ops.stop_gradient(self._matrix())
        left = ops.normalize(matrix @ self.direction, axis=0, epsilon=1e-12)
        return left, ops.normalize(ops.transpose(matrix) @ left, axis=0, epsilon=1e-12)
