"""Refuses networks that cannot fit the machine's memory. Their sizes are read off the networks themselves."""

import functools
import math
from collections.abc import Callable

import keras
import tensorflow as tf

from cyclegan_runner._internal.ground.config.limits import refuse_if_over_memory
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.methods.networks import GENERATORS
from cyclegan_runner._internal.services.rewrites.rewrite import trace
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.utils.schema import Config

# Measuring a network takes a moment at every launch, so it is skipped up to this width, and these pixels in a batch.
_ORDINARY_FILTERS, _ORDINARY_PIXELS = 128, 512 * 512


def count_weights(build: Callable[[], keras.Model]) -> int:
    """Counts the weights of the network that `build` makes, without allocating them."""
    with tf.Graph().as_default():  # A graph's variables have shapes, but take no memory until the graph is run.
        return int(build().count_params())


def build_if_it_fits(config: Config, section: str, build: Callable[..., keras.Model], *channels: int) -> keras.Model:
    """Builds the "generator" or "discriminator" of this config, unless its weights alone are too large."""
    settings = getattr(config.model, section)
    if not is_plugin(settings.model) and settings.filters > _ORDINARY_FILTERS:
        weights = count_weights(functools.partial(build, settings, *channels))
        refuse_if_over_memory(config, f"the {section}", 4 * weights, f"model.{section}.filters")
    return build(settings, *channels)


def refuse_if_step_is_too_large(config: Config, model: BaseModel) -> None:
    """Raises a `UsageError` if a training step on the CPU cannot fit the memory.

    It counts each weight with its gradient and two moments, and one pass through each built-in generator.
    """
    weights = (weight for network in model.networks.values() for weight in network.trainable_weights)
    needed = 4 * 4 * sum(math.prod(weight.shape) for weight in weights)
    is_built_in = config.model.generator.model in GENERATORS
    if is_built_in and config.trainer.batch_size * math.prod(config.dataset.patch) > _ORDINARY_PIXELS:
        needed += sum(_activation_bytes(config, network) for network in model.exports.values())
    keys = "dataset.image_size", "trainer.batch_size", "model.generator.filters"
    refuse_if_over_memory(config, "a step on the CPU", needed, *keys)


def _activation_bytes(config: Config, network: keras.Model) -> int:
    """Estimates the bytes that one pass keeps for the backward pass: each trained convolution's input and output.

    With `recompute`, only one convolution's are kept at a time.
    """
    shape = (config.trainer.batch_size, *config.dataset.patch, network.input_shape[-1])
    _, nodes = trace(network, ((shape, "float32"),))
    trained = (
        node for node in nodes if getattr(node.op, "trainable_weights", None) and hasattr(node.op, "kernel_size")
    )
    sizes = [math.prod(node.inputs[0].shape) + math.prod(node.output.shape) for node in trained]
    return (4 if config.trainer.precision == "float32" else 2) * (
        max(sizes) if config.trainer.recompute else sum(sizes)
    )
