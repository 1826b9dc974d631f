"""Keeps what the ranks have reported, and decides from it how the launch has ended.

It does no I/O and is given the time, so that it is easy to test.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from cyclegan_runner._internal.ground.activity import READING, SETTING_UP, STEP, WAITING
from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED

Event = dict[str, Any]

SLOW_WORK_SECONDS = 2 * 3600  # The least time that a first step, a save or an evaluation is given.
SILENT_HOST_SECONDS = 25
_MEETING_SECONDS = 45  # After an error, how long the ranks have to meet for a last save.
_ECHO_SECONDS = 5  # An echo is a collective's error after another rank has failed. Wait this long for the cause.


@dataclass
class Rank:
    number: int
    host: str = "?"
    pid: int = 0
    step: int = 0
    epoch: int = 0
    doing: str = SETTING_UP.doing
    slow: bool = True
    since: float = 0  # When step or activity last changed.
    heard: float = 0
    frozen: bool = False  # The system says that the process is stopped.
    ended: bool = False
    died: bool = False
    stop_request: str | None = None  # The signal that this very rank got.


@dataclass(frozen=True)
class Verdict:
    """How a launch has ended, and which rank shows it."""

    state: str  # finished, stopped or failed; or `idle`, when there is nothing to report.
    rank: Rank
    reason: str | None = None  # For a stop.
    cause: str | None = None
    stack: str = ""
    orderly: bool = False  # All ranks reached the end together, and the state is saved.
    hung: bool = False
    is_mistake: bool = False
    is_final: bool = False  # A restart would fail in the same way.
    from_outside: bool = False  # A kill or a lost host, which says nothing about the run itself.


@dataclass
class RankStates:
    name: str = ""
    is_private: bool = False  # `notify.private`
    size: int = 1
    local_size: int = 1
    ranks: dict[int, Rank] = field(default_factory=dict)
    opening: Event | None = None
    seconds_left: int | None = None
    _stop_reason: str | None = None
    _orderly: Verdict | None = None
    _first_cause: Verdict | None = None
    _echo: tuple[float, Verdict] | None = None
    _failing: tuple[float, Verdict] | None = None  # An error that a rank holds back until all have saved.

    def record(self, event: Event, now: float) -> None:
        rank = self.ranks.setdefault(event["rank"], Rank(event["rank"], since=now))
        rank.heard = now
        match event["kind"]:
            case "hello":
                rank.host, rank.pid = event["host"], event["pid"]
                if not self.name:
                    self.name, self.size, self.local_size = event["name"], event["size"], event["local_size"]
            case "opened":
                self.name, self.opening = event["name"], self.opening or event
                self.is_private |= event.get("is_private", False)
            case "private":
                self.is_private = True
            case "moved" if self.opening:
                self.opening = self.opening | {key: event[key] for key in ("folder", "resume")}
            case "failing":
                self._failing = self._failing or (now, _failure(rank, event))
            case "beat":
                state = (event.get("step", 0), event.get("epoch", 0), event["doing"], event["slow"])
                if state != (rank.step, rank.epoch, rank.doing, rank.slow):
                    rank.step, rank.epoch, rank.doing, rank.slow = state
                    rank.since = now
                rank.frozen = False
                self.seconds_left = event["seconds_left"] if rank.number == 0 else self.seconds_left
            case "frozen":
                rank.frozen = True
            case "stopping":
                rank.stop_request = event["reason"]
                self._stop_reason = self._stop_reason or event["reason"]
            case "end":
                rank.ended = True
                self._record_end(rank, event, now)
            case "died" if not rank.ended:
                rank.died = True
                self._first_cause = self._first_cause or (
                    self._failing[1] if self._failing else self._death(rank, event)
                )

    def verdict(self, now: float) -> Verdict | None:
        """How the launch has ended, or None while it is still going."""
        if self._orderly or self._first_cause:
            return self._orderly or self._first_cause
        if self._failing and now - self._failing[0] > _MEETING_SECONDS and not any(r.slow for r in self.ranks.values()):
            return self._failing[1]
        # A lost host is noticed only by its silence, so with several hosts the cause takes longer to arrive.
        patience = _ECHO_SECONDS + (SILENT_HOST_SECONDS if self.size > self.local_size else 0)
        if self._echo:
            return self._echo[1] if now - self._echo[0] > patience else None
        return self._hang(now)

    def excuse(self, seconds: float) -> None:
        """Keeps time from counting as a hang if the watchdog did not run either, as when a job is suspended."""
        for rank in self.ranks.values():
            rank.since += seconds

    @property
    def has_only_echoes(self) -> bool:
        return self._first_cause is None

    @property
    def has_lost_a_process(self) -> bool:
        """Whether a stop came about by a kill. A launcher that loses one rank sends SIGTERM to the others.

        The order of events proves nothing, since a watchdog that replaces a killed one gets them all at once.
        """
        ranks = self.ranks.values()
        is_short = len(ranks) < self.local_size or any(rank.died and not rank.stop_request for rank in ranks)
        return any(rank.stop_request == LAUNCHER_DIED for rank in ranks) or (
            self._stop_reason == "SIGTERM" and is_short
        )

    def _record_end(self, rank: Rank, event: Event, now: float) -> None:
        if event["state"] != "failed":
            if rank.number == 0 or 0 not in self.ranks:
                self._orderly = Verdict(event["state"], rank, event["reason"], orderly=event.get("saved", True))
            return
        failure = _failure(rank, event)
        if event["echo"]:
            self._echo = self._echo or (now, failure)
        else:
            self._first_cause = self._first_cause or failure

    def _death(self, rank: Rank, event: Event) -> Verdict:
        if self._stop_reason is None or event.get("crashed"):
            outside = event.get("from_outside", False)
            return Verdict("failed", rank, cause=event["cause"], stack=event.get("stack", ""), from_outside=outside)
        if self._stop_reason == LAUNCHER_DIED:
            cause = "The launcher was killed, and took the ranks before they could save."
            return Verdict("failed", rank, cause=cause, from_outside=True)
        return Verdict("stopped", rank, self._stop_reason)

    def _hang(self, now: float) -> Verdict | None:
        live = [rank for rank in self.ranks.values() if not rank.ended]
        if not live:
            return None
        limit = self.opening["stall_seconds"] if self.opening else SLOW_WORK_SECONDS
        for rank in live:
            # Mere silence proves nothing: slow work may hold the GIL, and so keep a sound rank from reporting.
            if now - rank.since > limit and (rank.frozen or rank.doing == READING.doing):
                return self._hung(rank, now)
        if any(rank.slow for rank in live):
            limit = max(4 * limit, SLOW_WORK_SECONDS)
        if now - max(rank.since for rank in live) > limit:
            return self._hung(min(live, key=lambda rank: _lateness(rank, now)), now)
        return None

    @staticmethod
    def _hung(rank: Rank, now: float) -> Verdict:
        frozen = " The process was stopped (SIGSTOP)." if rank.frozen else ""
        cause = (
            f"Rank {rank.number} hung: no progress for {duration(now - rank.since)} while {rank.doing}.{frozen} "
            "If that was only slow, raise trainer.stall_minutes."
        )
        return Verdict("failed", rank, cause=cause, hung=True, from_outside=rank.frozen)


def _failure(rank: Rank, event: Event) -> Verdict:
    details = {key: event[key] for key in ("cause", "stack", "is_mistake", "is_final")}
    return Verdict("failed", rank, from_outside=event["echo"], **details)


def _lateness(rank: Rank, now: float) -> tuple[Any, ...]:
    """A sort key that puts first the rank that the others wait for: a silent one, else one in no collective."""
    silence = math.floor((now - rank.heard) / 3)
    return -silence, rank.doing in (STEP.doing, WAITING.doing), rank.step, rank.doing == WAITING.doing, rank.number
