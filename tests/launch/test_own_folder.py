"""A run writes to its own folder and no other, and takes over nothing of a user's."""

import errno
import fcntl
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from support.launch import ROOT, TOY, Run, assert_identical, build, train

import cyclegan_runner as cr
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.lock import RunInUseError, lock_run
from cyclegan_runner._internal.services.runs.model_card import read_card
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config

pytestmark = pytest.mark.usefixtures("no_report")


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("fate", ["renamed", "deleted"])
def test_a_run_whose_name_goes_to_another_saves_elsewhere_and_ends(fate, bot):
    unbroken, theirs = train("exp.name=unbroken", "trainer.num_epochs=4", config=TOY), {}

    class TakesTheName(cr.Callback):
        def on_step(self, trainer):
            if trainer.progress.step == 4:
                os.rename("experiments/toy", "experiments/my 'old' one") if fate == "renamed" else shutil.rmtree(
                    "experiments/toy"
                )
                theirs.update(files_in(shutil.copytree(unbroken.path, "experiments/toy")))

    with pytest.raises(cr.RunError, match="no longer this run's folder") as failure:
        cr.train(TOY, {"trainer.num_epochs": 4}, callbacks=[TakesTheName()], cpu=True)
    assert files_in("experiments/toy") == theirs
    [moved] = map(Run, Path("experiments").glob("my*" if fate == "renamed" else "toy.rescued-*"))
    assert moved.status["state"] == "failed" and bot.headlines[-1] == "toy failed"
    exec(str(failure.value).rpartition("Continue with:")[2].strip())
    assert_identical(moved.arrays("epoch-0004"), unbroken.arrays("epoch-0004"))


@pytest.mark.parametrize("file", [".git/HEAD", ".env", "source/main.c", "source/20240101-000000.txt", "status.json"])
def test_a_folder_with_anything_of_a_user_s_is_refused(file):
    (path := Path("experiments/toy", file)).parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(cr.UsageError, match=f"holds {file.split('/')[0]}, and is not a run folder"):
        train(config=TOY, checkpoint="auto")
    assert files_in("experiments") == {path: b"{}"}


def test_what_a_killed_set_up_left_is_no_obstacle():
    Path("experiments/toy/source/20240101-000000").mkdir(parents=True)
    Path("experiments/toy/.partial-1-status.json").touch()
    assert train(config=TOY).status["state"] == "finished"


def test_runs_inside_the_data_folder_are_not_data():
    shutil.copytree(ROOT / "datasets/demo", "data")
    settings = ["dataset.path=data", "exp.experiment_dir=data/trainA/runs"]
    before = get_data_loader(process_config(overrides=settings)).fingerprint()
    shutil.copytree(ROOT / "tests/fixtures/run-format-1", "data/trainA/runs/earlier")
    assert get_data_loader(process_config(overrides=settings)).fingerprint() == before


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock(code, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    winner, folder = build("trainer.max_steps=2", config=TOY), RunFolder(Path("experiments/toy"))

    class TriesToo(cr.Callback):
        def on_step(self, trainer):
            with pytest.raises(RunInUseError):
                lock_run(folder)

    winner.callbacks.append(TriesToo())
    winner.train()

    folder.soft_lock.write_text("1\nanother-host\n")  # As a launch leaves it whose host went down.
    os.utime(folder.soft_lock, (0, time.time() - 900))
    status = json.loads(folder.status.read_text()) | {"state": "running", "heartbeat": time.time() - 600}
    folder.status.write_text(json.dumps(status))
    assert train(config=TOY, checkpoint="latest").status["state"] == "finished"


def test_a_finished_run_without_checkpoints_says_that_it_cannot_go_on():
    run = train(config=TOY)
    shutil.rmtree(run.path / "checkpoints")
    before = files_in(run.path)
    train(config=TOY, checkpoint="auto")
    with pytest.raises(cr.UsageError, match=r"cannot continue to trainer.num_epochs=5.*model.pretrained="):
        train("trainer.num_epochs=5", config=TOY, checkpoint="auto")
    assert files_in(run.path) == before


def test_test_images_pick_no_best_model_and_do_not_count_once_there_are_validation_images(capsys):
    scored = [
        f"model.structure={ROOT}/tests/plugins/rigged.py:scored_toy",
        "evaluation.freq=1",
        "evaluation.metric=error",
    ]
    scored += [f"dataset.data_loader.type={ROOT}/tests/plugins/rigged.py:HeldOutNumbers"]
    run = train(*scored, "dataset.data_loader.options.held_out=test", "model.options.width=1", config=TOY)
    assert "keeps no best model" in capsys.readouterr().err
    assert "eval/error" in run.rows[-1] and not (run.path / "models/best").exists()
    train("dataset.data_loader.options.held_out=val", "trainer.num_epochs=3", config=TOY, checkpoint="latest")
    assert run.rows[-1]["eval/error"] > run.rows[5]["eval/error"]
    assert read_card(run.path / "models/best/toy.keras").epoch == 3


def test_a_new_metric_keeps_a_copy_of_the_best_model():
    scored = ["model.structure=" + str(ROOT / "tests/plugins/rigged.py:scored_toy"), "evaluation.freq=1"]
    scored += ["dataset.data_loader.type=" + str(ROOT / "tests/plugins/rigged.py:HeldOutNumbers")]
    run = train(*scored, "evaluation.metric=error", "trainer.num_epochs=3", "trainer.max_steps=6", config=TOY)
    best = (run.path / "models/best/toy.keras").read_bytes()
    train("evaluation.metric=closeness", config=TOY, checkpoint="latest")
    [copy] = run.path.glob("superseded/*/models/best/toy.keras")
    assert copy.read_bytes() == best != (run.path / "models/best/toy.keras").read_bytes()
