"""A fault between steps costs no step, and data that is away for a while changes nothing."""

import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from support.faults import on, running
from support.launch import ROOT, TINY, TOY, Run, assert_identical, build, command, train, wait_until

import cyclegan_runner as cr
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(("hook", "saved"), [("on_step", 4), ("on_log", 4), ("on_epoch_end", 6), ("on_save", 6)])
def test_a_callback_s_error_is_saved_first(hook, saved):
    def fail(self, trainer, *_):
        if trainer.progress.step > 3:
            raise ZeroDivisionError("mine")

    settings = {"trainer.num_epochs": 3}
    with pytest.raises(cr.RunError, match="ZeroDivisionError: mine") as failure:
        cr.train(TOY, settings, callbacks=[type("Broken", (cr.Callback,), {hook: fail})()], cpu=True)
    run = Run("experiments/toy")
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    assert run.status["step"] == run.arrays(run.checkpoints[-1])["progress/step"] == saved
    cr.train(TOY, settings, chkpt="latest", cpu=True)
    unbroken = train("exp.name=unbroken", "trainer.num_epochs=3", config=TOY)
    assert_identical(run.arrays("epoch-0003"), unbroken.arrays("epoch-0003"))
    assert run.losses == unbroken.losses


def test_a_loader_s_error_is_saved_first():
    with pytest.raises(LookupError, match="no sample 4"):
        train("dataset.data_loader.options.error_at=4", config=TOY)
    assert Run("experiments/toy").checkpoints == ["epoch-0001", "step-00000004"]


def test_a_data_folder_that_is_away_changes_nothing(capsys):
    shutil.copytree(ROOT / "datasets/demo", "data")
    settings = ["dataset.path=data", "model.structure=fastcut", "trainer.steps_per_epoch=8"]
    trainer = build(*settings)

    class Outages(cr.Callback):
        def on_step(self, trainer):
            if trainer.progress.step in (2, 8):  # In training, and before the sample sheet.
                os.rename("data", "away")
                threading.Timer(2, os.rename, ["away", "data"]).start()

    trainer.callbacks.insert(0, Outages())
    trainer.train()
    output = capsys.readouterr()
    assert "out of reach" in output.err and "takes its place" not in output.err and "The data is back" in output.out
    assert_identical(Run("experiments/tiny").arrays("epoch-0002"), train(*settings, "exp.name=a").arrays("epoch-0002"))


@pytest.mark.parametrize("fault", ["an empty mount point", "one file flickers", "one file is deleted"])
def test_an_outage_is_told_from_a_deleted_file(fault, monkeypatch):
    monkeypatch.setattr("cyclegan_runner._internal.services.dataset.outages._FLICKER_SECONDS", 1)
    shutil.copytree(ROOT / "datasets/demo", "data")
    loader = get_data_loader(process_config(TINY, overrides=["dataset.path=data"]))
    files = loader.describe(0)
    if fault == "an empty mount point":
        os.rename("data/trainA", "away")
        os.mkdir("data/trainA")
        with pytest.raises(FileNotFoundError):
            loader.sample(0)
        return
    os.rename(files[0], "away")
    if fault == "one file flickers":
        threading.Timer(0.4, os.rename, ["away", files[0]]).start()
    assert (loader.describe(0) == files) == (fault == "one file flickers")


@pytest.mark.parametrize("end", ["gives up", "is stopped"])
def test_data_that_stays_away(end):
    class Outage(cr.Callback):
        def on_step(self, trainer):
            Path("away-0").touch()
            if end == "is stopped" and trainer.progress.step == 1:
                threading.Timer(1, command, ["stop", "toy"]).start()

    settings = {"trainer.steps_per_epoch": 99, "trainer.stall_minutes": 0.05 if end == "gives up" else 30}
    began, run = time.monotonic(), Run("experiments/toy")
    if end == "gives up":
        with pytest.raises(cr.RunError, match=r"out of reach for \d s.*a-disk-that-is-away"):
            cr.train(TOY, settings, callbacks=[Outage()], cpu=True)
    else:
        assert cr.train(TOY, settings, callbacks=[Outage()], cpu=True).state == "stopped"
    assert run.checkpoints == [f"step-{run.status['step']:08d}"] and time.monotonic() - began < 30


@on(among=["master", "other"])
def test_one_rank_s_data_is_away(place, bot):
    job, run, rank = running(place)
    Path(f"away-{rank}").touch()
    [saved] = wait_until(lambda: run.checkpoints)
    time.sleep(2)
    Path(f"away-{rank}").unlink()
    job.reach(run, int(saved.removeprefix("step-")) + 5)
    assert bot.headlines == ["toy started"]


@pytest.mark.slow
def test_ranks_that_never_meet_to_save_still_report_the_error(bot):
    job, _, _ = running("other")
    Path("clash-1").touch()
    job.wait(seconds=90)
    assert bot.headlines == ["toy started", "toy failed"] and "broken before a collective" in bot.last
