"""Decides whether a failed launch is restarted, and after how long. It does no I/O, so that it is easy to test."""

import re
from dataclasses import dataclass

from cyclegan_runner._internal.ground.system.processes import backed_off
from cyclegan_runner._internal.running.watchdog.messages import Conclusion

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1, 30


@dataclass
class Policy:
    """Counts a run's restarts, and remembers its last error to tell whether another restart would help."""

    allowed: int
    restarts: int = 0
    _last_error: tuple[str, int] | None = None  # Its text without numbers, and its step.
    _last_saved: int | None = None
    _wait: float = 0

    def objection(self, conclusion: Conclusion) -> str | None:
        """Returns why there is to be no restart, or None if there is to be one."""
        if conclusion.failure.is_final:
            return "it would fail in the same way"
        if self._last_error and not conclusion.failure.from_outside:
            (text, step), (last_text, last_step) = _signature(conclusion), self._last_error
            # After an error between steps the run saves, so a lasting fault comes back one step later.
            if text == last_text and step in (last_step, last_step + (self._last_saved == last_step)):
                return "the same error came twice at the same step"
        if self.restarts >= self.allowed:
            return f"all {self.allowed} restart(s) are used up"
        return None

    def restart(self, conclusion: Conclusion, saved_step: int | None) -> float:
        """Counts a restart from the checkpoint at that step, and returns the seconds to wait before it."""
        has_progressed = saved_step != self._last_saved
        self._wait = backed_off(0 if has_progressed else self._wait, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
        self._last_error = self._last_error if conclusion.failure.from_outside else _signature(conclusion)
        self._last_saved = saved_step
        self.restarts += 1
        return self._wait


def _signature(conclusion: Conclusion) -> tuple[str, int]:
    return re.sub(r"0x\w+|\d+", "", conclusion.failure.cause), conclusion.rank.step
