"""Optimizers: a faster Adam, and Muon for convolutions."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import traced_once

EPSILON = 1e-8

# Muon's settings.
_FEWEST_CHANNELS = 16  # With fewer on either side it is a first or a last layer, for which Adam is better.
_STEP_SIZE = 0.5  # An update's root mean square, as a share of the learning rate.
_ROUNDS, _COEFFICIENTS = 4, (3.4445, -4.775, 2.0315)


class FusedAdam(keras.optimizers.Adam):
    """Adam that can skip an update by setting its coefficients to do nothing, so no old values need to be kept."""

    def __init__(self, learning_rate: float, beta_1: float, beta_2: float = 0.999) -> None:
        super().__init__(learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=EPSILON, name="adam")
        self.enabled: Any = True  # A boolean tensor, set before `apply`.
        self._scalars: dict[str, Any] = {}

    def apply(self, grads: list[tf.Tensor], trainable_variables: Any = None) -> None:
        enabled = self.enabled
        step = tf.cast(self.iterations + 1, tf.float32)
        self._scalars = {
            "beta1_power": self.beta_1**step,
            "beta2_power": self.beta_2**step,
            "lr": tf.where(enabled, self.learning_rate, 0.0),
            "beta1": tf.where(enabled, self.beta_1, 1.0),  # At 1, a moment stays as it is.
            "beta2": tf.where(enabled, self.beta_2, 1.0),
            # The op adds ε before the bias correction, and the paper after it.
            "epsilon": self.epsilon * tf.sqrt(1 - self.beta_2**step),
        }
        super().apply([tf.where(enabled, gradient, 0.0) for gradient in grads], trainable_variables)
        self._iterations.assign_sub(1 - tf.cast(enabled, self._iterations.dtype))

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        m, v = self._momentums[index].value, self._velocities[index].value
        tf.raw_ops.ResourceApplyAdam(var=variable.handle, m=m.handle, v=v.handle, grad=gradient, **self._scalars)


class ConvMuon(FusedAdam):
    """Muon (Jordan et al. 2024) for convolutions, whose kernels Keras's own Muon leaves to Adam.

    It moves a kernel equally far along all directions of its momentum, so that rare patterns are learnt early.
    """

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < _FEWEST_CHANNELS:
            return super().update_step(gradient, variable, learning_rate)
        momentum, decay = self._momentums[self._get_variable_index(variable)].value, self._scalars["beta1"]
        mean = momentum.assign(decay * momentum + (1 - decay) * gradient)
        ahead = decay * mean + (1 - decay) * gradient  # Nesterov momentum.
        lr = self._scalars["lr"]
        tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=lr, delta=_orthogonalised(ahead))


@traced_once
def _orthogonalised(update: tf.Tensor) -> tf.Tensor:
    """Brings all of the update's singular values near 1 by Newton–Schulz iteration, and scales it to `_STEP_SIZE`."""
    x = tf.reshape(update, (-1, update.shape[-1]))
    is_tall = x.shape[0] >= x.shape[1]
    mixing = _inverse_root(tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall))
    mixing *= _STEP_SIZE * max(x.shape) ** 0.5
    return tf.reshape(x @ mixing if is_tall else mixing @ x, update.shape)


def _inverse_root(gram: tf.Tensor) -> tf.Tensor:
    """Returns what the iteration multiplies X by, given XᵀX. All its rounds then work on that small matrix."""
    (a, b, c), eye = _COEFFICIENTS, np.eye(gram.shape[0], dtype=np.float32)
    scale = 1 / (tf.reduce_sum(gram * eye) + 1e-24)
    gram, factors = gram * scale, list[tf.Tensor]()
    for _ in range(_ROUNDS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append((c * gram + b * eye) @ gram + a * eye)
    return functools.reduce(tf.matmul, factors) * tf.sqrt(scale)
