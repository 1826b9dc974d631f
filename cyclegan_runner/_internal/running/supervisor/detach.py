"""`--detach`: the supervisor leaves the terminal, and a front process shows its output until training has begun."""

import contextlib
import os
import select
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import IO

from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.log.secrets import redact
from cyclegan_runner._internal.ground.system.processes import fork_session, handle_signals
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.running.supervisor.supervisor import Supervisor
from cyclegan_runner._internal.services.runs.folder import RunFolder


def supervise_detached(supervisor: Supervisor) -> int:
    """Runs the supervisor in the background, and returns an exit status.

    It forks, and returns in both processes: in the front one after the first step, and in the other at the run's end.
    """
    with tempfile.TemporaryFile("a+b") as output:  # Not a pipe, so that the launch never waits for a reader.
        begun, has_begun = os.pipe()
        if pid := fork_session():
            os.close(has_begun)
            return _show_until_begun(pid, output, begun)
        os.close(begun)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        supervisor.on_tick = tick = _Background(supervisor, output, has_begun).tick
        status = supervisor.supervise()
        tick()
        return status


class _Background:
    """Copies the output into the run folder, and tells the front process when it may go."""

    def __init__(self, supervisor: Supervisor, output: IO[bytes], has_begun: int) -> None:
        self._run, self._output, self._copied = supervisor.run, output, 0
        self._has_begun: int | None = has_begun

    def tick(self) -> None:
        if (folder := self._run.folder) is None:
            return
        with contextlib.suppress(OSError):
            if lines := _lines_from(self._output, self._copied):
                with folder.detached_output.open("a", encoding="utf-8") as file:
                    file.write(redact(lines.decode(errors="replace")))
                self._copied += len(lines)
        if self._has_begun is not None and self._run.is_training:
            with contextlib.suppress(OSError), open(self._has_begun, "wb") as pipe:
                pipe.write(os.fsencode(folder.path))
            self._has_begun = None


def _show_until_begun(pid: int, output: IO[bytes], begun: int) -> int:
    handle_signals(lambda number: os.kill(pid, number), (signal.SIGINT, signal.SIGTERM))
    offset, is_over = 0, False
    while not is_over:
        is_over = bool(select.select([begun], [], [], 0.1)[0])
        lines = _lines_from(output, offset)
        offset += len(lines)
        print(lines.decode(errors="replace"), end="", flush=True)
    if folder := os.fsdecode(os.read(begun, 1 << 16)):
        _say_how_to_follow(RunFolder(Path(folder)))
        return 0
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])  # The run ended before its first step.
    sys.stdout.write(_lines_from(output, offset).decode(errors="replace"))
    return status


def _say_how_to_follow(run: RunFolder) -> None:
    folder = shlex.quote(shown(run.path))
    log.info("\n%s is training in the background, and goes on when you log out.", run.name)
    log.info("  Watch:  %s status %s --watch", program(), folder)
    log.info("  Output: tail -f %s", shlex.quote(shown(run.detached_output)))
    log.info("  Stop:   %s stop %s", program(), folder)


def _lines_from(output: IO[bytes], offset: int) -> bytes:
    data = os.pread(output.fileno(), os.fstat(output.fileno()).st_size - offset, offset)
    return data[: data.rfind(b"\n") + 1]
