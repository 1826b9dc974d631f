"""Time to save under `horovodrun --gloo`, which kills a rank's process tree within 5 s of a Ctrl-C.

The real work moves to a process outside that tree. The launcher's own child stays behind as a stand-in: it
passes signals on, and exits as the worker does. Its death closes a pipe, which the worker takes as a request to stop.
"""

import contextlib
import os
import signal
from dataclasses import dataclass

from setproctitle import setproctitle

from cyclegan_runner._internal.running.watchdog.signals import STOP_SIGNALS


@dataclass(frozen=True)
class StandIn:
    signals: int  # Readable: a byte for each signal, and the end of the file when the stand-in dies.
    _status: int

    def exit_with(self, status: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._status, bytes([status]))


def leave_stand_in(title: str) -> StandIn:
    """Forks the worker off. Only the worker returns from this. Call it before any thread starts."""
    signals_out, signals_in = os.pipe()
    status_out, status_in = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        if os.fork():
            os._exit(0)
        os.close(signals_in)
        os.close(status_out)
        return StandIn(signals_out, status_in)

    def pass_on(number: int, _frame: object) -> None:
        with contextlib.suppress(OSError):
            os.write(signals_in, bytes([number]))

    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    os.close(status_in)
    os.waitpid(child, 0)
    setproctitle(title)
    with open(status_out, "rb") as pipe:
        status = pipe.read()  # Until the worker is gone.
    os._exit(status[0] if status else 1)
