"""Muon (Jordan et al. 2024) for convolutions. Keras's own Muon leaves their kernels to Adam."""

from typing import Any

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.adam import FusedAdam
from cyclegan_runner._internal.services.rewrites.compiling import traced_once

_FEWEST_CHANNELS = 16  # With fewer on either side it is a first or a last layer, for which Adam is better.
_STEP_SIZE = 0.5  # An update's root mean square, as a share of the learning rate.
_ROUNDS, _COEFFICIENTS = 4, (3.4445, -4.775, 2.0315)


class ConvMuon(FusedAdam):
    """Moves a kernel equally far along all directions of its momentum, so that rare patterns are learnt early."""

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < _FEWEST_CHANNELS:
            return super().update_step(gradient, variable, learning_rate)
        momentum, decay = self._momentums[self._get_variable_index(variable)].value, self._scalars["beta1"]
        mean = momentum.assign(decay * momentum + (1 - decay) * gradient)
        ahead = decay * mean + (1 - decay) * gradient  # Nesterov's.
        lr = self._scalars["lr"]
        tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=lr, delta=_orthogonalised(ahead))


@traced_once
def _orthogonalised(update: tf.Tensor) -> tf.Tensor:
    """Newton–Schulz rounds bring all singular values near 1."""
    x, (a, b, c) = tf.reshape(update, (-1, update.shape[-1])), _COEFFICIENTS
    x /= tf.norm(x) + 1e-12
    for _ in range(_ROUNDS):
        gram = tf.matmul(x, x, transpose_a=True)
        x = a * x + x @ (b * gram + c * gram @ gram)
    return tf.reshape(x, update.shape) * (_STEP_SIZE * max(x.shape) ** 0.5)
