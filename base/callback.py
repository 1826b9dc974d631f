"""Everything that happens around the steps is a callback."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer

__all__ = ["Callback", "State"]

State = dict[str, np.ndarray]


class Callback:
    every_rank: ClassVar[bool] = False
    """By default a callback runs on the master alone. One that uses a collective must run on every rank."""

    def on_start(self, trainer: "BaseTrainer") -> None:
        """Before this launch's first step, after a checkpoint has been loaded."""

    def on_step(self, trainer: "BaseTrainer") -> None:
        """After each step."""

    def on_epoch_end(self, trainer: "BaseTrainer") -> None:
        """After `on_step`, if the step ended an epoch."""

    def on_scores(self, trainer: "BaseTrainer") -> None:
        """When an epoch has been scored, and `trainer.scores` holds the results."""

    def on_end(self, trainer: "BaseTrainer") -> None:
        """When the run has finished, or stops on request."""

    def on_failure(self, trainer: "BaseTrainer", error: BaseException) -> None:
        """In place of `on_end`, before the error goes on. Other ranks may be gone: use no collective."""

    def state(self) -> State:
        """Arrays to keep in checkpoints."""
        return {}

    def load_state(self, state: State) -> None:
        """Takes back what `state` returned."""
