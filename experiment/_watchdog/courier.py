"""Sends messages in order, off the watchdog's own thread, and keeps those that no channel took."""

import contextlib
import threading

from storage._outbox import leave_message
from storage._run_folder import RunFolder
from utils._notify import notify

_TURN_SECONDS = 10  # A message that is stuck holds up the next for no longer.


class Courier:
    def __init__(self) -> None:
        self._last: threading.Thread | None = None

    def send(self, text: str, photo: str | None, run: RunFolder | None) -> None:
        before = self._last

        def deliver() -> None:
            if before:
                before.join(_TURN_SECONDS)
            if not any(notify(text, photo).values()) and run and run.path.is_dir():
                with contextlib.suppress(OSError):
                    leave_message(run, text, photo)

        self._last = threading.Thread(target=deliver, daemon=True)
        self._last.start()

    @property
    def busy(self) -> bool:
        return self._last is not None and self._last.is_alive()
