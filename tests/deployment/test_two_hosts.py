"""Two hosts, as network namespaces with their own names and no shared run folder."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.faults import ENDLESS
from support.launch import ROOT, TOY, Launch, Run, wait_until

pytestmark = pytest.mark.slow
HOSTS = {"first": "10.213.0.1", "second": "10.213.0.2"}
PREFIX = f"cgr{os.getpid()}"
# Stands in for ssh. The second host gets an empty disk where the first has the runs.
SSH = f"""#!/bin/bash
while [[ $1 == -* ]]; do shift 2; done
shift  # The host, which has options on both sides.
while [[ $1 == -* ]]; do shift 2; done
exec ip netns exec {PREFIX}-second unshare --uts --mount bash -c \\
  'hostname second; mount -t tmpfs none "$1/experiments"; exec bash -c "$2"' - "{{folder}}" "$*"
"""
# Each host has its own Bot API server, on its own loopback, and both write to one file.
BOT = """
import sys, time
from support.bot import Bot
bot = Bot(8099)
while True:
    if bot.messages:
        print(repr(bot.messages.pop(0)["text"]), file=open("messages", "a"), flush=True)
    time.sleep(0.05)
"""


def ip(*words):
    return subprocess.check_output(["ip", *words], text=True)


@pytest.fixture
def hosts(needs, bot, monkeypatch):
    needs("ip", "unshare", root=True)
    monkeypatch.setenv("TELEGRAM_API_URL", "http://127.0.0.1:8099")
    for folder in ("bin", "experiments"):
        Path(folder).mkdir()
    Path("bin/ssh").write_text(SSH.replace("{folder}", os.getcwd()))
    Path("bin/ssh").chmod(0o755)
    for name in HOSTS:
        ip("netns", "add", f"{PREFIX}-{name}")
    try:
        ip("-n", f"{PREFIX}-first", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", f"{PREFIX}-second")
        for name, address in HOSTS.items():
            for words in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip("-n", f"{PREFIX}-{name}", *words.split())
            Launch(
                "-c",
                BOT,
                program=["ip", "netns", "exec", f"{PREFIX}-{name}", sys.executable],
                env={"PYTHONPATH": str(ROOT / "tests")},
            )
        yield
    finally:
        Launch.end_all()
        for name in HOSTS:
            ip("netns", "del", f"{PREFIX}-{name}")


def launch(*arguments):
    slots = ",".join(f"{address}:1" for address in HOSTS.values())
    horovodrun = ["horovodrun", "--gloo", "--disable-cache", "-np", 2, "-H", slots, "--network-interface", "wire"]
    program = ["ip", "netns", "exec", f"{PREFIX}-first", *horovodrun, sys.executable, ROOT / "main.py"]
    path = f"{Path('bin').absolute()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return Launch("--config", TOY, "--horovod", *arguments, program=program, env={"PATH": path})


def messages():
    return Path("messages").read_text().splitlines()


def test_train_and_resume(hosts):
    run = Run("experiments/toy")
    launch("trainer.max_steps=4").wait(0)
    launch("--chkpt", "latest").wait(0)
    assert [row["step"] for row in run.rows] == [1, 2, 3, 4, 5, 6] and run.status["ranks"][1]["host"] == "second"
    assert not (run.path / "logs/rank-1.log").exists()
    assert [message[1:].split("\\n")[0] for message in messages()] == [
        "toy started",
        "toy stopped",
        "toy started",
        "toy finished",
    ]


@pytest.mark.parametrize("lost", HOSTS)
def test_losing_a_host_gives_one_message(hosts, lost):
    job = launch(*ENDLESS).reach(Run("experiments/toy"), 20)
    ip("-n", f"{PREFIX}-{lost}", "link", "set", "wire", "down")  # As in a power cut, nothing says goodbye.
    on_that_host = set(map(int, ip("netns", "pids", f"{PREFIX}-{lost}").split()))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in job.processes():
            if process.pid in on_that_host:
                process.send_signal(number)
    wait_until(lambda: len(messages()) > 1, 60, "the failure message")
    job.wait()
    [_, failure] = messages()
    assert (
        "toy failed" in failure and "stopped answering" in failure and f"rank {list(HOSTS).index(lost)} of 2" in failure
    )
