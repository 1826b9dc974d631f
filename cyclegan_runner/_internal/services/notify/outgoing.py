"""Sends messages in order, in the background. One that cannot be delivered is kept in the run folder."""

import contextlib
import threading

from cyclegan_runner._internal.services.notify.channels import notify
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.outbox import leave_message

_TURN_SECONDS = 10  # The longest that a stuck message holds up the next one.


class MessageQueue:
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

    def wait(self, seconds: float) -> None:
        """Waits this long at most for all messages to go out."""
        if self._last:
            self._last.join(seconds)

    @property
    def busy(self) -> bool:
        return self._last is not None and self._last.is_alive()
