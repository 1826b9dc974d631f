"""Builds the networks around a generator with a second input. See `second_input.py`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.services.rewrites.rewrite import Rewritten, Rule
from cyclegan_runner._internal.services.runs.model_file import DEFAULT_SEED, HOLDER
from cyclegan_runner._internal.training.second_input import SecondInput, hold, kind_named, opened
from cyclegan_runner.utils.errors import UsageError


def closed_at_first(network: keras.Model, crop: tuple[int, ...]) -> keras.Model:
    """Closes a new generator, with the default seed, the first domain or a blank reference of the crop's size.

    A generator with one input is returned as it is.
    """
    if len(getattr(network, "inputs", None) or [None]) == 1:
        return network
    kind, shape = kind_named(network.inputs[1].name), network.inputs[1].shape[1:]
    if kind == "reference" and len(shape) == 3:
        shape = (shape[0] or crop[0], shape[1] or crop[1], shape[2])
    if len(network.inputs) > 2 or None in shape or len(shape) != (3 if kind == "reference" else 1):
        raise UsageError(
            f"the generator takes {[each.shape for each in network.inputs]}. After the image it may take one more "
            'input: a vector of noise, a one-hot vector named "domain", or a picture named "reference".'
        )
    second = SecondInput(kind, shape)
    value = np.zeros(shape) if kind == "reference" else second.numbered(DEFAULT_SEED if kind == "noise" else 0)
    return closed(network, value)


def closed(network: keras.Model, value: np.ndarray) -> keras.Model:
    """Wraps a network of two inputs, so that it takes the first alone, and `value` is the second."""
    shape = network.inputs[0].shape[1:]
    # Built-in layers have no constant. A product with zeros gives one, as a bias, for each image in the batch.
    pooling = layers.GlobalAveragePooling3D if len(shape) == 4 else layers.GlobalAveragePooling2D
    steps = [
        pooling(name="second_input_pooling"),
        layers.Dense(math.prod(value.shape), kernel_initializer="zeros", name="second_input_value"),
        layers.Reshape(value.shape, name="second_input_shape"),
    ]
    holder = keras.Sequential([keras.Input(shape), *steps], name=HOLDER)
    holder.trainable = False
    image = keras.Input(shape)
    wrapper = keras.Model(image, network([image, holder(image)]), name=network.name)
    hold(wrapper, value)
    return wrapper


class OpenNetwork:
    """Runs a network, with some layers swapped, on a batch of images that all get the same second input, if any."""

    def __init__(self, network: keras.Model, rules: Sequence[Rule]) -> None:
        self._run = Rewritten(opened(network), rules)

    def __call__(self, images: Any, second: Sequence[Any]) -> Any:
        repeated = [ops.repeat(ops.expand_dims(value, 0), images.shape[0], axis=0) for value in second]
        return self._run([images, *repeated] if second else images)
