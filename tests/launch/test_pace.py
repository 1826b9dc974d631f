"""`--minutes` on a machine whose speed changes during the run."""

import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.launch import TOY, Run, assert_identical, build

import cyclegan_runner as cr
from cyclegan_runner._internal.running.launch.pace import check_is_due, next_check
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.progress import Progress

pytestmark = pytest.mark.usefixtures("no_report")


@given(st.floats(0.02, 0.98), st.sampled_from([1 / 3, 3]), st.floats(0.1, 2), st.integers(1, 9))
def test_a_run_ends_on_time_whenever_its_speed_changes_and_changes_back(when, factor, for_how_long, epochs):
    """A simulated hour, at first of a step each two seconds, with a minute's work at the end."""
    steps = 1770 // epochs
    first = {"step": 0, "epochs_done": 0, "seconds": 0, "steps_per_epoch": steps}
    pace = {"seconds": 3600, "num_epochs": epochs, "work_per_epoch": 0, "work_at_end": 30, "checks": [first]}
    progress, clock = Progress(epoch_size=steps), 0
    while progress.epochs_done < epochs:
        step_seconds = 2 * (factor if when < clock / 3600 < when + for_how_long else 1)
        before, progress, clock = progress.epochs_done, progress.advanced(1), clock + step_seconds
        assert progress.epochs_done > before
        if check_is_due(pace, progress):
            last = pace["checks"][-1]
            since = clock - last["seconds"]
            pace["checks"].append(next_check(pace, progress, since, since / (progress.step - last["step"])))
            progress = progress.resized(pace["checks"][-1]["steps_per_epoch"])
    assert clock + 30 * step_seconds == pytest.approx(3600, rel=0.2)


class Clock(cr.Callback):
    """Moves the clock on by this many seconds in each step, and by three times as many from step 20."""

    def __init__(self, monkeypatch, seconds):
        self.ahead, self._seconds, real = 0, seconds, time.monotonic
        monkeypatch.setattr("cyclegan_runner._internal.running.callbacks.pacing.time", self)
        monkeypatch.setattr(BaseTrainer, "time_steps", lambda *_: seconds)
        self.monotonic = lambda: real() + self.ahead

    def on_step(self, trainer):
        self.ahead += self._seconds * (3 if trainer.progress.step >= 20 else 1)


def test_the_schedule_is_completed_in_time_and_a_resume_at_another_speed_is_exact(monkeypatch):
    def train(clock, *keys, checkpoint=0):
        keys = "trainer.minutes=100", "trainer.num_epochs=4", "trainer.keep_checkpoint_freq=1", *keys
        trainer = build(*keys, config=TOY, checkpoint=checkpoint)
        trainer.callbacks.insert(0, clock)
        trainer.train()
        return Run(f"experiments/{trainer.config.exp.name}")

    run = train(clock := Clock(monkeypatch, 30))
    assert clock.ahead == pytest.approx(6000, rel=0.1)  # As planned, its 200 steps would have taken 16,900 s.
    rates = [row["lr"] for row in run.rows]
    assert run.status["epoch"] == 4 and rates == sorted(rates, reverse=True) and rates[-1] < rates[0] / 10

    shutil.copytree(run.path, "experiments/twin")
    train(Clock(monkeypatch, 1), "exp.name=twin", "trainer.max_steps=55", checkpoint=1)
    twin = train(Clock(monkeypatch, 500), "exp.name=twin", checkpoint="latest")
    assert_identical(twin.arrays("epoch-0004"), run.arrays("epoch-0004"))
