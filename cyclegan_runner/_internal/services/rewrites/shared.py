"""Lets all passes of one update share what they would each compute: a transformed kernel, or a tensor in 16 bits."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import tensorflow as tf

Transform = Callable[[tf.Tensor], tf.Tensor]


class _Shared(threading.local):
    """This thread's results, each with what it was made from, by that one's id. None outside `shared_tensors`."""

    made: dict[Hashable, tuple[object, tf.Tensor]] | None = None


_shared = _Shared()


@contextlib.contextmanager
def shared_tensors() -> Iterator[None]:
    """Makes each kernel and cast only once in this block. Weights must not change in it."""
    before, _shared.made = _shared.made, {}
    try:
        yield
    finally:
        _shared.made = before


def kernel_of(layer: Any, transform: Transform | None = None, dtype: Any = tf.float32) -> tf.Tensor:
    if transform:
        return cast(_once(layer, transform, lambda: transform(kernel_of(layer))), dtype)
    return cast(_once(layer, None, lambda: tf.convert_to_tensor(layer.kernel)), dtype)


def cast(x: tf.Tensor, dtype: Any) -> tf.Tensor:
    return x if x.dtype == dtype else _once(x, tf.as_dtype(dtype), lambda: tf.cast(x, dtype))


def _once(source: object, way: Hashable, make: Callable[[], tf.Tensor]) -> tf.Tensor:
    made = {} if _shared.made is None else _shared.made
    # A tensor cannot leave the branch or loop of the graph that it was made in.
    if (key := (id(source), way, tf.compat.v1.get_default_graph())) not in made:
        made[key] = source, make()
    return made[key][1]
