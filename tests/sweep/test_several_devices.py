"""Sweeps whose runs each have several devices."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from support.launch import TOY, Launch, Run, command, main, train

from cyclegan_runner._internal.entry.sweep.runner import slots_for

LONG = ["trainer.steps_per_epoch=100000", "dataset.data_loader.options.pause=0.02"]
FIRST = "experiments/toy/seed=0"


def assert_is_like_a_double_batch(run):
    alone = train("exp.name=alone", "trainer.batch_size=2", config=TOY)
    assert run.status["state"] == "finished"
    np.testing.assert_allclose(list(run.losses.values()), list(alone.losses.values()), rtol=1e-5)


def test_the_gpus_are_shared_out_in_groups(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,9")
    assert [slot.gpu for slot in slots_for(5, None, 9, each=2)] == ["4,5", "6,7"]
    assert [slot.gpu for slot in slots_for(5, 3, 9, each=2)] == ["4,5", "6,7", "4,5"]


def test_a_sweep_under_a_launcher_is_told_its_flags(monkeypatch, capsys):
    for name, value in {"RANK": 0, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 2}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", str(value))
    assert command("sweep", "--config", TOY, "--horovod", "exp.seed=0,1") == 2
    assert "sweep --horovod --gpus 2" in capsys.readouterr().err


@pytest.mark.slow
def test_two_devices_in_one_process(no_report):
    words = ["sweep", "--config", TOY, "--gpus", 2, "exp.seed=0,0"]
    assert "TensorFlow sees 0" in main(*words, expected=2) and not Path("experiments").exists()
    main(*words, "--cpu")
    assert_is_like_a_double_batch(Run(FIRST))


@pytest.mark.slow
def test_two_horovod_ranks_in_a_job_array(bot, no_report):
    main("sweep", "--config", TOY, "--horovod", "--gpus", 2, "--slurm", "exp.seed=0,1")
    script = Path("experiments/toy/sweep.sbatch")
    assert "--gres=gpu:2\n" in script.read_text()
    main(program=["bash", script], env={"SLURM_ARRAY_TASK_ID": "0", "SLURM_ARRAY_JOB_ID": "7"})
    assert len(Run(FIRST).status["ranks"]) == 2 and bot.headlines == ["toy started"]
    assert_is_like_a_double_batch(Run(FIRST))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGKILL])
def test_horovod_ranks_save_when_the_sweep_gets_a_signal(number, bot):
    run = Run(FIRST)
    sweep = Launch("sweep", "--config", TOY, "--horovod", "--gpus", 2, "exp.seed=0,1", *LONG).reach(run, 3)
    os.kill(sweep.process.pid, number)
    sweep.wait(-9 if number == signal.SIGKILL else 128 + number)
    assert run.status["state"] == "stopped" and run.checkpoints == [f"step-{run.status['step']:08d}"]
    assert len(run.status["ranks"]) == 2 and "horovodrun --gloo -np 2" in run.status["resume"]
    assert bot.headlines == ["toy started", "toy/seed=0 stopped" if number == signal.SIGKILL else "toy stopped"]
