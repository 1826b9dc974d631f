"""Decorators that compile the functions behind the fast layers: with XLA, or as a plain graph."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

F = TypeVar("F", bound=Callable[..., Any])


def fused(function: F) -> F:
    """Compiles with XLA. On a CPU that speeds up element-wise work and reductions, but slows convolutions down."""
    return cast(F, tf.function(function, jit_compile=True, autograph=False))


def traced_once(function: F) -> F:
    """Compiles without XLA. A step's graph then holds one op for each call, and so is quick to trace and to load."""
    return cast(F, tf.function(function, autograph=False, experimental_attributes={"_noinline": True}))
