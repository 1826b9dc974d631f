"""The run as its supervisor knows it. Over all its launches, this writes the final status and sends the messages."""

import contextlib
import dataclasses
import time
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log, log_to_files
from cyclegan_runner._internal.results.report.upkeep import show_ending
from cyclegan_runner._internal.running.watchdog.closing import (
    closing_message,
    message_to_send,
    run_folder,
    write_status,
)
from cyclegan_runner._internal.running.watchdog.message_queue import MessageQueue
from cyclegan_runner._internal.running.watchdog.rank_states import Event, RankStates, Verdict
from cyclegan_runner._internal.services.notify.privacy import WITHHELD
from cyclegan_runner._internal.services.runs.checkpoint import newest_whole
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status

_DELIVERY_SECONDS = 60


class SupervisedRun:
    def __init__(self) -> None:
        self.states = RankStates(name="the launch")
        self.again: Event | None = None
        """What a restart needs to find the run: the arguments of `Request.restarted`."""
        self._openings: dict[str | None, Event | None] = {}  # By each launch id that status.json may rightly hold.
        self._messages = MessageQueue()
        self._before_start: list[str] = []

    @property
    def folder(self) -> RunFolder | None:
        """None before a launch has written its status there, and once the folder is another's."""
        return run_folder(self.states)

    @property
    def is_lost(self) -> bool:
        """Whether the folder has been renamed, deleted or taken over."""
        return self.again is not None and self._launch_on_disk() not in self._openings

    @property
    def is_training(self) -> bool:
        """Whether it is running, and past its first step."""
        status = Status.read(folder) if (folder := self.folder) else None
        first_step = self.states.opening["status"]["step"] if self.states.opening else 0
        return status is not None and status.state == "running" and status.step > first_step

    def claimed(self, opening: Event, again: Event) -> None:
        is_first, before = self.again is None, self.states.opening
        self.states.name, self.states.opening, self.again = opening["name"], opening, again
        self.states.is_private |= opening.get("is_private", False)
        # The launch may die before it has written its status.
        self._openings = {self._launch_on_disk(): before, opening["status"]["launch"]: opening}
        for text in (opening["message"], *self._before_start) if is_first else ():
            self._messages.send(text, None, RunFolder(Path(opening["folder"])))

    def ended(self, report: Event) -> None:
        """Takes in what a watchdog knows, which includes where a renamed folder has gone."""
        self.states.size = report["size"]
        self.states.is_private |= report.get("is_private", False)
        if opening := report["opening"]:
            self.states.opening = opening
            self._openings = {opening["status"]["launch"]: opening}
        elif self.again is None:
            self.states.name = report["name"]

    def keep_alive(self, is_between_launches: bool) -> None:
        if (folder := self.folder) and self.states.opening:
            self._openings = {self.states.opening["status"]["launch"]: self.states.opening}
            with contextlib.suppress(OSError):
                if is_between_launches:
                    folder.restarting.touch()
                else:
                    folder.restarting.unlink(missing_ok=True)

    def saved_step(self) -> int | None:
        checkpoint = newest_whole(RunFolder(Path(self.again["folder"]))) if self.again else None
        return checkpoint.step if checkpoint else None

    def tell_of_restart(self, failure: Verdict, saved_step: int | None, count: str) -> None:
        rank, start = failure.rank, "its start" if saved_step is None else f"step {saved_step}"
        place = [f"Host {rank.host}, rank {rank.number}, step {rank.step}."] if rank.epoch else []
        text = "\n".join(
            [f"{self.states.name} restarted", f"{failure.cause}", *place, f"It goes on from {start} ({count})."]
        )
        self._log(text)
        if failure.stack:
            log.info("%s", failure.stack, extra=FILE_ONLY)
        if self.states.is_private:
            text = text.replace(f"{failure.cause}", WITHHELD, 1)
        if self.again:
            self._messages.send(text, None, self.folder)
        else:
            self._before_start.append(text)

    def close(self, verdict: Verdict, restarts: int, objection: str | None) -> None:
        """Writes the final status, and sends the closing message."""
        self.states.opening = self._openings.get(self._launch_on_disk()) or self.states.opening
        if (folder := self.folder) and self.states.opening and (status := Status.read(folder)):
            self.states.opening["status"] = dataclasses.asdict(status) | {"restarts": restarts, "seconds_left": None}
        self.states.ranks = {verdict.rank.number: verdict.rank}
        write_status(self.states, verdict)
        self.keep_alive(False)
        notes = [*[f"Restarts: {restarts}."] * bool(restarts), *[f"Not restarted: {objection}."] * bool(objection)]
        self._log(closing_message(self.states, verdict, notes)[0], FILE_ONLY)
        self._messages.send(*message_to_send(self.states, verdict, notes), folder)

    def finish(self) -> None:
        """Call it when the launch's processes have ended. Writes the report, and waits for the messages to go out."""
        if folder := self.folder:
            show_ending(folder)
        deadline = time.monotonic() + _DELIVERY_SECONDS
        while self._messages.busy and time.monotonic() < deadline:
            time.sleep(0.05)

    def _launch_on_disk(self) -> str | None:
        status = Status.read(RunFolder(Path(self.states.opening["folder"]))) if self.states.opening else None
        return status.launch if status else None

    def _log(self, text: str, where: dict[str, bool] | None = None) -> None:
        with contextlib.suppress(OSError):  # Opened anew each time, since a launch may have moved the log aside.
            log_to_files(*[folder.log] if (folder := self.folder) else [])
        log.info("%s", text, extra=where)
