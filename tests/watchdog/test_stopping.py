"""On request, all ranks agree on a step, save, say so once, and leave."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest
from support.faults import launch, on, running
from support.launch import TOY, Launch, main, wait_until
from support.reports import assert_report_is_true


def stopped(job, run, bot, reason):
    job.wait()
    status = run.status
    assert (status["state"], status["stop_reason"]) == ("stopped", reason), job.output
    assert run.checkpoints == [f"step-{status['step']:08d}"] and run.rows[-1]["step"] == status["step"]
    assert bot.headlines == ["toy started", "toy stopped"]
    assert f"{run.checkpoints[0]} stands" in bot.last and "no time" not in bot.last
    assert_report_is_true(run)


@on("one")
def test_sigterm_and_the_command_in_the_message(place, bot):
    job, run, rank = running(place)
    os.kill(run.status["ranks"][rank]["pid"], signal.SIGTERM)
    stopped(job, run, bot, "SIGTERM")
    assert job.process.returncode == (143 if place in ("one", "gpus") else 1)

    step = run.status["step"]
    resume = bot.last.rpartition("Resume: ")[2]
    main("-c", f"{resume} trainer.max_steps={step + 2}", program=["bash"], cwd="/")
    assert [row["step"] for row in run.rows] == list(range(1, step + 3))
    assert run.status["stop_reason"] == "max_steps" and "max_steps" not in run.status["resume"]


@on("other")
@pytest.mark.slow
def test_sigusr1(place, bot):
    job, run, rank = running(place)
    os.kill(run.status["ranks"][rank]["pid"], signal.SIGUSR1)
    stopped(job, run, bot, "SIGUSR1")
    assert ("horovodrun --gloo -np 2 " in run.status["resume"]) == (place in ("master", "other"))


@on("master", among=["one", "gpus", "master"])
def test_ctrl_c(place, bot):
    """Under horovodrun, with steps slower than the 5 s that it gives."""
    job, run, _ = running(place)
    Path("slow-step-0" if place == "master" else "nothing").touch()
    time.sleep(0.3)
    os.killpg(job.process.pid, signal.SIGINT)
    stopped(job, run, bot, "SIGTERM" if place == "master" else "SIGINT")
    assert place == "master" or job.process.returncode == 130


def test_a_second_ctrl_c_leaves_at_once(bot):
    job, run, _ = running("one")
    Path("sleep-0").touch()
    time.sleep(0.5)
    job.process.send_signal(signal.SIGINT)
    wait_until(lambda: "Ctrl-C again" in job.output)
    job.process.send_signal(signal.SIGINT)
    job.wait(130, seconds=5)
    assert bot.headlines == ["toy started", "toy stopped"] and "no time to save" in bot.last
    assert run.status["state"] == "stopped"
    assert_report_is_true(run)


def test_a_killed_launcher_leaves_time_to_save(bot):
    job, run, _ = running("master")
    job.process.kill()
    stopped(job, run, bot, "the launcher died")


@on("one", among=["one", "gpus", "master"])
def test_a_live_run_refuses_a_second_launch_and_obeys_stop(place, bot, monkeypatch):
    monkeypatch.setenv("HEARTBEAT_URL", f"{bot.url}/ping/secret-id")
    job, run, _ = running(place)
    holder = f"pid {run.status['ranks'][0]['pid']} on {socket.gethostname()}"
    for flags in (["--chkpt", "auto"], ["exp.if_exists=archive"]):
        assert holder in main("--config", TOY, *flags, expected=2)
    assert json.loads(main("status", "toy", "--json"))["state"] == "running"
    assert holder in main("status", "toy")

    assert "stopped at step" in main("stop", run.path, "--wait")
    assert run.status["state"] == "stopped"
    stopped(job, run, bot, "the stop command")
    assert job.process.returncode == 0 and bot.pings[0] == "/ping/secret-id"


@on("gpus", among=["one", "gpus", "master"])
def test_max_minutes(place, bot):
    job, run, _ = launch(place, "trainer.max_minutes=0.01")
    stopped(job, run, bot, "max_minutes")
    assert job.process.returncode == 0


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_signal_during_set_up_writes_nothing(ranks, bot):
    job = Launch("--config", TOY, ranks=ranks)
    wait_until(lambda: "pid" in job.output)
    job.process.terminate()
    job.wait()
    assert bot.headlines == ["toy stopped"] and not Path("experiments").exists()
