"""Starts, watches, signals and ends processes.

Any other process may exit at any moment, or be hidden from this user, and neither is an error here.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import psutil
from setproctitle import setproctitle

from cyclegan_runner._internal.ground.system.project import PACKAGE

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# A process's title can only be as long as its command line, so do not shorten this program.
_OWN_PROGRAM = """
import os, pkgutil, sys
package_folder, function, leaves_tree, *arguments = sys.argv[1:]
if leaves_tree == "True" and os.fork():
    os._exit(0)
if package_folder not in sys.path:
    sys.path.insert(0, package_folder)
pkgutil.resolve_name(function)(*arguments)
"""


def start_own(function: str, *arguments: object, leaves_tree: bool = False, **options: Any) -> subprocess.Popen[Any]:
    """Runs one of our functions, named `module:function`, in a session of its own, which Ctrl-C does not reach.

    With `leaves_tree` the process forks and exits, so that a launcher does not find the function among its descendants.
    `options` go to `Popen`. Other streams go to /dev/null, since a launcher waits for whoever holds its pipes.
    """
    words = map(str, (PACKAGE.parent, function, leaves_tree, *arguments))
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _OWN_PROGRAM, *words], start_new_session=True, **streams | options
    )


def fork_session() -> int:
    """Forks as `os.fork` does, but puts the child in a new session, out of the terminal's reach."""
    if not (child := os.fork()):
        os.setsid()
    return child


def signal_group(leader: int, number: int) -> None:
    """Signals a process that has its own session, and all that it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, number)


def handle_signals(handler: Callable[[int], object], numbers: Iterable[int] = STOP_SIGNALS) -> dict[int, Any]:
    """Installs a handler for these signals, and returns the earlier ones. Under `nohup`, SIGHUP stays ignored."""
    wanted = [number for number in numbers if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, lambda number, _: handler(number)) for number in wanted}


def set_title(title: str) -> None:
    """Names this process in `ps` and `top`."""
    os.environ["SPT_NOENV"] = "1"  # Otherwise the title overwrites the environment, which other processes read.
    setproctitle(title)


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Polls for this long at most, and returns whether the condition came true."""
    deadline = time.monotonic() + seconds
    while not (is_true := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_true


def backed_off(last_wait: float, first: float, longest: float) -> float:
    """Returns the wait after one more failure in a row: twice the last one, within these limits."""
    return min(max(2 * last_wait, first), longest)


def ancestors() -> list[psutil.Process]:
    """Returns this process's parent, grandparent and so on, up to the first that cannot be seen."""
    found = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process()
        while parent := process.parent():
            found.append(process := parent)
    return found


def descendants() -> list[psutil.Process]:
    """Returns all processes below this one. psutil's `children` raises on a host that hides other users' processes."""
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
    """Returns a process's command line, or an empty list if it cannot be read."""
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def state_of(process: psutil.Process) -> str | None:
    """Returns a process's state as one of psutil's `STATUS_` names, or None if the system will not say."""
    try:
        state = process.status()  # Asked first, since `is_running` is false for a hidden process too.
        # A dying process loses its memory first. Then it closes its pipes, and its children may act on that while
        # the system still calls it running. So one without memory counts as dead, as a zombie does.
        return state if process.is_running() and process.memory_info().vms else psutil.STATUS_DEAD
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
    except (psutil.Error, OSError):  # Such as too many open files, which says nothing of the other process.
        return None


def any_is_gone(processes: Iterable[psutil.Process]) -> bool:
    return any(state_of(process) == psutil.STATUS_DEAD for process in processes)
