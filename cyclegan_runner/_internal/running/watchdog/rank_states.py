"""Keeps what the ranks have reported, and decides from it how the launch has ended.

It does no I/O and is given the time, so that it is easy to test.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from cyclegan_runner._internal.ground.activity import READING, STEP, WAITING
from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED
from cyclegan_runner._internal.running.watchdog.messages import (
    Beat,
    Conclusion,
    Died,
    End,
    Event,
    Failing,
    Failure,
    Frozen,
    Hello,
    KeepPrivate,
    Opened,
    Opening,
    Rank,
    Stopping,
)

SLOW_WORK_SECONDS = 2 * 3600  # A first step, a save or an evaluation may always take this long.
SILENT_HOST_SECONDS = 25
_MEETING_SECONDS = 45  # After an error, how long the ranks have to meet for a last save.
_ECHO_SECONDS = 5  # After a collective operation has failed, how long to wait for the error that caused it.


@dataclass
class RankStates:
    """What a watchdog knows of the launch and of each of its ranks."""

    name: str = ""
    is_private: bool = False  # From `notify.private`.
    size: int = 1
    local_size: int = 1
    ranks: dict[int, Rank] = field(default_factory=dict)
    opening: Opening | None = None
    seconds_left: float | None = None
    _stop_reason: str | None = None
    _orderly: Conclusion | None = None
    _first_cause: Conclusion | None = None
    _echo: tuple[float, Conclusion] | None = None
    _failing: tuple[float, Conclusion] | None = None  # An error that a rank holds back until all have saved.

    def record(self, event: Event, now: float) -> None:
        rank = self.ranks.setdefault(event.rank, Rank(event.rank, since=now))
        rank.heard = now
        match event:
            case Hello():
                rank.host = event.host
                if not self.name:
                    self.name, self.size, self.local_size = event.name, event.size, event.local_size
            case Opened(opening=opening) if rank.number == 0 or self.opening is None:
                self.name, self.opening = opening.name, opening
                self.is_private |= opening.is_private
            case KeepPrivate():
                self.is_private = True
            case Failing(failure=failure):
                self._failing = self._failing or (now, Conclusion("failed", rank, failure=failure))
            case Beat():
                state = (event.step, event.epoch, event.doing, event.slow)
                if state != (rank.step, rank.epoch, rank.doing, rank.slow):
                    rank.step, rank.epoch, rank.doing, rank.slow = state
                    rank.since = now
                rank.frozen = False
                self.seconds_left = event.seconds_left if rank.number == 0 else self.seconds_left
            case Frozen():
                rank.frozen = True
            case Stopping(reason=reason):
                rank.stop_request, self._stop_reason = reason, self._stop_reason or reason
            case End():
                rank.ended = True
                self._record_end(rank, event, now)
            case Died(failure=failure) if not rank.ended:
                rank.died = True
                self._first_cause = self._first_cause or (
                    self._failing[1] if self._failing else self._death(rank, failure)
                )

    def conclusion(self, now: float) -> Conclusion | None:
        """Returns how the launch has ended, or None while it is still going."""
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
        """Does not count these seconds towards a hang. For when the whole job, watchdog included, was suspended."""
        for rank in self.ranks.values():
            rank.since += seconds

    @property
    def has_only_echoes(self) -> bool:
        return self._first_cause is None

    @property
    def has_lost_a_process(self) -> bool:
        """Whether what looks like a stop was really a kill: a launcher that loses a rank sends SIGTERM to the rest.

        It ignores the order of events, since a watchdog that replaces a killed one gets them all at once.
        """
        ranks = self.ranks.values()
        is_short = len(ranks) < self.local_size or any(rank.died and not rank.stop_request for rank in ranks)
        return any(rank.stop_request == LAUNCHER_DIED for rank in ranks) or (
            self._stop_reason == "SIGTERM" and is_short
        )

    def _record_end(self, rank: Rank, end: End, now: float) -> None:
        if end.failure is None:
            if rank.number == 0 or 0 not in self.ranks:
                self._orderly = Conclusion(end.state, rank, end.reason, orderly=end.saved)
        elif end.failure.is_echo:
            self._echo = self._echo or (now, Conclusion("failed", rank, failure=end.failure))
        else:
            self._first_cause = self._first_cause or Conclusion("failed", rank, failure=end.failure)

    def _death(self, rank: Rank, failure: Failure) -> Conclusion:
        if self._stop_reason is None or failure.crashed:
            return Conclusion("failed", rank, failure=failure)
        if self._stop_reason == LAUNCHER_DIED:
            cause = "The launcher was killed, and the ranks died with it before they could save."
            return Conclusion("failed", rank, failure=Failure(cause, from_outside=True))
        return Conclusion("stopped", rank, self._stop_reason)

    def _hang(self, now: float) -> Conclusion | None:
        live = [rank for rank in self.ranks.values() if not rank.ended]
        if not live:
            return None
        limit = self.opening.stall_seconds if self.opening else SLOW_WORK_SECONDS
        for rank in live:
            # Silence alone is no hang: slow work may hold the GIL, and so keep a healthy rank from reporting.
            if now - rank.since > limit and (rank.frozen or rank.doing == READING.doing):
                return self._hung(rank, now)
        if any(rank.slow for rank in live):
            limit = max(4 * limit, SLOW_WORK_SECONDS)
        if now - max(rank.since for rank in live) > limit:
            return self._hung(min(live, key=lambda rank: _lateness(rank, now)), now)
        return None

    @staticmethod
    def _hung(rank: Rank, now: float) -> Conclusion:
        frozen = " The process was stopped (SIGSTOP)." if rank.frozen else ""
        cause = (
            f"Rank {rank.number} hung: no progress for {duration(now - rank.since)} while {rank.doing}.{frozen} "
            "If that was only slow, raise trainer.stall_minutes."
        )
        return Conclusion("failed", rank, failure=Failure(cause, from_outside=rank.frozen), hung=True)


def _lateness(rank: Rank, now: float) -> tuple[Any, ...]:
    """Sorts first the rank that holds the others up: a silent one, or else one outside a collective operation."""
    silence = math.floor((now - rank.heard) / 3)
    return -silence, rank.doing in (STEP.doing, WAITING.doing), rank.step, rank.doing == WAITING.doing, rank.number
