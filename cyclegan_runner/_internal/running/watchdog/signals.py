"""Signals in a rank: those that ask it to stop, and those that make it write its stack."""

import faulthandler
import os
import signal
import sys
import tempfile
import threading
import time
from typing import Any

from cyclegan_runner._internal.ground.system.processes import handle_signals
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED


class CaughtSignals:
    """Catches the stop signals until `release`. Their numbers come out of `pipe`, for another thread to read.

    An ordinary handler would be too slow: Python runs it only in the main thread, which may be in a long step.
    """

    def __init__(self) -> None:
        # Python writes the stack to this file on a crash and on SIGUSR2. The watchdog can read it after we have died.
        self._stacks, self.stacks_path = tempfile.mkstemp(prefix="cyclegan-runner-stacks-")
        self._had_faulthandler = faulthandler.is_enabled()
        faulthandler.enable(self._stacks)
        faulthandler.register(signal.SIGUSR2, self._stacks)

        self.pipe, self._wakeup = os.pipe()
        self._handlers: dict[int, Any] = {}
        self._to_raise: BaseException | None = None
        self._changing = threading.Lock()
        if threading.current_thread() is threading.main_thread():
            os.set_blocking(self._wakeup, False)
            self._old_wakeup = signal.set_wakeup_fd(self._wakeup)
            self._handlers = handle_signals(self._in_main_thread)

    def raise_in_main_thread(self, error: BaseException) -> None:
        """Raises `error` as soon as the main thread runs Python code. Does nothing after `release`."""
        with self._changing:
            if self._handlers:
                self._to_raise = error
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def release(self) -> None:
        """Gives the signals back to the program that called us."""
        with self._changing:
            handlers, self._handlers = self._handlers, {}
            if self._to_raise:
                self._to_raise = None
                # The signal that raises it is still on its way, and must not reach the caller's handler.
                time.sleep(0.05)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if handlers:
            signal.set_wakeup_fd(self._old_wakeup)
        faulthandler.unregister(signal.SIGUSR2)
        faulthandler.disable()
        if self._had_faulthandler and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        os.close(self._stacks)
        os.close(self._wakeup)

    def close_pipe(self) -> None:
        """Waits until `release` has been called, and closes the pipe. Its reading thread calls this when done."""
        while os.read(self.pipe, 64):
            pass
        os.close(self.pipe)

    def _in_main_thread(self, number: int) -> None:
        error, self._to_raise = self._to_raise, None
        if error:
            raise error


def exit_status(stop_reason: str | None) -> int:
    """Returns 128 + n for a run that signal n stopped, as shells report it. Otherwise 0."""
    if stop_reason == LAUNCHER_DIED:
        return 128 + signal.SIGTERM
    return 128 + signal.Signals[stop_reason] if stop_reason and stop_reason in signal.Signals.__members__ else 0
