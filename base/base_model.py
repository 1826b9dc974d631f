"""A method names its networks and states its losses. The trainer does the rest."""

from collections.abc import Callable
from typing import Any

import keras

from cyclegan_runner._internal.rewrites.rewrite import Rule
from cyclegan_runner.base._network import Network
from cyclegan_runner.utils.schema import Config, OptimizerConfig

__all__ = ["BaseModel", "Batch", "Losses", "Tensor"]

Tensor = Any
Batch = dict[str, Tensor]
Losses = dict[str, Tensor]


class BaseModel:
    """A plain class, since a `keras.Model` would rewrap its attributes.

    A loss method takes `(batch, rng)` and returns `(losses, outputs)`: scalars by name, each a mean over the
    batch and already weighted, and any tensors that the trainer needs afterwards.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.networks: dict[str, keras.Model] = {}
        self.exports: dict[str, keras.Model] = {}
        """The networks that are saved in `models/`."""
        self._groups: dict[str, tuple[OptimizerConfig, list[keras.Model]]] = {}
        self._rules: list[Rule] = []

    def add_group(self, group: str, optimizer: OptimizerConfig) -> None:
        """Declares a set of networks that one optimizer updates together."""
        self._groups[group] = (optimizer, [])

    def add_network(self, name: str, model: keras.Model, group: str, export: bool = False) -> Callable[[Any], Any]:
        """Registers a network for training and checkpoints. Losses should call what this returns."""
        self.networks[name] = model
        self._groups[group][1].append(model)
        if export:
            self.exports[name] = model
        return self.runnable(model)

    def runnable(self, model: keras.Model) -> Callable[[Any], Any]:
        """The model with keyed dropout, fast kernels and mixed precision. For a part of a network, or a frozen one."""
        return Network(model, self._rules)

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """The rows of the sample sheet, by label: each (batch, height, width, channels) in −1…1."""
        return {}

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """Scores of a held-out batch, by name: each (batch,)."""
        return {}
