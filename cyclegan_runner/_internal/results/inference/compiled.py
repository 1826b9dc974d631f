"""Runs a network as a TensorFlow graph. A GPU uses XLA, and a CPU does not, since it is no faster there."""

import threading
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

from cyclegan_runner._internal.ground.log.console import log

_tracing = threading.Lock()


def wants_xla(jit: bool | Literal["auto"] = "auto") -> bool:
    """Whether to compile with XLA, given a value of `trainer.jit`. "auto" does so if there is a GPU."""
    return bool(tf.config.get_visible_devices("GPU")) if jit == "auto" else jit


class Compiled:
    """A `tf.function` that several threads may call. With `xla` it is compiled, unless XLA refuses it."""

    def __init__(self, function: Callable[..., Any], xla: bool, signature: list[Any] | None = None) -> None:
        self._plain = tf.function(function, signature, autograph=False)
        self._function = tf.function(function, signature, autograph=False, jit_compile=True) if xla else self._plain

    def __call__(self, *arguments: Any) -> Any:
        function = self._function
        with _tracing:
            function.get_concrete_function(*arguments)
        try:
            return function(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if function is self._plain:
                raise
        log.info("XLA does not compile one of the networks, so it runs without.")
        self._function = self._plain
        return self(*arguments)
