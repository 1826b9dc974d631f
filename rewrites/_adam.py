"""Adam as one fused op per variable, where Keras's makes about ten passes over memory."""

from typing import Any

import keras
import tensorflow as tf

EPSILON = 1e-8


class FusedAdam(keras.optimizers.Adam):
    def __init__(self, learning_rate: float, beta_1: float) -> None:
        super().__init__(learning_rate, beta_1=beta_1, epsilon=EPSILON, name="adam")

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        beta_2_power = self.beta_2**step
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=beta_2_power,
            lr=tf.convert_to_tensor(learning_rate),
            beta1=self.beta_1,
            beta2=self.beta_2,
            # The op adds ε before the bias correction, and the paper after it.
            epsilon=self.epsilon * tf.sqrt(1 - beta_2_power),
            grad=gradient,
        )
