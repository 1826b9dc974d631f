"""What a command leaves beside its output if it is ended while it writes."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import negating_model
from support.launch import FIXTURE_RUN, ROOT, Launch, command, wait_until

WRITER = """
import pathlib, signal, sys
from cyclegan_runner._internal.ground.system.atomic import atomically
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with atomically(pathlib.Path(sys.argv[1]).absolute()) as folder:
    folder.mkdir()
    (folder / "half").write_text("kept")
    print(flush=True)
    sys.stdin.read()
"""


def writing(name):
    words = [sys.executable, "-c", WRITER, Path(name).absolute()]
    writer = subprocess.Popen(words, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


def names():
    return sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_stopped_writer_leaves_nothing(number):
    with writing("out/result") as writer:
        writer.send_signal(number)
        assert writer.wait() == -number
    assert names() == []


def test_an_export_clears_what_a_killed_writer_left_and_spares_a_live_one():
    negating_model()
    with writing("out/live") as live, writing("out/killed") as killed:
        killed.kill()
        killed.wait()
        assert any("killed" in name for name in names())
        assert command("export", "model.keras", "--out", "out/copy.keras") == 0
    assert live.returncode == 0 and Path("out/live/half").read_text() == "kept"
    assert names() == ["copy.keras", "live"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_real_export_that_is_ended(number):
    launch = Launch("export", FIXTURE_RUN, "--out", "out/m.zip", "--author", "Lab", "--licence", "MIT")
    wait_until(lambda: any(Path("out").glob(".partial*")))
    launch.process.send_signal(number)
    assert launch.process.wait() == -number
    assert bool(names()) == (number == signal.SIGKILL)
    assert command("export", FIXTURE_RUN, "--out", "out/m.keras") == 0 and names() == ["m.keras"]
