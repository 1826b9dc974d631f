"""A generator that also predicts its own error, as CARE does (Weigert et al. 2018).

The error is a second half of its last layer's channels. Its output is the first half alone, so that a saved model is
used like any other.
"""

import keras
from keras import layers, ops

from cyclegan_runner.base.base_model import Tensor

_BOTH = "result_and_uncertainty"
_LEAST_ERROR = 1e-3  # Where a result is exact, as in air, the predicted error would otherwise fall without end.


def hiding_second_half(network: keras.Model) -> keras.Model:
    """Wraps a network so that it outputs only the first half of its channels. The rest predict the error."""
    result, _ = ops.split(layers.Identity(name=_BOTH)(network.output), 2, axis=len(network.output_shape) - 1)
    return keras.Model(network.input, result, name=network.name)


def predicts_its_error(network: keras.Model) -> bool:
    return any(layer.name == _BOTH for layer in network.layers)


def with_both_halves(network: keras.Model) -> keras.Model:
    """Undoes `hiding_second_half`."""
    return keras.Model(network.input, network.get_layer(_BOTH).input, name=network.name)


def with_expected_error(network: keras.Model) -> keras.Model:
    """Returns a network on the same weights that gives the result, and each value's expected absolute error."""
    result, raw = network.operations[-1].output
    logarithm = layers.Rescaling(4, -4, name="log_expected_error")(raw)  # So −1…1 spans all errors that matter.
    return keras.Model(network.input, [result, layers.Activation("exponential", name="expected_error")(logarithm)])


def surprise(error: Tensor, expected: Tensor) -> Tensor:
    """Returns the loss of the expected error: Laplace's negative log-likelihood, less its minimum.

    Its gradient reaches `expected`, and not the result.
    """
    ratio = ops.maximum(ops.abs(ops.stop_gradient(error)), _LEAST_ERROR) / expected
    return ratio - ops.log(ratio) - 1
