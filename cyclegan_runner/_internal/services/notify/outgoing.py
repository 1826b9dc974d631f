"""Sends messages in order, in the background. One that cannot be delivered waits in the run's outbox."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.services.notify.channels import notify
from cyclegan_runner._internal.services.runs.folder import RunFolder

_TURN_SECONDS = 10  # The longest that a stuck message holds up the next one.


class MessageQueue:
    """Sends messages in order, each in a thread of its own."""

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


def leave_message(run: RunFolder, text: str, photo: str | None) -> None:
    """Stores a message in the run's outbox, for a `Relay` to send."""
    relative = photo and os.path.relpath(photo, run.path)  # The other machine may mount the folder elsewhere.
    write_json(run.outbox / f"{time.time_ns()}.json", {"time": time.time(), "text": text, "photo": relative})


def waiting_messages(run: RunFolder, since: float) -> Iterator[tuple[Path, str, str | None]]:
    """Yields the file, text and photo of each message left in the run's outbox since that time, oldest first."""
    for file in sorted(run.outbox.glob("[0-9]*.json")):
        try:
            message = json.loads(file.read_bytes())
        except (OSError, ValueError):  # The run was moved meanwhile, or the file is damaged.
            continue
        if message["time"] >= since:
            yield file, message["text"], message["photo"] and str(run.path / message["photo"])
