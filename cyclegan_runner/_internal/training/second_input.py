"""A generator's second input: noise, a domain or a reference picture.

Such a generator is stored *closed*: inside a network that takes an image alone, and holds one value for the second
input. So it is loaded, scored and exported as any other is. To give it another value, open it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.rewrites.rewrite import Rewritten, Rule
from cyclegan_runner._internal.services.runs.model_file import DEFAULT_SEED, HOLDER
from cyclegan_runner.utils.errors import UsageError

MAX_SEED = 2**32 - 1
_KINDS = {"noise": "noise", "domain": "a domain", "reference": "a reference picture"}
_OPTIONS = {"noise": "seed", "domain": "domain", "reference": "reference"}


@dataclass(frozen=True)
class SecondInput:
    """What a generator takes besides the image."""

    kind: str
    """The input's name if that is "domain" or "reference", and otherwise "noise"."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, network: keras.Model) -> "SecondInput | None":
        """Describes a closed network's second input. Returns None if it has none."""
        if not any(layer.name == HOLDER for layer in network.layers):
            return None
        return cls(_kind_of(opened(network).inputs[1]), network.get_layer(HOLDER).output_shape[1:])

    def numbered(self, number: int) -> np.ndarray:
        """Returns the noise of this seed, or this domain as a one-hot vector."""
        most = self.shape[0] - 1 if self.kind == "domain" else MAX_SEED
        if not isinstance(number, int | np.integer) or not 0 <= number <= most:
            raise UsageError(f"{flag(_OPTIONS[self.kind], number)} should be a whole number from 0 to {most}.")
        if self.kind == "domain":
            return np.eye(self.shape[0], dtype=np.float32)[number]
        # NumPy promises this generator's numbers for all its releases, so a seed means the same everywhere.
        return np.random.RandomState(number).standard_normal(self.shape).astype(np.float32)


def refuse_unless_it_takes(network: keras.Model, kind: str, option: str | None = None) -> SecondInput:
    """Returns a closed network's second input, or raises a UsageError if the user's `option` is for another kind."""
    if (found := SecondInput.of(network)) and found.kind == kind:
        return found
    problem = f"{flag(option or _OPTIONS[kind])} is for a generator that takes {_KINDS[kind]}"
    if found:
        raise UsageError(f"{problem}, and this one takes {_KINDS[found.kind]}. Use {flag(_OPTIONS[found.kind])}.")
    cure = " To train one that has variants, see model.generator.noise." if kind == "noise" else ""
    raise UsageError(f"{problem}, and this one has one result for each input. Leave it out.{cure}")


def with_one_input(build: Callable[..., keras.Model], *channels: int) -> keras.Model:
    """Builds a generator for a method whose results are measurements, and refuses one with a second input."""
    network = build(*channels)
    if len(getattr(network, "inputs", None) or ()) > 1:
        raise UsageError(
            "this method gives one measured result for each input, and its generator has a second input. "
            "Set model.generator.noise=0, or use a generator that takes only the image."
        )
    return network


def closed_at_first(network: keras.Model, crop: tuple[int, ...]) -> keras.Model:
    """Closes a new generator, with the default seed, the first domain or a blank reference of the crop's size.

    A generator with one input is returned as it is.
    """
    if len(getattr(network, "inputs", None) or [None]) == 1:
        return network
    kind, shape = _kind_of(network.inputs[1]), network.inputs[1].shape[1:]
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


def opened(network: keras.Model) -> keras.Model:
    """Undoes `closed`. Any other network is returned as it is."""
    return network.layers[-1] if any(layer.name == HOLDER for layer in network.layers) else network


def hold(network: keras.Model, value: np.ndarray) -> None:
    """Sets a closed network's second input."""
    network.get_layer(HOLDER).weights[-1].assign(np.ravel(value))


def held(network: keras.Model) -> tuple[np.ndarray, ...]:
    """Returns the values that a network holds for its further inputs: one if it is closed, and otherwise none."""
    second = SecondInput.of(network)
    return (np.reshape(network.get_layer(HOLDER).weights[-1].numpy(), second.shape),) if second else ()


class OpenNetwork:
    """Runs a network, with some layers swapped, on a batch of images that all get the same second input, if any."""

    def __init__(self, network: keras.Model, rules: Sequence[Rule]) -> None:
        self._run = Rewritten(opened(network), rules)

    def __call__(self, images: Any, second: Sequence[Any]) -> Any:
        repeated = [ops.repeat(ops.expand_dims(value, 0), images.shape[0], axis=0) for value in second]
        return self._run([images, *repeated] if second else images)


def _kind_of(second: keras.KerasTensor) -> str:
    return str(second.name) if second.name in _KINDS else "noise"
