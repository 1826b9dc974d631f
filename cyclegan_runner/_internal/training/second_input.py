"""A generator's second input: noise, a domain or a reference picture.

Such a generator is stored *closed*: inside a network that takes an image alone, and holds one value for the second
input. So it is loaded, scored and exported as any other is. To give it another value, open it.

This module does not load TensorFlow, so that a variant can be translated without it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.runs.model_file import HOLDER
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    import keras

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
    def of(cls, network: "keras.Model") -> "SecondInput | None":
        """Describes a closed network's second input. Returns None if it has none."""
        if not any(layer.name == HOLDER for layer in network.layers):
            return None
        return cls(kind_named(opened(network).inputs[1].name), network.get_layer(HOLDER).output_shape[1:])

    def numbered(self, number: int) -> np.ndarray:
        """Returns the noise of this seed, or this domain as a one-hot vector."""
        most = self.shape[0] - 1 if self.kind == "domain" else MAX_SEED
        if not isinstance(number, int | np.integer) or not 0 <= number <= most:
            raise UsageError(f"{flag(_OPTIONS[self.kind], number)} should be a whole number from 0 to {most}.")
        if self.kind == "domain":
            return np.eye(self.shape[0], dtype=np.float32)[number]
        # NumPy promises this generator's numbers for all its releases, so a seed means the same everywhere.
        return np.random.RandomState(number).standard_normal(self.shape).astype(np.float32)


def refuse_unless_it_is(found: SecondInput | None, kind: str, option: str | None = None) -> SecondInput:
    """Returns a generator's second input, or raises a UsageError if the user's `option` is for another kind."""
    if found and found.kind == kind:
        return found
    problem = f"{flag(option or _OPTIONS[kind])} is for a generator that takes {_KINDS[kind]}"
    if found:
        raise UsageError(f"{problem}, and this one takes {_KINDS[found.kind]}. Use {flag(_OPTIONS[found.kind])}.")
    cure = " To train one that has variants, see model.generator.noise." if kind == "noise" else ""
    raise UsageError(f"{problem}, and this one has one result for each input. Leave it out.{cure}")


def with_one_input(build: Callable[..., "keras.Model"], *channels: int) -> "keras.Model":
    """Builds a generator for a method whose results are measurements, and refuses one with a second input."""
    network = build(*channels)
    if len(getattr(network, "inputs", None) or ()) > 1:
        raise UsageError(
            "this method gives one measured result for each input, and its generator has a second input. "
            "Set model.generator.noise=0, or use a generator that takes only the image."
        )
    return network


def opened(network: "keras.Model") -> "keras.Model":
    """Undoes `closed`. Any other network is returned as it is."""
    return network.layers[-1] if any(layer.name == HOLDER for layer in network.layers) else network


def hold(network: "keras.Model", value: np.ndarray) -> None:
    """Sets a closed network's second input."""
    network.get_layer(HOLDER).weights[-1].assign(np.ravel(value))


def held(network: "keras.Model") -> tuple[np.ndarray, ...]:
    """Returns the values that a network holds for its further inputs: one if it is closed, and otherwise none."""
    second = SecondInput.of(network)
    return (np.reshape(network.get_layer(HOLDER).weights[-1].numpy(), second.shape),) if second else ()


def kind_named(name: str) -> str:
    """Returns the kind of a second input of this name."""
    return name if name in _KINDS else "noise"
