"""No look at another process can end a run."""

import os
import subprocess
import sys

import psutil
import pytest
from support.launch import BIN, ROOT, Launch

from cyclegan_runner._internal.ground.system.processes import ancestors, any_is_gone, descendants

# The shell that has started it dies at the worst moment: between being found and being asked for its own parent.
UNDER_A_DYING_SHELL = """
import os, pkgutil, psutil, sys
shell, find_parent = os.getppid(), psutil.Process.parent
def parent(process):
    if process.pid == shell:
        os.kill(shell, 9)
        while psutil.pid_exists(shell):
            pass
    return find_parent(process)
psutil.Process.parent = parent
pkgutil.resolve_name("cyclegan_runner._internal." + sys.argv[1])()
print("survived")
"""


@pytest.mark.parametrize(
    "look", ["services.cluster.launcher:launcher_processes", "running.watchdog.supervision:sweep_processes"]
)
def test_an_ancestor_may_exit_while_it_is_looked_at(look):
    job = Launch("-c", '"$@"; true', "sh", sys.executable, "-c", UNDER_A_DYING_SHELL, look, program=["sh"], cwd=ROOT)
    assert job.wait(-9) == "survived\n"


def test_a_hidden_process_is_neither_an_error_nor_gone(monkeypatch):
    parent, real = psutil.Process(os.getppid()), psutil._pslinux.open_binary

    def hidden(path, *more):
        if path.startswith(f"/proc/{parent.pid}/"):
            raise PermissionError(1, "Operation not permitted")
        return real(path, *more)

    with subprocess.Popen(["sleep", "60"]) as child:
        with monkeypatch.context() as patch:
            for module in (psutil._pslinux, psutil._common):
                patch.setattr(module, "open_binary", hidden)
            assert not any_is_gone([parent]) and len(ancestors()) <= 1
            [seen] = [process for process in descendants() if process.pid == child.pid]
        child.kill()
    assert any_is_gone([seen])


# All that a rank does before TensorFlow loads: the stand-in, the look at its ancestors, and the watchdog.
START_AND_END = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from cyclegan_runner._internal.running.launch.process import watched_process
from cyclegan_runner.utils.config import process_config
with watched_process(process_config(None, True)) as link:
    link.end("idle")
"""


@pytest.mark.slow
def test_200_horovod_launches_start_on_a_busy_machine(tmp_path):
    (tmp_path / "start.py").write_text(START_AND_END)
    for _ in range(os.cpu_count()):
        Launch("-c", "while :; do /bin/true; done", program=["sh"])
    for _ in range(50):
        for job in [
            Launch("--gloo", "-np", 2, sys.executable, "start.py", program=[BIN / "horovodrun"]) for _ in range(4)
        ]:
            assert "Traceback" not in job.wait(0)


def test_a_dying_process_is_gone_as_soon_as_its_pipes_close():
    """Freeing the large files keeps it from being a zombie for a moment, as a busy machine does to a launcher."""
    program = """
import os, time
hold = lambda: os.posix_fallocate(os.memfd_create("large"), 0, 200 << 20)
hold(); pipe = os.dup(1); os.close(1); hold()
os.write(pipe, b"x"); time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        child.stdout.read(1)
        seen = psutil.Process(child.pid)
        was_gone = any_is_gone([seen])
        child.kill()
        child.stdout.read()
        assert any_is_gone([seen]) and not was_gone
