"""`trainer.minutes`: measures the run's speed once, and sets the number of steps that fills the time."""

import time

import numpy as np

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.ground.methods.recipe import Keys
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.running.callbacks.verdicts import Verdicts
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.step.schedule import scores_epoch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_TIMED_SECONDS = 1, 60
# The work besides steps and scores is estimated, from runs on a CPU.
_ONCE_SECONDS, _EPOCH_SECONDS, _BETWEEN_STEPS_SECONDS, _SAVED_BYTES_A_SECOND = 4, 0.5, 0.0005, 200e6


class FitToMinutes(Callback):
    """Sets the steps per epoch so that the run, or what is added to a finished one, takes about `trainer.minutes`.

    It comes before the run's folder is opened, so that all that is stored has the final number.
    """

    every_rank = True

    def __init__(self, launch: Launch, scores: Scores | None, verdicts: Verdicts | None, samples: Samples) -> None:
        self._launch, self._scores, self._verdicts, self._samples = launch, scores, verdicts, samples

    def on_start(self, trainer: BaseTrainer) -> None:
        fitted = self._launch.request.fitted or self._schedule(trainer)
        self._launch.set_schedule(fitted)
        trainer.config = self._launch.config
        trainer.progress = trainer.progress.resized(fitted["trainer.steps_per_epoch"] * trainer.global_batch)

    def _schedule(self, trainer: BaseTrainer) -> Keys:
        settings, progress = trainer.config.trainer, trainer.progress
        epochs = settings.num_epochs - int(progress.epochs_done)
        steps = self._steps_per_epoch(trainer, epochs)
        if not progress.step:
            return {"trainer.steps_per_epoch": steps}
        # The rate has fallen to zero. It goes on from where it would be, had the run been this long from the start.
        first = self._launch.plan.history["schedules"][0]
        decaying_share = max(0, 1 - first["decay_start_epoch"] / first["num_epochs"])
        whole = epochs + progress.images_seen / (steps * trainer.global_batch)  # In epochs of the new length.
        decay_start = round(max(0, settings.num_epochs - decaying_share * whole), 3)
        return {"trainer.steps_per_epoch": steps, "trainer.decay_start_epoch": decay_start}

    def _steps_per_epoch(self, trainer: BaseTrainer, epochs: int) -> int:
        """Times the steps, and returns how many each of the last `epochs` epochs has time for."""
        settings = trainer.config.trainer
        budget = 60 * (settings.minutes or 0)
        log.info("Timing the steps, to fit the run into %s.", duration(budget))
        scorings = sum(scores_epoch(trainer.config, settings.num_epochs - back) for back in range(epochs))
        with trainer.busy("timing the steps"):
            step = _BETWEEN_STEPS_SECONDS + trainer.time_steps(float(np.clip(budget**0.5 / 3, *_TIMED_SECONDS)))
            scoring = self._scores.seconds(scorings) if self._scores else 0
            scoring += self._verdicts.seconds() if self._verdicts and trainer.cluster.is_master else 0
            sheet = self._samples.seconds(step) if trainer.cluster.is_master else 0
        saving = sum(array.nbytes for array in trainer.state().values()) / _SAVED_BYTES_A_SECOND
        # A launch that died before this one has left no training behind, so its time does not count.
        other = time.monotonic() - self._launch.link.began + _ONCE_SECONDS + scoring
        other += epochs * (_EPOCH_SECONDS + saving + (sheet / settings.predict_freq if settings.predict_freq else 0))
        steps: int = trainer.cluster.broadcast(max(1, round((budget - other) / step / epochs)))
        log.info("A step takes %.3g s, so there is time for %d epochs of %d steps.", step, epochs, steps)
        if other > 0.8 * budget:
            log.warning(
                "starting, saving and scoring take about %s, which leaves little or no time to train. "
                "Raise --minutes, or lower trainer.num_epochs or evaluation.max_images.",
                duration(other),
            )
        return steps
