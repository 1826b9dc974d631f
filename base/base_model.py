"""The base class of a method, which declares its networks and states its losses. The trainer does the rest."""

from collections.abc import Callable
from typing import Any

import keras

from cyclegan_runner._internal.services.step.update import note_stat
from cyclegan_runner.base._network import Network
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.utils.schema import Config, OptimizerConfig

__all__ = ["BaseModel", "Batch", "Losses", "Tensor"]

Tensor = Any
"""A tensor, as `keras.ops` takes and returns it."""
Batch = dict[str, Tensor]
"""One device's samples, stacked along a new first axis of `trainer.batch_size`. The keys are the loader's."""
Losses = dict[str, Tensor]
"""Scalars by name, each already weighted."""


class BaseModel:
    """A method's networks and losses. A subclass declares the networks with `add_group` and `add_network`.

    A loss method takes `(batch, rng)` and returns `(losses, outputs)`: scalars by name, each a mean over the
    batch and already weighted, and any tensors that the trainer needs afterwards. Each loss is logged as `loss/<name>`.
    For an image-to-image method, extend `Translator` instead.

    This is a plain class, because a `keras.Model` would wrap the dicts and lists that are assigned to it.

    Args:
        config: The run's config. Your own settings are in `config.model.options`.

    Example:
        class Denoiser(BaseModel):
            def __init__(self, config):
                super().__init__(config)
                self.add_group("main", OptimizerConfig(lr=1e-3))
                self.denoise = self.add_network("denoiser", unet(config.model.generator, 3, 3), "main", export=True)

            def losses(self, batch, rng):
                noisy = batch["a"] + 0.1 * rng.normal(batch["a"].shape[1:])
                return {"l1": l1(self.denoise(noisy), batch["a"])}, None
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.networks: dict[str, keras.Model] = {}
        self.exports: dict[str, keras.Model] = {}
        """The networks that are saved in `models/`."""
        self.optimizer_groups: dict[str, tuple[OptimizerConfig, list[keras.Model]]] = {}
        """Each group's optimizer settings and networks, as `add_group` and `add_network` have declared them."""
        self.first_updates: dict[str, Callable[[Batch, Rng], tuple[Losses, Any]]] = {}
        """Loss methods by their group, for networks that any trainer updates before its own `step`.

        Their batch and that step's have the count of each one's earlier updates, as `<group>_updates`.
        """

    def add_group(self, group: str, optimizer: OptimizerConfig) -> None:
        """Declares a set of networks that one optimizer updates together.

        Args:
            group: The name that `add_network` and `BaseTrainer.update` take.
            optimizer: The optimizer's settings, such as `OptimizerConfig(lr=1e-3)` or `config.model.generator`.
        """
        self.optimizer_groups[group] = (optimizer, [])

    def add_network(self, name: str, model: keras.Model, group: str, export: bool = False) -> Callable[[Any], Any]:
        """Registers a network for training and checkpoints.

        Args:
            name: Its name in `networks` and in checkpoints.
            model: The network. A Functional model of built-in layers gets all that `runnable` offers.
            group: The optimizer group that trains it, which `add_group` must have declared.
            export: Whether to save it in the run's `models/` too.

        Returns:
            The function that losses call in place of `model`, as from `runnable`.
        """
        self.networks[name] = model
        self.optimizer_groups[group][1].append(model)
        if export:
            self.exports[name] = model
        return self.runnable(model)

    def runnable(self, model: keras.Model) -> Callable[[Any], Any]:
        """Wraps a network as `add_network` does, without registering it: for a frozen network, or a part of another.

        Args:
            model: The network.

        Returns:
            A function from the network's inputs to its outputs. It runs in training mode inside an update, and in
            inference mode elsewhere. It has repeatable dropout, fast kernels, mixed precision and `trainer.recompute`.
        """
        return Network(model, self.config.trainer)

    def log_stat(self, name: str, value: Tensor) -> None:
        """Logs the value's mean as `stat/<name>`, with no effect on training. Call it in a loss method.

        Args:
            name: The stat's name.
            value: A tensor of any shape.
        """
        note_stat(name, value)

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the rows of the sample sheet.

        Args:
            batch: A batch of one sample: from the loader's `held_out` or, if that is empty, from its `sample`.

        Returns:
            Images by row label, from top to bottom. Each is (batch, height, width, channels) in −1…1. The labels
            "A" and "A to B" add a row of their difference, and "A to B" and "true B" a row of the error instead.
        """
        return {}

    def validate(self, batch: Batch) -> dict[str, Tensor]:
        """Scores a held-out batch. A `Translator` gets the image scores instead.

        Args:
            batch: Samples from the loader's `held_out`.

        Returns:
            Scores by name, each of the shape (batch,). Their means over the samples are logged as `eval/<name>`.
        """
        return {}
