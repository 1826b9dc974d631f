"""Saves memory by keeping only some of a network's activations, and computing the rest again in the backward pass.

The n layers are cut into about √n stretches, and only what passes between those is kept (Chen et al. 2016).
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import keras
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient
from cyclegan_runner._internal.services.rewrites.rewrite import Node, Step, Values, run_steps


def stretches(steps: Sequence[Step], repeats: Callable[[Node], bool]) -> Iterator[tuple[list[Step], bool]]:
    """Cuts the steps into stretches, each with whether it is safe to run twice. `repeats` says so for one node."""
    longest = math.ceil(math.sqrt(len(steps)))
    for may_repeat, group in itertools.groupby(steps, lambda step: repeats(step.node)):
        rest = list(group)
        yield from ((rest[first : first + longest], may_repeat) for first in range(0, len(rest), longest))


def run_recomputed(steps: Sequence[Step], values: Values, context: Callable[[], AbstractContextManager[None]]) -> None:
    """Runs the steps as `run_steps` does in training, but keeps no activation: the backward pass runs them again.

    Each of the two runs is in a new `context()`.
    """
    nodes = {step.node for step in steps}
    given = list(dict.fromkeys(id(x) for step in steps for x in step.inputs if id(x) in values))
    wanted = [id(x) for node, _ in steps if not nodes >= set(node.readers) for x in keras.tree.flatten(node.output)]

    def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
        inside = dict(zip(given, inputs, strict=True))
        with context():
            run_steps(steps, inside, training=True)
        return [inside[key] for key in wanted]

    values.update(zip(wanted, _recomputed(run)(*(values[key] for key in given)), strict=True))


def _recomputed(function: Callable[..., list[tf.Tensor]]) -> Callable[..., list[tf.Tensor]]:
    """Replaces `tf.recompute_grad`, with which XLA merges the second run into the first and saves no memory."""

    @custom_gradient
    def operation(*inputs: tf.Tensor) -> tuple[list[tf.Tensor], object]:
        def gradient(*d_outputs: tf.Tensor, variables: Sequence[tf.Variable] = ()) -> object:
            # Adds a zero that depends on the gradient. XLA then cannot merge the two runs, or start the second early.
            first = tf.reshape(d_outputs[-1], [-1])[0]
            zero = tf.where(tf.math.is_nan(first), first, 0)
            again = [x + tf.cast(zero, x.dtype) for x in inputs]
            with tf.GradientTape() as tape:
                tape.watch(again)
                outputs = function(*again)
            both = tape.gradient(outputs, (again, list(variables)), list(d_outputs), unconnected_gradients="zero")
            return both if variables else both[0]

        return function(*inputs), gradient

    return operation
