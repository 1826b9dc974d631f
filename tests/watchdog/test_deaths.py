"""However a run dies, one message says why, status.json agrees, and no process is left."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support.bot import TOKEN
from support.faults import ENDLESS, FAULTS, launch, on, running
from support.launch import TOY, Launch, Run, main
from support.reports import assert_report_is_true


def failure(job, run, bot, rank):
    began = time.monotonic()
    job.wait()
    assert time.monotonic() - began < 60
    assert job.process.returncode != 0
    assert bot.headlines == ["toy started", "toy failed"]
    assert run.status["state"] == "failed" and run.status["error"] in bot.last
    assert_report_is_true(run)
    assert f"Host {socket.gethostname()}, rank {rank} of" in bot.last and "--chkpt" in bot.last
    return bot.last


@on("one", "other")
def test_kill(place, bot):
    job, run, rank = running(place)
    process = psutil.Process(run.status["ranks"][rank]["pid"])
    assert " ".join(process.cmdline()).strip() == f"toy rank {rank}"
    process.kill()
    assert "SIGKILL" in failure(job, run, bot, rank)
    assert run.status["step"] >= run.rows[-1]["step"] - 1 >= 2


@on()
def test_segfault(place, bot):
    job, run, rank = running(place)
    Path(f"segfault-{rank}").touch()
    message = failure(job, run, bot, rank)
    assert "Segmentation fault" in message and "toy.py" in message


@pytest.mark.slow
@on(among=["one", "other"])
def test_the_kernel_kills_a_rank_for_memory(place, bot):
    root = Path("/sys/fs/cgroup/memory") if Path("/sys/fs/cgroup/memory").is_dir() else Path("/sys/fs/cgroup")
    group = root / f"cyclegan-runner-test-{os.getpid()}"
    try:
        group.mkdir()
        limit = next(file for name in ("memory.max", "memory.limit_in_bytes") if (file := group / name).exists())
    except (OSError, StopIteration):
        pytest.skip("needs a memory cgroup of its own")
    try:
        job, run, rank = running(place)
        limit.write_text(str(16 << 20))
        (group / "cgroup.procs").write_text(str(run.status["ranks"][rank]["pid"]))
        Path(f"hoard-{rank}").touch()
        assert "lack of memory" in failure(job, run, bot, rank)
    finally:
        Launch.end_all()
        group.rmdir()


@pytest.mark.slow
def test_an_exception_on_rank_2_of_4(bot):
    Path("error-2").touch()
    job, run = Launch("--config", TOY, *ENDLESS, FAULTS, ranks=4), Run("experiments/toy")
    job.wait()
    message = failure(job, run, bot, rank=2)
    assert "RuntimeError: <b>boom</b> on rank 2" in message and "epoch 1, step 1" in message and "in on_step" in message
    assert run.checkpoints == ["step-00000001"] and "step-00000001 stands" in message
    assert "parse_mode" not in bot.messages[-1]
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert TOKEN not in message + job.output and TOKEN.encode() not in stored


@on("one")
def test_an_exception_during_set_up(place, bot):
    Path(f"set-up-error-{int(place == 'other')}").touch()
    job, run, _ = launch(place)
    assert "broken during set-up" in job.wait(1)
    assert bot.headlines == ["toy failed"] and "RuntimeError: broken during set-up" in bot.last
    assert not run.path.exists()


@on("one")
@pytest.mark.slow
def test_out_of_device_memory_names_the_keys_to_lower(place, bot):
    job, run, rank = running(place)
    Path(f"gpu-memory-{rank}").touch()
    message = failure(job, run, bot, rank)
    assert "ResourceExhaustedError" in message and "trainer.batch_size, dataset.image_size" in message


@on("other")
@pytest.mark.slow
def test_a_frozen_rank(place, bot):
    job, run, rank = running(place, "trainer.stall_minutes=0.05")
    os.kill(run.status["ranks"][rank]["pid"], signal.SIGSTOP)
    message = failure(job, run, bot, rank)
    assert f"Rank {rank} hung" in message and "SIGSTOP" in message and "base_trainer.py" in message


@on("one")
def test_a_blocked_read(place, bot):
    job, run, rank = running(place, "trainer.stall_minutes=0.05")
    Path(f"block-{rank}").touch()
    message = failure(job, run, bot, rank)
    assert f"Rank {rank} hung" in message and "read_from_a_dead_disk" in message


@on()
def test_a_stuck_callback(place, bot):
    job, run, rank = running(place, "trainer.stall_minutes=0.05")
    Path(f"sleep-{rank}").touch()
    message = failure(job, run, bot, rank)
    assert f"Rank {rank} hung" in message and "toy.py" in message


@on("one", among=["one", "gpus", "master"])
@pytest.mark.slow
def test_slow_work_is_not_a_hang(place, bot):
    Path("slow-work-0").touch()
    job, _, _ = launch(place, "trainer.stall_minutes=0.04", "trainer.num_epochs=1", "trainer.steps_per_epoch=4")
    job.wait(0)
    assert bot.headlines == ["toy started", "toy finished"]


@on("other", among=["gpus", "other"])
def test_a_nan_on_one_device_fails_all(place, bot):
    job, run, _ = launch(place, "dataset.data_loader.options.nan_at=5", "trainer.log_every=4")
    job.wait(1)
    assert bot.headlines == ["toy started", "toy failed"]
    assert "At step 3, loss/fit is nan" in bot.last and "number-4.txt, number-5.txt" in bot.last
    assert run.status["state"] == "failed" and not run.checkpoints
    assert_report_is_true(run)


def test_a_killed_watchdog_is_replaced(bot):
    job, run, _ = running("one")
    [watchdog] = [process for process in job.processes() if "watchdog" in " ".join(process.cmdline())]
    watchdog.kill()
    job.reach(run, run.rows[-1]["step"] + 60)
    job.process.kill()
    assert "SIGKILL" in failure(job, run, bot, 0)


@on("one", among=["one", "gpus", "master"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(place, bot):
    Path("experiments").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", "experiments"]).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        job, run, _ = running(place, "trainer.steps_per_epoch=10", "model.options.width=20000")
        job.reach(run, 12)
        assert "will not fit on the disk" in bot.last and "will not fit on the disk" in job.output
        # It takes every block that is freed, as another user's job would.
        Launch("-c", "while :; do cat /dev/zero >>experiments/filler; done 2>/dev/null", program=["sh"])
        assert "The disk is full" in failure(job, run, bot, 0)
        assert not list(run.path.glob("checkpoints/.*"))
        Launch.end_all()
        output = main("--config", TOY, "--chkpt", "latest", "--print-config")
        assert "width: 20000" in output and "damaged" not in output
    finally:
        Launch.end_all()
        subprocess.run(["umount", "--lazy", "experiments"], check=True)
