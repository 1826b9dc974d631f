"""How a run with `trainer.minutes` keeps to its time: now and then it looks at the clock, and resizes its epochs.

Every schedule counts in epochs, so the learning rate and the scores still run their whole course.
"""

import math
from typing import TypedDict

from cyclegan_runner.base.progress import Progress

_CHECKS = 40  # If the speed falls to a third just after one, the run has lost a twentieth of its time by the next.
_TOLERANCE = 0.05  # The share of the time by which the end may be off before the epochs change.
_MOST_SHRINKING = 4  # At one check. A run that is late still needs some steps in which its rate falls to 0.


class Check(TypedDict):
    """One look at the clock."""

    step: int
    epochs_done: float
    seconds: float  # Spent so far. The time between two launches does not count.
    steps_per_epoch: int  # From here on.


class Pace(TypedDict):
    """A run's time, and its checks so far. The work besides training is in steps, since it slows down with them."""

    seconds: float
    num_epochs: int
    work_per_epoch: float
    work_at_end: float
    checks: list[Check]


def check_is_due(pace: Pace, progress: Progress) -> bool:
    first, last = (pace["checks"][place]["epochs_done"] for place in (0, -1))
    return last + (pace["num_epochs"] - first) / _CHECKS <= progress.epochs_done < pace["num_epochs"]


def next_check(pace: Pace, progress: Progress, seconds_since: float, step_seconds: float) -> Check:
    """Returns the check at this step, given the time since the last one and what a step now takes."""
    last, epochs_left = pace["checks"][-1], pace["num_epochs"] - progress.epochs_done
    seconds, steps = last["seconds"] + seconds_since, last["steps_per_epoch"]
    affordable = ((pace["seconds"] - seconds) / step_seconds - pace["work_at_end"]) / epochs_left
    affordable -= pace["work_per_epoch"]
    if abs(affordable - steps) * epochs_left * step_seconds > _TOLERANCE * pace["seconds"]:
        steps = max(math.ceil(steps / _MOST_SHRINKING), round(affordable))
    return Check(step=progress.step, epochs_done=progress.epochs_done, seconds=seconds, steps_per_epoch=steps)
