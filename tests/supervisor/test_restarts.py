"""Supervised launches, with real kills."""

import contextlib
import os
import random
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.faults import ENDLESS, FAULTS
from support.launch import BIN, ROOT, TINY, TOY, Launch, Run, assert_identical, command, main, train, wait_until
from support.reports import assert_report_is_true

PAUSED = ["trainer.steps_per_epoch=20", "trainer.num_epochs=4", "dataset.data_loader.options.pause=0.06"]
slow = pytest.mark.slow


def supervised(*arguments, ranks=0, restarts=3, back_end="--gloo"):
    launcher = [BIN / "horovodrun", back_end, "-np", ranks] if ranks else []
    launch = [*launcher, sys.executable, ROOT / "main.py", *arguments, *["--horovod"] * bool(ranks)]
    return Launch("supervise", "--restarts", restarts, "--", *launch)


def titled(job, *endings):
    found = []
    for process in job.processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * " ".join(process.cmdline()).strip().endswith(endings)
    return found


def after_restart(job, run, count, steps=2):
    wait_until(
        lambda: (
            job.process.poll() is not None or ((run.path / "status.json").exists() and run.status["restarts"] == count)
        )
    )
    return job.reach(run, run.status["step"] + steps)


def test_a_kill_and_a_segfault_change_no_bit_even_if_the_config_is_edited(bot, no_report):
    Path("mine.yml").write_text(f"extends: {TOY}\nexp: {{if_exists: archive}}")
    job, run = Launch("--config", "mine.yml", "--restarts", 2, *PAUSED, FAULTS), Run("experiments/toy")
    job.reach(run, 23)
    Path("mine.yml").write_text(f"extends: {TOY}\nexp: {{name: next, seed: 1}}")
    for process in titled(job, "rank 0", "watchdog"):
        process.kill()
    after_restart(job, run, 1)
    Path("segfault-0").touch()
    wait_until(lambda: len(bot.messages) == 3)
    Path("segfault-0").unlink()
    assert run.status["state"] == "running"
    job.wait(0)

    assert bot.headlines == ["toy started", "toy restarted", "toy restarted", "toy finished"]
    assert "from step 20" in bot.messages[1]["text"] and "Segmentation fault" in bot.messages[2]["text"]
    assert (run.status["state"], run.status["restarts"], os.listdir("experiments")) == ("finished", 2, ["toy"])
    assert_report_is_true(run)
    unbroken = train(*PAUSED[:2], "exp.name=unbroken", config=TOY)
    assert_identical(run.arrays("epoch-0004"), unbroken.arrays("epoch-0004"))
    assert run.losses == unbroken.losses


def test_a_detached_run_outlives_its_terminal_and_obeys_stop_between_launches(bot):
    job, run = Launch("--config", TOY, "--detach", *ENDLESS), Run("experiments/toy")
    assert job.process.wait(120) == 0 and run.status["state"] == "running"
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.process.pid, signal.SIGHUP)
    step = run.rows[-1]["step"]
    wait_until(lambda: run.rows[-1]["step"] > step + 5)
    os.kill(run.status["ranks"][0]["pid"], signal.SIGKILL)
    wait_until(lambda: len(bot.messages) == 2)
    assert command(*shlex.split(job.output.rpartition("main.py")[2]), "--wait") == 0
    job.wait(0)
    assert bot.headlines == ["toy started", "toy restarted", "toy stopped"] and run.status["state"] == "stopped"
    assert "supervise --restarts 3 --detach --" in run.status["resume"]
    assert_report_is_true(run)
    assert "toy restarted" in (run.path / "logs/output.log").read_text()


@pytest.mark.parametrize(
    ("setting", "restarts", "why"),
    [
        ("dataset.data_loader.options.nan_at=4", 0, "it would fail in the same way"),
        pytest.param("dataset.data_loader.options.error_at=4", 1, "the same error came twice", marks=slow),
    ],
)
def test_what_a_restart_cannot_cure(setting, restarts, why, bot):
    supervised("--config", TOY, setting).wait(1)
    assert bot.headlines == ["toy started", *["toy restarted"] * restarts, "toy failed"] and why in bot.last
    assert (Run("experiments/toy").status["state"], Run("experiments/toy").status["restarts"]) == ("failed", restarts)
    assert_report_is_true(Run("experiments/toy"))


def test_mistakes_are_not_restarted(bot):
    assert "unknown key" in main("--restarts", 2, "--detach", "trainer.no_such_key=1", expected=2) and not bot.messages
    assert "is not a folder" in main("--restarts", 2, "dataset.path=nowhere", expected=2)
    assert bot.headlines == ["demo failed"]
    assert "cannot start no-such-program" in main("supervise", "--", "no-such-program", expected=2)
    assert "Start it on that host" in main(env={"CYCLEGAN_RUNNER_SUPERVISOR": "a@another-host"}, expected=2)
    assert "in front of the launcher" in main("--restarts", 2, ranks=1, expected=1)


