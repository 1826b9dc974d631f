"""The lock that allows one launch at a time in a run folder.

The system releases it when its process ends, however that is. On a file system without `flock`, the lock is a file that
names its holder, and is broken when that holder has gone.
"""

import errno
import shlex
import socket
import time

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import HEARTBEAT_SECONDS, STALE_SECONDS, Status
from cyclegan_runner.utils.errors import UsageError


class RunInUseError(UsageError):
    """Another launch has the folder. That run has not failed, so this error sends no message."""


def _in_use(run: RunFolder) -> RunInUseError:
    status = Status.read(run)
    holder = status.holder if status and status.state == "running" else "a launch that is starting or ending"
    return RunInUseError(
        f"{run.path} is in use by {holder}. Choose another exp.name, "
        f"or stop it: {program()} stop {shlex.quote(str(run.path))}"
    )


def lock_run(run: RunFolder) -> BaseFileLock:
    """Takes the run's lock and returns it. Raises `RunInUseError` if another launch holds it."""
    try:
        return _acquired(FileLock(run.lock, thread_local=False, fallback_to_soft=False), run)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    lock = SoftFileLock(run.soft_lock, thread_local=False)  # It detects a dead holder only on this host.
    if _holder_has_gone(run):
        lock.break_lock()
    return _acquired(lock, run)


def _acquired(lock: BaseFileLock, run: RunFolder) -> BaseFileLock:
    try:
        # `refuse_if_live` takes this lock for a moment to test it. Wait, so that this is not mistaken for a live run.
        lock.acquire(timeout=0.2)
    except Timeout:
        raise _in_use(run) from None
    return lock


def _holder_has_gone(run: RunFolder) -> bool:
    try:
        locked_at = run.soft_lock.stat().st_mtime
    except FileNotFoundError:
        return False
    status = Status.read(run)
    if status and status.heartbeat >= locked_at:  # Written since the lock was taken, so by its holder.
        return status.as_of_now().state != "running"
    return time.time() - locked_at > STALE_SECONDS


def refuse_if_live(run: RunFolder) -> None:
    """Raises `RunInUseError` if a launch is using the run folder, on this host or another."""
    if run.lock.exists() or run.soft_lock.exists():
        lock_run(run).release()
    # Some cluster file systems lock within one host only, so watch another host's run for a heartbeat.
    status = Status.read(run)
    if status and status.as_of_now().state == "running" and status.ranks[0]["host"] != socket.gethostname():
        while time.time() < status.heartbeat + 3 * HEARTBEAT_SECONDS < time.time() + 6 * HEARTBEAT_SECONDS:
            time.sleep(0.5)
            if (now := Status.read(run)) and now.state == "running" and now.heartbeat != status.heartbeat:
                raise _in_use(run)
