"""Sends a message with the sample sheet every `notify.freq` epochs."""

from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.running.callbacks.progress_text import position
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.runs.summary import main_scores, newest_scores
from cyclegan_runner._internal.services.step.schedule import seconds_left
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class ProgressMessages(Callback):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def on_epoch_end(self, trainer: BaseTrainer) -> None:
        every = trainer.config.notify.freq
        if every and trainer.progress.epoch % every == 0 and not trainer.finished:
            left = seconds_left(trainer)
            lines = [
                f"{trainer.config.exp.name}: {position(trainer)}",
                *([f"{duration(left)} left"] if left else []),
                *main_scores(trainer.scores or newest_scores(self._launch.run), trainer.config.evaluation.metric),
            ]
            self._launch.link.message("\n".join(lines), self._launch.run.last_sample_sheet())
