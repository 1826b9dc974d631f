"""State that networks and losses share while one optimizer update is traced: its random numbers, passes and stats."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.shared import shared_tensors

if TYPE_CHECKING:
    from cyclegan_runner.base.rng import Rng


class _Update(threading.local):  # Mirrored replicas are traced in threads.
    """The state of the update that this thread is tracing. Outside an update, `rng` is None."""

    rng: "Rng | None" = None
    ready: Sequence[tuple[Any, Any, Any]] = ()  # A network, an input, and the output that is already known.
    stats: dict[str, tf.Tensor] | None = None
    graph: tf.Graph | None = None  # The graph in which stats may be noted.


update = _Update()


@contextlib.contextmanager
def training(rng: "Rng") -> Iterator[None]:
    """Puts the networks that are called in this block in training mode. Their weights must not change meanwhile."""
    before, update.rng, update.ready = (update.rng, update.ready), rng, ()
    try:
        with shared_tensors():
            yield
    finally:
        update.rng, update.ready = before


def remember(network: object, given: tf.Tensor, output: Any) -> None:
    """Caches a network's output for `recall`, until this update ends. Outside an update it does nothing."""
    if update.rng:
        update.ready = [*update.ready, (network, given, output)]


def recall(network: object, given: Any) -> Any:
    """Returns the output of a remembered pass on this very tensor, or None."""
    return next((output for known, tensor, output in update.ready if known is network and tensor is given), None)


def run_together(network: Callable[[Any], Any], *inputs: tf.Tensor) -> None:
    """Announces that `network` will be called on each of these inputs in this update.

    Where that is faster and gives the same results, they go through it now, as one batch, and those calls cost nothing.
    """
    are_alike = len(inputs) > 1 and len({tuple(x.shape) for x in inputs}) == 1
    if are_alike and update.rng and getattr(network, "joins_passes", False):
        joint = network(tf.concat(inputs, axis=0))
        shares = zip(*(tf.split(output, len(inputs)) for output in tf.nest.flatten(joint)), strict=True)
        for given, share in zip(inputs, shares, strict=True):
            remember(network, given, tf.nest.pack_sequence_as(joint, share))


@contextlib.contextmanager
def collected_stats() -> Iterator[dict[str, tf.Tensor]]:
    """Yields the dict that `note_stat` fills during this block."""
    before, stats = (update.stats, update.graph), dict[str, tf.Tensor]()
    update.stats, update.graph = stats, tf.compat.v1.get_default_graph()
    try:
        yield stats
    finally:
        update.stats, update.graph = before


def note_stat(name: str, value: Any) -> None:
    """Logs the value's mean as `stat/<name>`. It enters no loss, and a NaN in it fails no run."""
    # A tensor cannot leave the branch or loop of the graph that it was made in.
    if update.stats is not None and update.graph is tf.compat.v1.get_default_graph():
        update.stats[name] = tf.stop_gradient(tf.reduce_mean(tf.cast(value, tf.float32)))