@slow
@pytest.mark.parametrize("victim", ["rank 1", "stand-in 0", "launcher", "hang"])
def test_horovod(victim, bot):
    job = supervised("--config", TOY, *ENDLESS, FAULTS, "trainer.stall_minutes=0.05", ranks=2)
    job.reach(run := Run("experiments/toy"), 3)
    if victim == "hang":
        Path("sleep-1").touch()
    else:
        (titled(job, victim) or [launcher_of(job)])[0].kill()
    wait_until(lambda: len(bot.messages) == 2)
    Path("sleep-1").unlink(missing_ok=True)
    began = time.monotonic()
    after_restart(job, run, 1)
    assert time.monotonic() - began < 60
    job.process.send_signal(signal.SIGINT)
    job.wait(0)
    assert bot.headlines == ["toy started", "toy restarted", "toy stopped"]
    assert run.checkpoints[-1] == f"step-{run.status['step']:08d}" and run.status["stop_reason"] == "SIGINT"


def launcher_of(job):
    return next(
        child for child in psutil.Process(job.process.pid).children() if "horovodrun" in "".join(child.cmdline())
    )


@slow
@pytest.mark.parametrize("start", ["a fork", "an earlier epoch"])
def test_a_restart_replaces_chkpt(start, bot, no_report):
    source = train(*PAUSED[:2], "trainer.keep_checkpoint_freq=1", "exp.name=source", config=TOY)
    expected, run = source.arrays("epoch-0004"), Run("experiments/toy") if start == "a fork" else source
    flags = (
        ["--chkpt", source.path / "checkpoints/epoch-0001"] if start == "a fork" else ["--chkpt", 1, "exp.name=source"]
    )
    job = supervised("--config", TOY, *PAUSED, *flags)
    wait_until(
        lambda: len(bot.messages) == 3 and (run.path / "status.json").exists() and run.status["state"] == "running"
    )
    for count, step in enumerate((22, 43)):  # Before its first checkpoint, and after.
        after_restart(job, run, count, 0).reach(run, step)
        os.kill(run.status["ranks"][0]["pid"], signal.SIGKILL)
    job.wait(0)
    assert ["from step 40" in message["text"] for message in bot.messages[3:5]] == [False, True]
    assert_identical(run.arrays("epoch-0004"), expected)
    assert [row["step"] for row in run.rows][-60:] == list(range(21, 81))


@slow
def test_max_minutes_spans_restarts(bot):
    job, run = supervised("--config", TOY, *ENDLESS, "trainer.max_minutes=0.7"), Run("experiments/toy")
    began = time.monotonic()
    job.reach(run, 3)
    time.sleep(max(0, began + 20 - time.monotonic()))
    os.kill(run.status["ranks"][0]["pid"], signal.SIGKILL)
    job.wait(0)
    assert run.status["stop_reason"] == "max_minutes" and run.status["restarts"] == 1 and time.monotonic() - began < 58


@slow
@pytest.mark.parametrize("lost", ["the supervisor", "the folder"])
def test_when_there_can_be_no_restart(lost, bot):
    job, run = supervised("--config", TOY, *ENDLESS), Run("experiments/toy")
    job.reach(run, 3)
    pid = run.status["ranks"][0]["pid"]
    if lost == "the supervisor":
        job.process.kill()
        step = run.rows[-1]["step"]
        wait_until(lambda: run.rows[-1]["step"] > step + 5)
    else:
        os.kill(pid, signal.SIGSTOP)
        run.path.rename("experiments/renamed")
    os.kill(pid, signal.SIGKILL)
    job.wait()
    assert bot.headlines == ["toy started", "toy failed"] and len(os.listdir("experiments")) == 1


@slow
def test_100_kills(bot):
    """Of ranks, the launcher, its helpers and the watchdog: in steps, in saves, and in the set-up."""
    settings = ["--config", TINY, "trainer.num_epochs=12", "trainer.steps_per_epoch=50", "trainer.average=ema"]
    settings += ["trainer.save_checkpoint_minutes=0.001", "model.generator.identity_weight=0", "notify.warnings=false"]
    settings += ["model.generator.recons_weight=0", f"trainer.callbacks.pace.use={ROOT}/tests/plugins/rigged.py:Paced"]
    job, run, draw = supervised(*settings, ranks=2, restarts=200), Run("experiments/tiny"), random.Random(0)
    restarts, in_saves = 0, 0
    for kill in range(100):
        victims = draw.choice(
            [["rank 0"], ["rank 1"], ["launcher"], ["stand-in 1"], ["watchdog"], ["rank 0", "watchdog"]]
        )
        if kill % 10 == 5 and victims != ["watchdog"]:
            wait_until(lambda: len(titled(job, "rank 0", "rank 1")) == 2)
            time.sleep(draw.uniform(0, 3))
        else:
            after_restart(job, run, restarts, draw.randint(1, 4))
        processes = [launcher_of(job)] if victims == ["launcher"] else wait_until(lambda v=victims: titled(job, *v))
        deadline = time.monotonic() + kill % 2
        while not (is_saving := any(run.path.glob("checkpoints/.partial*"))) and time.monotonic() < deadline:
            pass
        for process in processes:
            process.kill()
        in_saves += is_saving
        restarts += victims != ["watchdog"]
        wait_until(lambda count=restarts: job.output.count("tiny restarted") == count, what=f"kill {kill}: {victims}")
    Path("full-speed").touch()
    job.wait(0, seconds=900)
    print(f"{restarts} restarts, {in_saves} kills during a save")
    assert bot.headlines == ["tiny started", *["tiny restarted"] * restarts, "tiny finished"] and in_saves > 10

    main(*settings, "exp.name=unbroken", ranks=2)
    assert_identical(run.arrays("epoch-0012"), Run("experiments/unbroken").arrays("epoch-0012"))
    assert run.losses == Run("experiments/unbroken").losses
