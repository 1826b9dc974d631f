"""One launch at a time in a run folder. The system releases the lock when its process ends, however that is."""

import socket
import time

from filelock import BaseFileLock, FileLock, Timeout

from cyclegan_runner._internal.project import program
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.runs.status import HEARTBEAT_SECONDS, Status
from cyclegan_runner.utils.errors import UsageError


class RunInUseError(UsageError):
    """Another launch has the folder. That run has not failed, so this error sends no message."""


def _in_use(run: RunFolder) -> RunInUseError:
    status = Status.read(run)
    holder = status.holder if status and status.state == "running" else "a launch that is starting or ending"
    return RunInUseError(
        f"{run.path} is in use by {holder}. Choose another exp.name, or stop it: {program()} stop {run.path}"
    )


def lock_run(run: RunFolder) -> BaseFileLock:
    lock = FileLock(run.lock, thread_local=False)
    try:
        lock.acquire(timeout=0.2)  # Long enough for another launch's `refuse_if_live` to let go.
    except Timeout:
        raise _in_use(run) from None
    return lock


def refuse_if_live(run: RunFolder) -> None:
    if run.lock.exists():
        lock_run(run).release()
    # Some cluster file systems lock within one host only, so watch another host's run for a heartbeat.
    status = Status.read(run)
    if status and status.as_of_now().state == "running" and status.ranks[0]["host"] != socket.gethostname():
        while time.time() < status.heartbeat + 3 * HEARTBEAT_SECONDS < time.time() + 6 * HEARTBEAT_SECONDS:
            time.sleep(0.5)
            if (now := Status.read(run)) and now.state == "running" and now.heartbeat != status.heartbeat:
                raise _in_use(run)
