"""Buys time to save under `horovodrun --gloo`, which kills a rank's process tree within 5 s of a Ctrl-C.

The real work moves to a process outside that tree. The launcher's own child stays behind as a stand-in: it
passes signals on, and exits as the worker does. Its death closes a pipe, which the worker takes as a request to stop.
"""

import contextlib
import os
from dataclasses import dataclass

from cyclegan_runner._internal.ground.system.processes import fork_session, handle_signals, set_title


@dataclass(frozen=True)
class StandIn:
    """The worker's ends of the two pipes to its stand-in."""

    signals: int  # A pipe. It gives a byte for each signal, and closes when the stand-in dies.
    _status: int

    def exit_with(self, status: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._status, bytes([status]))


def leave_stand_in(title: str) -> StandIn:
    """Forks the worker off. Only the worker returns from this. Call it before any thread starts."""
    signals_out, signals_in = os.pipe()
    status_out, status_in = os.pipe()
    if (child := fork_session()) == 0:
        if os.fork():
            os._exit(0)
        os.close(signals_in)
        os.close(status_out)
        return StandIn(signals_out, status_in)

    def pass_on(number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(signals_in, bytes([number]))

    handle_signals(pass_on)
    os.close(status_in)
    os.waitpid(child, 0)
    set_title(title)
    with open(status_out, "rb") as pipe:
        status = pipe.read()  # Until the worker is gone.
    os._exit(status[0] if status else 1)
