"""Sweeps as real processes."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.launch import TINY, TOY, Launch, Run, assert_identical, command, main, train, wait_until

from cyclegan_runner._internal.services.notify.relay import Relay
from cyclegan_runner._internal.services.runs.folder import senders_in

ERROR_AT = "dataset.data_loader.options.error_at"
LONG = ["trainer.steps_per_epoch=100000", "dataset.data_loader.options.pause=0.02"]


def seed(number):
    return Run(f"experiments/toy/seed={number}")


def test_a_failure_stops_no_other_run_and_the_phone_gets_three_messages(bot):
    words = ["sweep", "--config", TOY, "--jobs", 2, f"{ERROR_AT}=2,999", "notify.freq=1"]
    output = main(*words, expected=1)
    failed, sound = (Run(f"experiments/toy/error_at={at}") for at in (2, 999))
    assert (failed.status["state"], sound.status["state"]) == ("failed", "finished")
    assert "error_at=2 failed: LookupError: no sample 2" in output and "1 failed, 1 finished" in output
    assert bot.headlines == ["toy started", "toy/error_at=2 failed", "toy finished"]
    assert "error_at=2  (failed)" in bot.last

    assert "All 1 run(s) have finished" in main("sweep", "--config", TOY, f"{ERROR_AT}=999", "notify.freq=1")
    assert len(bot.messages) == 3


@pytest.mark.slow
def test_ctrl_c_saves_all_and_the_same_command_goes_on_with_more_values(bot):
    Path("mine.yml").write_text(f"extends: {TOY}\n")
    words = ["sweep", "--config", "mine.yml", "--jobs", 2, "trainer.steps_per_epoch=200", LONG[1]]
    sweep = Launch(*words, "exp.seed=0,1,2").reach(seed(0), 3).reach(seed(1), 3)
    shares = [psutil.Process(seed(number).status["ranks"][0]["pid"]).cpu_affinity() for number in (0, 1)]
    assert sorted(shares[0] + shares[1]) == sorted(os.sched_getaffinity(0))
    assert "is running already" in main(*words, "exp.seed=0,1,2", expected=2)
    os.killpg(sweep.process.pid, signal.SIGINT)
    sweep.wait(130)
    for run in (seed(0), seed(1)):
        assert run.status["state"] == "stopped" and run.rows[-1]["step"] == run.status["step"] and run.checkpoints
    assert not seed(2).path.exists() and bot.headlines == ["toy started", "toy stopped"]

    sweep = Launch(*words, "exp.seed=0,1,2,3")
    wait_until(lambda: "started on" in sweep.output)
    Path("mine.yml").write_text("an edit that came too late")
    sweep.wait(0)
    assert [seed(number).status["step"] for number in range(4)] == [400] * 4
    assert "Continuing from" in (seed(0).path / "train.log").read_text()
    alone = train("exp.name=alone", "exp.seed=1", "trainer.steps_per_epoch=200", config=TOY)
    assert_identical(seed(1).arrays("epoch-0002"), alone.arrays("epoch-0002"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_runs_save_when_the_sweep_is_stopped_or_killed(how, bot):
    sweep = Launch("sweep", "--config", TOY, "exp.seed=0,1", *LONG).reach(seed(0), 3)
    if how == "stop":
        assert command("stop", "toy", "--wait") == 0
    else:
        sweep.process.kill()
    sweep.wait(0 if how == "stop" else -9)
    assert seed(0).status["state"] == "stopped" and seed(0).checkpoints and not seed(1).path.exists()
    assert bot.headlines == ["toy started", "toy stopped" if how == "stop" else "toy/seed=0 stopped"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "word", ["dataset.name=demo,missing", "dataset.image_size=16,18", "model.pretrained=null,gone"]
)
def test_data_and_networks_are_checked_before_the_first_run(word):
    assert "No run has started" in main("sweep", "--config", TINY, word, expected=2)
    assert not Path("experiments").exists()


@pytest.mark.slow
def test_a_scored_sweep_ends_with_its_table_and_the_relay_passes_that_on(weights, request):
    refusal = main("sweep", "--config", TINY, "exp.seed=0,1", "dataset.val_fraction=0", expected=2)
    assert "the test images must not pick the best run" in refusal and not Path("experiments").exists()
    output = main("sweep", "--config", TINY, "--jobs", 2, "exp.seed=0,1", "evaluation.max_images=3")
    assert "on 3 validation images" in output
    assert "mean of 2 seeds" in output and "untranslated" in output and "warning" not in output
    bot = request.getfixturevalue("bot")
    Relay().pass_on(senders_in(Path("experiments")))
    assert bot.headlines == ["tiny started", "tiny finished"]
    scores = {Run(path).rows[-1]["eval/a2b/kid_dinov2"]: path.name for path in Path("experiments/tiny").glob("seed*")}
    assert bot.last.splitlines()[-2:] == [f"{score:.4g}  {scores[score]}" for score in sorted(scores)]


@pytest.mark.slow
def test_the_job_arrays_tasks_each_train_one_run(bot):
    name = "it's $(touch owned) `x`"
    words = ["sweep", "--config", TOY, "--slurm", "--jobs", 5, "exp.seed=0,1", f"exp.name={json.dumps(name)}"]
    assert "sbatch" in main(*words)
    script = Path("experiments", name, "sweep.sbatch").absolute()
    assert "#SBATCH --array=0-1%5\n#SBATCH --gres=gpu:1\n" in script.read_text() and not bot.messages
    subprocess.run(["shellcheck", script], check=True)
    for task in "10":
        main(program=["bash", script], cwd="/", env={"SLURM_ARRAY_TASK_ID": task, "SLURM_ARRAY_JOB_ID": "7"})
        assert Run(script.parent / f"seed={task}").status["state"] == "finished"
    assert bot.headlines == [f"{name} started", f"{name} finished"] and not Path("owned").exists()
