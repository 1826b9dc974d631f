"""Sends a message with the sample sheet every `notify.freq` epochs."""

from cyclegan_runner._internal.callbacks.progress_text import figures, position, scores
from cyclegan_runner._internal.launch.launch import Launch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class ProgressMessages(Callback):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        every = trainer.config.notify.freq
        if every and trainer.progress.epoch % every == 0 and not trainer.finished:
            text = f"{trainer.config.exp.name}: {position(trainer)}\n{figures(trainer)}\n{scores(trainer.scores)}"
            self._launch.link.message(text.strip(), self._launch.plan.run.last_sample_sheet())
