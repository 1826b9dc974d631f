"""Decorators for the functions behind the fast layers: to compile them, or to give them a gradient of their own."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf
from tensorflow.python.framework.ops import _gradient_registry  # noqa: PLC2701 (There is no public way.)

F = TypeVar("F", bound=Callable[..., Any])


def fused(function: F) -> F:
    """Compiles with XLA. On a CPU that speeds up element-wise work and reductions, but slows convolutions down."""
    return cast(F, tf.function(function, jit_compile=True, autograph=False))


def traced_once(function: F) -> F:
    """Compiles without XLA. A step's graph then holds one op for each call, and so is quick to trace and to load."""
    return cast(F, tf.function(function, autograph=False, experimental_attributes={"_noinline": True}))


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Does what `tf.custom_gradient` does, and lets the graph be freed (tensorflow/tensorflow#27492).

    TensorFlow keeps each traced gradient function in a global table, and with it the whole step and its weights.
    Here the graph owns the function, and the table only refers to it.
    """
    operation = tf.custom_gradient(function)

    @functools.wraps(function)
    def run(*inputs: Any) -> Any:
        outputs = operation(*inputs)
        if not tf.executing_eagerly():
            op = tf.nest.flatten(outputs)[0].op
            entry = _gradient_registry._registry[op.get_attr("_gradient_op_type").decode()]  # noqa: SLF001
            op.graph.own_gradients = [*getattr(op.graph, "own_gradients", ()), entry["type"]]
            entry["type"] = weakref.proxy(entry["type"])
        return outputs

    return run
