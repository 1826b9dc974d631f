"""Signals in a rank: those that ask it to stop, and those that make it write its stack."""

import faulthandler
import os
import signal
import sys
import tempfile
import threading
from typing import Any

from cyclegan_runner._internal.watchdog.causes import LAUNCHER_DIED

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class CaughtSignals:
    """Each signal's number comes out of `pipe`, for a thread to read: the main one may be deep in a step."""

    def __init__(self) -> None:
        # Python writes a crash's stack here, and any stack on SIGUSR2. Only the watchdog can read a dead rank's.
        stacks, self.stacks_path = tempfile.mkstemp(prefix="cyclegan-runner-stacks-")
        self._had_faulthandler = faulthandler.is_enabled()
        faulthandler.enable(stacks)
        faulthandler.register(signal.SIGUSR2, stacks)

        self.pipe, wakeup = os.pipe()
        self._handlers: dict[int, Any] = {}
        if _on_main_thread():
            os.set_blocking(wakeup, False)
            self._old_wakeup = signal.set_wakeup_fd(wakeup)
            for number in STOP_SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
                    self._handlers[number] = signal.signal(number, lambda *_: None)

    def release(self) -> None:
        """Gives the signals back to the program that called us."""
        if not _on_main_thread():
            return
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._handlers:
            signal.set_wakeup_fd(self._old_wakeup)
        faulthandler.unregister(signal.SIGUSR2)
        if self._had_faulthandler and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)


def exit_status(stop_reason: str | None) -> int:
    if stop_reason == LAUNCHER_DIED:
        return 128 + signal.SIGTERM
    return 128 + signal.Signals[stop_reason] if stop_reason and stop_reason in signal.Signals.__members__ else 0


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
