"""The supervisor or sweep that started a launch, if any."""

import contextlib
import functools
import os
import socket

import psutil

from cyclegan_runner._internal.ground.system.processes import ancestors
from cyclegan_runner._internal.running.watchdog.messages import Claimed, Ended, Planning, Supervision, parse
from cyclegan_runner._internal.running.watchdog.wire import is_own_user
from cyclegan_runner.utils.errors import UsageError

ADDRESS_VARIABLE = "CYCLEGAN_RUNNER_SUPERVISOR"
SWEEP_VARIABLE = "CYCLEGAN_RUNNER_SWEEP"  # Holds the sweep's pid.
_REPLY_SECONDS = 60


@functools.cache
def supervisor_address() -> str | None:
    """Returns the supervisor's address, or None if there is no supervisor.

    It removes the address from the environment, so that a run which this one starts does not talk to our supervisor.
    """
    return os.environ.pop(ADDRESS_VARIABLE, None)


def refuse_distant_supervisor() -> None:
    """Refuses a supervisor on another host, which rank 0 could not reach. Only rank 0 calls it."""
    host = (supervisor_address() or "").partition("@")[2]
    if host and host != socket.gethostname():
        raise UsageError(f"`supervise` runs on {host}, but rank 0 on {socket.gethostname()}. Start it on that host.")


def ask_supervisor(address: str | None, request: Planning | Claimed | Ended) -> Supervision | None:
    """Sends a request to the supervisor, and returns its answer.

    Returns None if there is no supervisor, or it has gone or declines. The launch then reports its own end.
    """
    if address:
        with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_REPLY_SECONDS)
            connection.connect(f"\0{address}")
            if is_own_user(connection):
                connection.sendall(request.line())
                reply = parse(connection.makefile("rb").readline())
                return reply if isinstance(reply, Supervision) else None
    return None


def is_in_sweep() -> bool:
    """Whether a sweep started this launch. The sweep then sends the messages, and a run reports only a failure."""
    return SWEEP_VARIABLE in os.environ


def sweep_processes() -> list[psutil.Process]:
    """Returns the process of the sweep that started this launch, in a list that is empty if none did."""
    return [parent for parent in ancestors() if str(parent.pid) == os.environ.get(SWEEP_VARIABLE)]
