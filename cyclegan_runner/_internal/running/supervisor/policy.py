"""Decides whether a failed launch is restarted, and after how long. It does no I/O, so that it is easy to test."""

import re
from dataclasses import dataclass

from cyclegan_runner._internal.running.watchdog.rank_states import Verdict

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1, 30


@dataclass
class Policy:
    allowed: int
    restarts: int = 0
    _last_error: tuple[str, int] | None = None  # Its text without numbers, and its step.
    _last_saved: int | None = None
    _wait: float = 0

    def objection(self, failure: Verdict) -> str | None:
        """Why there is to be no restart, or None if there is to be one."""
        if failure.is_final:
            return "it would fail in the same way"
        if self._last_error and not failure.from_outside:
            (text, step), (last_text, last_step) = _signature(failure), self._last_error
            # An error between steps is saved first, so that the very same one comes back a step later.
            if text == last_text and step in (last_step, last_step + (self._last_saved == last_step)):
                return "the same error came twice at the same step"
        if self.restarts >= self.allowed:
            return f"all {self.allowed} restart(s) are used up"
        return None

    def restart(self, failure: Verdict, saved_step: int | None) -> float:
        """Counts a restart from the checkpoint at that step, and returns the seconds to wait before it."""
        has_got_on = not self.restarts or saved_step != self._last_saved
        self._wait = _FIRST_WAIT_SECONDS if has_got_on else min(2 * self._wait, _LONGEST_WAIT_SECONDS)
        self._last_error = self._last_error if failure.from_outside else _signature(failure)
        self._last_saved = saved_step
        self.restarts += 1
        return self._wait


def _signature(failure: Verdict) -> tuple[str, int]:
    return re.sub(r"0x\w+|\d+", "", failure.cause or ""), failure.rank.step
