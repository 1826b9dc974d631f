"""`trainer.minutes`: measures the run's speed once, and sets the number of steps that fills the time."""

import numpy as np

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.step.schedule import scores_epoch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.base.progress import Progress

_TIMED_SECONDS = 1, 60
# The work besides steps and scores is estimated, from runs on a CPU.
_ONCE_SECONDS, _EPOCH_SECONDS, _BETWEEN_STEPS_SECONDS, _SAVED_BYTES_A_SECOND = 4, 0.5, 0.0005, 200e6


class FitToMinutes(Callback):
    """Sets the steps per epoch so that the run takes about `trainer.minutes`.

    It comes before the run's folder is opened, so that all that is stored has the final number.
    """

    every_rank = True

    def __init__(self, launch: Launch, scores: Scores | None, samples: Samples) -> None:
        self._launch, self._scores, self._samples = launch, scores, samples

    def on_start(self, trainer: BaseTrainer) -> None:
        settings = trainer.config.trainer
        budget, epochs = 60 * (settings.minutes or 0), settings.num_epochs
        log.info("Timing the steps, to fit the run into %s.", duration(budget))
        scorings = sum(scores_epoch(trainer.config, epoch) for epoch in range(1, epochs + 1))
        with trainer.busy("timing the steps"):
            step = _BETWEEN_STEPS_SECONDS + trainer.time_steps(float(np.clip(budget**0.5 / 3, *_TIMED_SECONDS)))
            scoring = self._scores.seconds(scorings) if self._scores else 0
            sheet = self._samples.seconds(step) if trainer.cluster.is_master else 0
        saving = sum(array.nbytes for array in trainer.state().values()) / _SAVED_BYTES_A_SECOND
        other = self._launch.seconds_spent + _ONCE_SECONDS + scoring
        other += epochs * (_EPOCH_SECONDS + saving + (sheet / settings.predict_freq if settings.predict_freq else 0))
        steps = trainer.cluster.broadcast(max(1, round((budget - other) / step / epochs)))
        log.info("A step takes %.3g s, so there is time for %d epochs of %d steps.", step, epochs, steps)
        if other > 0.8 * budget:
            log.warning(
                "starting, saving and scoring take about %s, which leaves little or no time to train. "
                "Raise --minutes, or lower trainer.num_epochs or evaluation.max_images.",
                duration(other),
            )
        self._launch.set_steps_per_epoch(steps)
        trainer.config = self._launch.config
        trainer.progress = Progress(epoch_size=steps * trainer.global_batch)
