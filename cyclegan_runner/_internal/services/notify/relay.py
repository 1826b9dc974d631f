"""Sends the messages that runs failed to deliver, and reports runs whose heartbeat has stopped."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.ground.log.secrets import dotenv_problem
from cyclegan_runner._internal.ground.system.processes import backed_off
from cyclegan_runner._internal.ground.system.stored import NewerFormatError
from cyclegan_runner._internal.services.notify.channels import channels, describe_channels, notify
from cyclegan_runner._internal.services.notify.outgoing import waiting_messages
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.errors import UsageError

_BACKLOG_SECONDS = 3600  # Older messages are no longer news.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 300


class Relay:
    """Sends messages for runs that cannot, from any machine that sees their folders."""

    def __init__(self) -> None:
        if not channels():
            raise UsageError(dotenv_problem() or describe_channels())
        self._since = time.time() - _BACKLOG_SECONDS
        self._sent: set[Path] = set()  # Kept here too, since we may not be allowed to delete a sent message.
        self._pause = self._paused_until = 0.0

    def pass_on(self, runs: Iterable[RunFolder]) -> None:
        """Sends what waits in these runs' outboxes, and reports once each run whose heartbeat has stopped."""
        for run in runs:
            for file, text, photo in waiting_messages(run, self._since):
                # An earlier release may have left a picture of a run that this one keeps private.
                if self._send(file, text, photo if photo and not is_private(run) else None):
                    with contextlib.suppress(OSError):
                        file.unlink()
            with contextlib.suppress(NewerFormatError):  # `status` reports such a run.
                if (status := Status.read(run)) and status.is_stale:
                    self._tell_of_loss(run, status)

    def _tell_of_loss(self, run: RunFolder, status: Status) -> None:
        told = run.outbox / f"lost-{status.launch}"
        place = f"Last seen at epoch {status.epoch}, step {status.step}."
        text = f"{run.full_name} failed\n{status.as_of_now().error}\n{place}"
        text += "" if is_private(run) else f"\nResume: {status.resume}"
        if not told.exists() and self._send(told, text, None):
            with contextlib.suppress(OSError):
                run.outbox.mkdir(exist_ok=True)
                told.touch()

    def _send(self, key: Path, text: str, photo: str | None) -> bool:
        """Sends a message once, and returns whether any channel took it. Each failure lengthens the next pause."""
        if key in self._sent or time.monotonic() < self._paused_until:
            return False
        if any(notify(text, photo).values()):
            self._sent.add(key)
            self._pause = 0
        else:
            self._pause = backed_off(self._pause, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
        return key in self._sent
