"""Keeps a run to `trainer.minutes` when the machine's speed changes."""

import time

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log
from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import read_stored, stamped
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.running.launch.pace import Check, Pace, check_is_due, next_check
from cyclegan_runner._internal.running.launch.plan import progress_at
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback

_FEWEST_STEPS = 5  # To tell the speed from.


class KeepPace(Callback):
    """Takes the checks of the run's `Pace`.

    Checkpoints hold the checks up to their step, and pace.json holds all. A resume repeats those that it passes again,
    whatever its own clock says, and so stays exact.
    """

    every_rank = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._recorded: list[Check] = read_stored(launch.plan.run.pace).get("checks", [])
        self._seconds = 0.0  # Since the last check.
        self._untimed_steps = 0  # Since the last check: those of earlier launches, and this one's first.
        self._plain_steps, self._plain_seconds = 0, 0.0  # Of those steps that followed no epoch's end.
        self._last_step_end: float | None = None
        self._epoch_had_ended = False

    def on_start(self, trainer: BaseTrainer) -> None:
        plan = self._launch.plan
        if not (pace := plan.history["pace"]):
            return
        if plan.checkpoint and not plan.is_timed:
            trainer.progress = progress_at(plan.checkpoint)  # Loading has rounded it to the config's epochs.
        _resize(trainer, pace["checks"][-1])
        self._untimed_steps = trainer.progress.step + 1 - pace["checks"][-1]["step"]
        if self._recorded[: len(pace["checks"])] != pace["checks"]:
            self._record(trainer, pace)

    def on_step(self, trainer: BaseTrainer) -> None:
        pace = self._launch.plan.history["pace"]
        if not pace or pace["num_epochs"] != trainer.config.trainer.num_epochs:
            return
        self._time_step(trainer)
        if not check_is_due(pace, trainer.progress):
            return
        check = trainer.cluster.broadcast(self._check(trainer, pace) if trainer.cluster.is_master else None)
        if check is None:
            return
        if check["steps_per_epoch"] != pace["checks"][-1]["steps_per_epoch"]:
            log.info(
                "To end on time at this speed, an epoch now has %d steps.", check["steps_per_epoch"], extra=FILE_ONLY
            )
        pace["checks"].append(check)
        _resize(trainer, check)
        self._seconds, self._plain_steps, self._plain_seconds, self._untimed_steps = 0, 0, 0, 0
        if check not in self._recorded:
            self._record(trainer, pace)

    def _time_step(self, trainer: BaseTrainer) -> None:
        now = time.monotonic()
        if self._last_step_end is not None:
            self._seconds += now - self._last_step_end
            if not self._epoch_had_ended:
                self._plain_steps += 1
                self._plain_seconds += now - self._last_step_end
        self._last_step_end, self._epoch_had_ended = now, trainer.progress.epoch_ended

    def _check(self, trainer: BaseTrainer, pace: Pace) -> Check | None:
        """Returns the check that an earlier launch has recorded here, or a new one, or None if it is too early."""
        ahead = self._recorded[len(pace["checks"]) :]
        if ahead and ahead[0]["step"] >= trainer.progress.step:
            return ahead[0] if ahead[0]["step"] == trainer.progress.step else None
        if self._plain_steps < _FEWEST_STEPS:
            return None
        step_seconds = self._plain_seconds / self._plain_steps
        return next_check(pace, trainer.progress, self._seconds + self._untimed_steps * step_seconds, step_seconds)

    def _record(self, trainer: BaseTrainer, pace: Pace) -> None:
        self._recorded = list(pace["checks"])
        if trainer.cluster.is_master:
            write_json(self._launch.run.pace, stamped(dict(pace)))


def _resize(trainer: BaseTrainer, check: Check) -> None:
    trainer.progress = trainer.progress.resized(check["steps_per_epoch"] * trainer.global_batch)
