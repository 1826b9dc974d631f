"""A run as its supervisor knows it, across all its launches. Writes the final status, and sends the messages."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log, log_to_files
from cyclegan_runner._internal.results.report.upkeep import show_ending
from cyclegan_runner._internal.running.watchdog.closing import (
    closing_message,
    message_to_send,
    run_folder,
    write_status,
)
from cyclegan_runner._internal.running.watchdog.messages import Conclusion, Ended, Opening
from cyclegan_runner._internal.running.watchdog.rank_states import RankStates
from cyclegan_runner._internal.services.notify.outgoing import MessageQueue
from cyclegan_runner._internal.services.runs.checkpoint import newest_whole
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status

_DELIVERY_SECONDS = 60


class SupervisedRun:
    """Keeps track of a run's folder across its launches, and reports its start, its restarts and its end."""

    def __init__(self) -> None:
        self.states = RankStates(name="the launch")
        self.restart: dict[str, Any] | None = None
        """The arguments of `Request.restarted`, once a launch has claimed a folder."""
        self._openings: dict[str | None, Opening | None] = {}  # By each launch id that status.json may rightly hold.
        self._messages = MessageQueue()
        self._before_start: list[str] = []  # Restart messages that wait for the `started` message.

    @property
    def folder(self) -> RunFolder | None:
        """The run's folder. None until a launch has written its status there, and if another run takes it over."""
        return run_folder(self.states)

    @property
    def is_lost(self) -> bool:
        """Whether the folder has been renamed, deleted or taken over."""
        return self.restart is not None and self._launch_on_disk() not in self._openings

    @property
    def is_training(self) -> bool:
        """Whether it is running, and past its first step."""
        status = Status.read(folder) if (folder := self.folder) else None
        first_step = self.states.opening.status.step if self.states.opening else 0
        return status is not None and status.state == "running" and status.step > first_step

    def claimed(self, opening: Opening, restart: dict[str, Any]) -> None:
        """Records that a launch has taken the run folder. The first time, it sends the `started` message."""
        is_first, before = self.restart is None, self.states.opening
        self.states.name, self.states.opening, self.restart = opening.name, opening, restart
        self.states.is_private |= opening.is_private
        # The launch may die before it writes its status, so the id that is on disk now stays valid.
        self._openings = {self._launch_on_disk(): before, opening.status.launch: opening}
        if is_first:
            for text in (opening.message, *self._before_start):
                self._messages.send(text, None, RunFolder(Path(opening.folder)))

    def ended(self, report: Ended) -> None:
        """Takes in what the watchdog knows, which includes where a renamed folder has gone."""
        self.states.size = report.size
        self.states.is_private |= report.is_private
        if opening := report.opening:
            self.states.opening, self._openings = opening, {opening.status.launch: opening}
        elif self.restart is None:
            self.states.name = report.name

    def keep_alive(self, is_between_launches: bool) -> None:
        """Supplies the run's heartbeat between two launches, so that it is not shown as failed."""
        if (folder := self.folder) and self.states.opening:
            self._openings = {self.states.opening.status.launch: self.states.opening}
            with contextlib.suppress(OSError):
                if is_between_launches:
                    folder.restarting.touch()
                else:
                    folder.restarting.unlink(missing_ok=True)

    def saved_step(self) -> int | None:
        checkpoint = newest_whole(RunFolder(Path(self.restart["folder"]))) if self.restart else None
        return checkpoint.step if checkpoint else None

    def tell_of_restart(self, conclusion: Conclusion, saved_step: int | None, count: str) -> None:
        rank, failure = conclusion.rank, conclusion.failure
        start = "its start" if saved_step is None else f"step {saved_step}"
        place = [f"Host {rank.host}, rank {rank.number}, step {rank.step}."] if rank.epoch else []
        text = "\n".join(
            [f"{self.states.name} restarted", failure.cause, *place, f"It goes on from {start} ({count})."]
        )
        self._log(text)
        if failure.stack:
            log.info("%s", failure.stack, extra=FILE_ONLY)
        if self.states.is_private:
            text = text.replace(failure.cause, failure.private_cause, 1)
        if self.restart:
            self._messages.send(text, None, self.folder)
        else:
            self._before_start.append(text)

    def close(self, conclusion: Conclusion, restarts: int, objection: str | None) -> None:
        """Writes the final status, and sends the closing message."""
        self.states.opening = self._openings.get(self._launch_on_disk()) or self.states.opening
        if (folder := self.folder) and self.states.opening and (status := Status.read(folder)):
            status.restarts, status.seconds_left = restarts, None
            self.states.opening = replace(self.states.opening, status=status)
        self.states.ranks = {conclusion.rank.number: conclusion.rank}
        write_status(self.states, conclusion)
        self.keep_alive(False)
        notes = [
            f"{label}: {value}." for label, value in (("Restarts", restarts), ("Not restarted", objection)) if value
        ]
        self._log(closing_message(self.states, conclusion, notes)[0], FILE_ONLY)
        self._messages.send(*message_to_send(self.states, conclusion, notes), folder)

    def finish(self) -> None:
        """Writes the report, and waits for the messages to go out. Call it when the launch's processes have ended."""
        if folder := self.folder:
            show_ending(folder)
        self._messages.wait(_DELIVERY_SECONDS)

    def _launch_on_disk(self) -> str | None:
        status = Status.read(RunFolder(Path(self.states.opening.folder))) if self.states.opening else None
        return status.launch if status else None

    def _log(self, text: str, where: dict[str, bool] | None = None) -> None:
        with contextlib.suppress(OSError):  # Opened anew each time, since a launch may have moved the log aside.
            log_to_files(*[folder.log] if (folder := self.folder) else [])
        log.info("%s", text, extra=where)
