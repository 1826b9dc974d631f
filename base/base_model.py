"""A method names its networks and states its losses. The trainer does the rest."""

from collections.abc import Callable
from typing import Any

import keras

from cyclegan_runner._internal.services.step.update import note_stat
from cyclegan_runner.base._network import Network
from cyclegan_runner.utils.schema import Config, OptimizerConfig

__all__ = ["BaseModel", "Batch", "Losses", "Tensor"]

Tensor = Any
Batch = dict[str, Tensor]
"""A loader's samples, stacked along a new first axis."""
Losses = dict[str, Tensor]
"""Scalars by name, each already weighted."""


class BaseModel:
    """A method's networks and losses. A subclass declares the networks with `add_group` and `add_network`.

    A loss method takes `(batch, rng)` and returns `(losses, outputs)`: scalars by name, each a mean over the
    batch and already weighted, and any tensors that the trainer needs afterwards.

    This is a plain class, because a `keras.Model` would wrap the dicts and lists that are assigned to it.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.networks: dict[str, keras.Model] = {}
        self.exports: dict[str, keras.Model] = {}
        """The networks that are saved in `models/`."""
        self.optimizer_groups: dict[str, tuple[OptimizerConfig, list[keras.Model]]] = {}
        """Each group's optimizer settings and networks, as `add_group` and `add_network` have declared them."""

    def add_group(self, group: str, optimizer: OptimizerConfig) -> None:
        """Declares a set of networks that one optimizer updates together."""
        self.optimizer_groups[group] = (optimizer, [])

    def add_network(self, name: str, model: keras.Model, group: str, export: bool = False) -> Callable[[Any], Any]:
        """Registers a network in a group, for training and checkpoints, and returns the function that losses call.

        With `export`, it is also saved in the run's `models/`.
        """
        self.networks[name] = model
        self.optimizer_groups[group][1].append(model)
        if export:
            self.exports[name] = model
        return self.runnable(model)

    def runnable(self, model: keras.Model) -> Callable[[Any], Any]:
        """Wraps a network as `add_network` does, without registering it: for a frozen network, or a part of another.

        The result has repeatable dropout, the fast kernels, mixed precision and `trainer.recompute`.
        """
        return Network(model, self.config.trainer)

    def log_stat(self, name: str, value: Tensor) -> None:
        """Logs the value's mean as `stat/<name>`, with no effect on training. Call it in a loss method."""
        note_stat(name, value)

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """The rows of the sample sheet, by label: each (batch, height, width, channels) in −1…1."""
        return {}

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """Scores of a held-out batch, by name: each (batch,)."""
        return {}
