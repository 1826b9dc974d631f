"""The supervisor or sweep that started a launch, if any. Requests to a supervisor, and replies, are lines of JSON."""

import contextlib
import functools
import json
import os
import socket
from typing import Any

import psutil

from cyclegan_runner._internal.ground.system.processes import ancestors
from cyclegan_runner._internal.running.watchdog.spawn import is_own_user
from cyclegan_runner.utils.errors import UsageError

ADDRESS_VARIABLE = "CYCLEGAN_RUNNER_SUPERVISOR"
SWEEP_VARIABLE = "CYCLEGAN_RUNNER_SWEEP"  # Holds its pid.
_REPLY_SECONDS = 60


@functools.cache
def supervisor_address() -> str | None:
    """It is taken out of the environment, so that a run which this one starts is not mistaken for it."""
    return os.environ.pop(ADDRESS_VARIABLE, None)


def refuse_distant_supervisor() -> None:
    """For the master. A supervisor on another host would never learn of the run, and so restart nothing."""
    host = (supervisor_address() or "").partition("@")[2]
    if host and host != socket.gethostname():
        raise UsageError(f"`supervise` runs on {host}, but rank 0 on {socket.gethostname()}. Start it on that host.")


def ask_supervisor(address: str | None, kind: str, **fields: Any) -> dict[str, Any] | None:
    """Returns None if there is no supervisor, or it has gone. The launch then looks after itself."""
    if address:
        with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_REPLY_SECONDS)
            connection.connect(f"\0{address}")
            if is_own_user(connection):
                connection.sendall(json.dumps({"kind": kind, **fields}).encode() + b"\n")
                reply: dict[str, Any] | None = json.loads(connection.makefile("rb").readline())
                return reply
    return None


def is_in_sweep() -> bool:
    """A sweep speaks for its runs, so they report only their failures."""
    return SWEEP_VARIABLE in os.environ


def sweep_processes() -> list[psutil.Process]:
    """The sweep that started this launch, if one did."""
    return [parent for parent in ancestors() if str(parent.pid) == os.environ.get(SWEEP_VARIABLE)]
