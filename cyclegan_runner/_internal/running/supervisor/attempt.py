"""One start of the supervised command: its processes, and the socket on which they reach the supervisor."""

import contextlib
import ctypes
import os
import secrets
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable

import psutil

from cyclegan_runner._internal.ground.system.processes import command_line, descendants, signal_group
from cyclegan_runner._internal.running.watchdog.messages import (
    Conclusion,
    Failure,
    Message,
    Rank,
    Supervision,
    parse,
)
from cyclegan_runner._internal.running.watchdog.supervision import ADDRESS_VARIABLE
from cyclegan_runner._internal.running.watchdog.wire import is_own_user
from cyclegan_runner.utils.errors import UsageError

_PR_SET_CHILD_SUBREAPER = 36
_REPORT_SECONDS = 5  # If launcher and watchdog have both died, a rank has this long to start a new watchdog.
_STOP_REQUESTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Attempt:
    """Starts the command once, answers the requests of its processes, and can end them all."""

    def __init__(self, command: list[str], answer: Callable[[Message], Supervision | None]) -> None:
        # Ranks and watchdogs leave the launcher's process tree. As a subreaper we adopt them, and so can end them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        address = f"cyclegan-runner-{secrets.token_hex(10)}@{socket.gethostname()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{address}")
        self._listener.listen()
        self._answer = answer
        try:  # In a session of its own, so that a Ctrl-C reaches the supervisor alone.
            environment = os.environ | {ADDRESS_VARIABLE: address}
            self._launcher = subprocess.Popen(command, env=environment, start_new_session=True)
        except OSError as error:
            raise UsageError(f"cannot start {command[0]}: {error.strerror}.") from None
        self._last_watched = time.monotonic()

    @property
    def exit_status(self) -> int | None:
        """The launcher's status, once it has exited. Negative if a signal killed it."""
        return self._launcher.poll()

    @property
    def was_killed(self) -> bool:
        """Whether the launcher died of a signal that is no request to stop. A shell reports signal n as 128 + n."""
        status = self.exit_status or 0
        return (status < 0 or status > 128) and abs(status) % 128 not in _STOP_REQUESTS

    def serve(self, seconds: float = 0.1) -> None:
        """Answers a request, if one comes in that time."""
        if not select.select([self._listener], [], [], seconds)[0]:
            return
        with contextlib.suppress(ConnectionError, TimeoutError, ValueError), self._listener.accept()[0] as caller:
            caller.settimeout(5)
            if is_own_user(caller) and (reply := self._answer(parse(caller.makefile("rb").readline()))):
                caller.sendall(reply.line())

    def may_still_report(self) -> bool:
        """Whether a conclusion may still come: the launcher is alive, or a watchdog is."""
        if self.exit_status is None:
            self._last_watched = time.monotonic()
            return True
        processes = self._processes()
        if any(" ".join(command_line(process)).strip().endswith(" watchdog") for process in processes):
            self._last_watched = time.monotonic()
        return bool(processes) and time.monotonic() - self._last_watched < _REPORT_SECONDS

    def conclusion_without_report(self, has_trained: bool) -> Conclusion:
        """Infers it from the exit status, for a launch whose watchdog never started, or died with the ranks."""
        status, rank = self.exit_status or 0, Rank(0, socket.gethostname())
        if status == 0:
            return Conclusion("idle", rank)
        if (status < 0 or status > 128) and not self.was_killed:
            return Conclusion("stopped", rank, signal.Signals(abs(status) % 128).name)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        is_mistake = not self.was_killed and (status == 2 or not has_trained)
        cause = f"The launch {how}, and left no report."
        failure = Failure(cause, is_mistake=is_mistake, is_final=is_mistake, from_outside=True)
        return Conclusion("failed", rank, failure=failure)

    def terminate(self) -> None:
        signal_group(self._launcher.pid, signal.SIGTERM)

    def wait(self, seconds: float) -> None:
        """Waits that long at most for every process to end."""
        deadline = time.monotonic() + seconds
        while self._processes() and time.monotonic() < deadline:
            self.serve()

    def kill(self) -> None:
        """Ends every process. One that is stuck in the kernel is left behind."""
        deadline = time.monotonic() + 20
        while (processes := self._processes()) and time.monotonic() < deadline:
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)

    def close(self) -> None:
        self._listener.close()

    def _processes(self) -> list[psutil.Process]:
        self._launcher.poll()
        for process in descendants():
            if process.pid != self._launcher.pid:
                with contextlib.suppress(ChildProcessError):  # Only our own children can be reaped.
                    os.waitpid(process.pid, os.WNOHANG)
        return descendants()
