"""A base for callbacks that act once per step, after all that the step brought about."""

from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class AfterStep(Callback):
    def after_step(self, trainer: BaseTrainer) -> None:
        """At an epoch's end, this runs after the earlier callbacks' `on_epoch_end`."""
        raise NotImplementedError

    def on_step(self, trainer: BaseTrainer) -> None:
        if not trainer.progress.epoch_ended:
            self.after_step(trainer)

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        self.after_step(trainer)


def epoch_is_due(trainer: BaseTrainer, every: int) -> bool:
    """At the end of every so many epochs, and of the last."""
    return trainer.progress.epoch_ended and (trainer.progress.epoch % every == 0 or trainer.finished)


def epoch_is_scored(trainer: BaseTrainer) -> bool:
    settings = trainer.config.evaluation
    return (
        bool(settings.freq) and trainer.progress.epoch >= settings.begin_epoch and epoch_is_due(trainer, settings.freq)
    )
