"""Looks at other processes. Any of them may exit meanwhile, or be hidden from this user, and neither is an error."""

import contextlib
import os
from collections.abc import Iterable

import psutil


def ancestors() -> list[psutil.Process]:
    """This process's parent, grandparent and so on, up to the first that cannot be seen."""
    found = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process()
        while parent := process.parent():
            found.append(process := parent)
    return found


def descendants() -> list[psutil.Process]:
    """`Process.children` would raise on a host that hides other users' processes (`hidepid=1`)."""
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:  # The list grows as it is walked.
        found += children.pop(process.pid, [])
    return found


def command_line(process: psutil.Process) -> list[str]:
    """Empty if it cannot be read."""
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def state_of(process: psutil.Process) -> str | None:
    """One of psutil's `STATUS_` names, or None if the system will not say."""
    try:
        state = process.status()  # First, since `is_running` takes a hidden process for one that has gone.
        return state if process.is_running() else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
    except (psutil.Error, OSError):  # Such as too many open files, which says nothing of the other process.
        return None


def any_is_gone(processes: Iterable[psutil.Process]) -> bool:
    return any(state_of(process) in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE) for process in processes)
