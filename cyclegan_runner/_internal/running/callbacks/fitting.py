"""`trainer.minutes`: measures the run's speed at its start, and sets the number of steps that fills the time."""

import time
from typing import cast

import numpy as np

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.ground.methods.recipe import Keys
from cyclegan_runner._internal.ground.system.stored import Document, read_stored
from cyclegan_runner._internal.running.callbacks.samples import Samples
from cyclegan_runner._internal.running.callbacks.scores import Scores
from cyclegan_runner._internal.running.callbacks.verdicts import Verdicts
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.running.launch.pace import Check, Pace
from cyclegan_runner._internal.services.step.schedule import scores_epoch
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_TIMED_SECONDS = 1, 60
# The work besides steps and scores is estimated, from runs on a CPU.
_ONCE_SECONDS, _EPOCH_SECONDS, _BETWEEN_STEPS_SECONDS, _SAVED_BYTES_A_SECOND = 4, 0.5, 0.0005, 200e6


class FitToMinutes(Callback):
    """Sets the steps per epoch so that the run, or what is added to a finished one, takes about `trainer.minutes`.

    It comes before the run's folder is opened, so that the stored config has that number. `KeepPace` corrects it.
    """

    every_rank = True

    def __init__(self, launch: Launch, scores: Scores | None, verdicts: Verdicts | None, samples: Samples) -> None:
        self._launch, self._scores, self._verdicts, self._samples = launch, scores, verdicts, samples

    def on_start(self, trainer: BaseTrainer) -> None:
        plan = self._launch.plan
        if fitted := self._launch.request.fitted:  # A restart before the first checkpoint.
            plan.history["pace"] = trainer.cluster.broadcast(_first_of(read_stored(plan.run.pace), trainer))
        fitted = fitted or self._schedule(trainer)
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
            scoring = self._scores.seconds(scorings) / max(1, scorings) if self._scores else 0
            judging = self._verdicts.seconds() if self._verdicts and trainer.cluster.is_master else 0
            sheet = self._samples.seconds(step) if trainer.cluster.is_master else 0
        saving = sum(array.nbytes for array in trainer.state().values()) / _SAVED_BYTES_A_SECOND
        at_end = _ONCE_SECONDS + scoring + judging
        each_epoch = _EPOCH_SECONDS + saving + scoring * max(0, scorings - 1) / epochs
        each_epoch += sheet / settings.predict_freq if settings.predict_freq else 0
        # A launch that died before this one has left no training behind, so its time does not count.
        spent = time.monotonic() - self._launch.link.began
        other = spent + at_end + epochs * each_epoch
        steps = max(1, round((budget - other) / step / epochs))
        progress = trainer.progress
        pace = Pace(
            seconds=budget,
            num_epochs=settings.num_epochs,
            work_per_epoch=each_epoch / step,
            work_at_end=at_end / step,
            checks=[Check(step=progress.step, epochs_done=progress.epochs_done, seconds=spent, steps_per_epoch=steps)],
        )
        self._launch.plan.history["pace"], steps = trainer.cluster.broadcast((pace, steps))
        log.info("A step takes %.3g s, so there is time for %d epochs of %d steps.", step, epochs, steps)
        if other > 0.8 * budget:
            log.warning(
                "starting, saving and scoring take about %s, which leaves little or no time to train. "
                "Raise --minutes, or lower trainer.num_epochs or evaluation.max_images.",
                duration(other),
            )
        return steps


def _first_of(stored: Document, trainer: BaseTrainer) -> Pace | None:
    """Returns a stored pace as it began, if it is that of this launch's schedule."""
    if stored.get("num_epochs") != trainer.config.trainer.num_epochs:
        return None
    return cast(Pace, stored | {"checks": stored["checks"][:1]})
