"""The base class of callbacks, which do all the work around the training steps."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer

__all__ = ["Callback", "State"]

State = dict[str, np.ndarray]
"""Arrays by name, as checkpoints keep them."""


class Callback:
    """Code that runs between training steps. Override the hooks that you need; they are listed in calling order.

    Name a subclass in `trainer.callbacks`, or pass an object to `train`. Each hook gets the `BaseTrainer`: see its
    `progress`, `losses`, `scores`, `request_stop`, `busy` and `averaged_weights`.

    Example:
        class StopEarly(Callback):
            def on_log(self, trainer, row):
                if row["loss/cycle"] < 1:
                    trainer.request_stop("good enough")
    """

    every_rank: ClassVar[bool] = False
    """Whether it runs on every rank, and not on the master alone. It must if it uses a collective, such as `gather`."""

    def on_start(self, trainer: "BaseTrainer") -> None:
        """Called before this launch's first step, after a checkpoint has been loaded."""

    def on_step(self, trainer: "BaseTrainer") -> None:
        """Called after each step."""

    def on_epoch_end(self, trainer: "BaseTrainer") -> None:
        """Called if the step ended an epoch."""

    def on_samples(self, trainer: "BaseTrainer", sheet: Path) -> None:
        """Called with the PNG file of each new sample sheet, on the master alone."""

    def on_scores(self, trainer: "BaseTrainer") -> None:
        """Called when an epoch has been scored. `trainer.scores` holds the results."""

    def on_log(self, trainer: "BaseTrainer", row: dict[str, float]) -> None:
        """Called with each new row of metrics.jsonl, on the master alone.

        Args:
            trainer: The trainer.
            row: `step`, `epoch`, `time`, `lr`, `images_per_second`, and the `loss/…`, `stat/…` and `eval/…` values.
        """

    def on_save(self, trainer: "BaseTrainer") -> None:
        """Called when a checkpoint is due, just before it is written."""

    def on_end(self, trainer: "BaseTrainer") -> None:
        """Called when the run has finished, or stops on request."""

    def on_failure(self, trainer: "BaseTrainer", error: BaseException) -> None:
        """Called when training has failed, after any last save. Other ranks may be gone, so use no collective."""

    def state(self) -> State:
        """Returns the arrays to keep in checkpoints."""
        return {}

    def load_state(self, state: State) -> None:
        """Restores what `state` returned, on a resume."""
