"""`--minutes` on a finished run, and under a supervisor."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.faults import FAULTS
from support.launch import TOY, Launch, Run, assert_identical, train, wait_until

import cyclegan_runner as cr
from cyclegan_runner.utils.errors import UsageError

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def five_steps(monkeypatch):
    """Whatever the machine's speed, each timed epoch gets five steps."""
    fitting = "cyclegan_runner._internal.running.callbacks.fitting.FitToMinutes._steps_per_epoch"
    monkeypatch.setattr(fitting, lambda *_: 5)


def toy(*overrides, checkpoint=0):
    return train(*overrides, config=TOY, checkpoint=checkpoint)


def steps_of(run):
    return yaml.safe_load((run.path / "config.yml").read_text())["trainer"]["steps_per_epoch"]


def test_an_extension_has_the_rates_of_one_longer_run_and_resumes_exactly(five_steps):
    first = ["trainer.num_epochs=2", "trainer.steps_per_epoch=10"]
    run = toy(*first)
    twin = Run(shutil.copytree(run.path, "experiments/twin"))
    toy(*first, "trainer.minutes=1", checkpoint="latest")
    # In one run of 30 steps, the rate falls to zero over the last 15.
    np.testing.assert_allclose([row["lr"] for row in run.rows[20:]], 2e-4 * np.arange(10, 0, -1) / 15, rtol=1e-3)
    assert (run.status["state"], run.status["epoch"]) == ("finished", 4)

    toy(*first, "exp.name=twin", "trainer.minutes=1", "trainer.max_steps=23", checkpoint="latest")
    toy(*first, "exp.name=twin", "trainer.minutes=1", checkpoint="latest")
    assert_identical(twin.arrays("epoch-0004"), run.arrays("epoch-0004"))
    assert twin.losses == run.losses
    fork = toy("exp.name=fork", "trainer.minutes=1", checkpoint=run.path / "checkpoints/epoch-0004")
    assert fork.status["step"] == 40


def test_a_job_script_s_own_command_never_extends_a_run(five_steps):
    def job():
        return toy("trainer.minutes=1", checkpoint="auto").status["step"]

    assert job() == job() == 10
    with pytest.raises(UsageError, match="--chkpt latest with --minutes 2"):
        toy("trainer.minutes=2", checkpoint="auto")
    toy("trainer.minutes=2", "trainer.max_steps=12", checkpoint="latest")
    assert job() == job() == 25  # Three more epochs.
    assert toy("trainer.minutes=1", "trainer.num_epochs=6", checkpoint="latest").status["step"] == 30


def test_from_python_also_after_a_death_before_the_first_checkpoint():
    class Dies(cr.Callback):
        def on_start(self, trainer):
            raise RuntimeError("dead")

    run = toy()
    with pytest.raises(cr.RunError):
        cr.train(TOY, minutes=0.01, chkpt="latest", cpu=True, callbacks=[Dies()])
    cr.train(TOY, minutes=0.01, chkpt="auto", cpu=True)
    assert (run.status["state"], run.status["epoch"]) == ("finished", 4) and (run.path / "models/final").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("is_extension", [False, True])
def test_a_restart_before_the_first_checkpoint_keeps_the_steps(is_extension):
    run, paused = Run("experiments/toy"), "dataset.data_loader.options.pause=0.05"
    done = toy().status["step"] if is_extension else 0
    words = ["--minutes", 0.4, "--restarts", 1, "--chkpt", "latest" if is_extension else "auto"]
    job = Launch("--config", TOY, paused, FAULTS, *words).reach(run, done + 2)
    steps = steps_of(run)
    Path("segfault-0").touch()
    wait_until(lambda: "It goes on from" in job.output)
    Path("segfault-0").unlink()
    assert job.wait(0).count("Timing the steps") == 1 and steps_of(run) == steps > 10
    assert (run.status["restarts"], run.status["epoch"]) == (1, 4 if is_extension else 2)
