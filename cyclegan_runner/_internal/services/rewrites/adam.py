"""Adam as one fused op per variable, where Keras's makes about ten passes over memory."""

from typing import Any

import keras
import tensorflow as tf

EPSILON = 1e-8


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
