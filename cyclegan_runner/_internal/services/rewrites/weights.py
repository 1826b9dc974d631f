"""Weights that change by other means than their gradients, and the folding of a frozen batch norm."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.auto_control_deps_utils import get_read_write_resource_inputs


class FollowsUpdates:
    """A layer with state that has to be brought up to date whenever its weights have changed."""

    def follow_update(self) -> None:
        """The trainer calls this after each optimizer step, wherever in a network the layer is."""
        raise NotImplementedError


def written_in_this_graph(variables: Sequence[keras.Variable]) -> list[keras.Variable]:
    """Finds the variables that the graph being traced assigns to: running statistics, and not frozen weights."""
    graph = tf.compat.v1.get_default_graph()
    written = {id(handle) for op in graph.get_operations() for handle in get_read_write_resource_inputs(op)[1]}
    return [variable for variable in variables if id(graph.capture(variable.value.handle)) in written]


def folded_convolution(
    weights: Mapping[str, np.ndarray], conv: str, norm: str, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """Folds a frozen batch norm into the convolution before it.

    Returns one Keras kernel and bias that do the work of the PyTorch layers named `conv` and `norm`.
    """
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + epsilon)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale, bias
