"""Kinds of failure that the loop, the watchdog and the supervisor have to tell apart."""

from cyclegan_runner.utils.errors import RunError, UsageError

FIRST_NAN = "The first op with a NaN or an infinity"  # Begins the message of `trainer.detect_anomaly`.


class UnreadableError(UsageError):
    """A held-out file cannot be used. The message names it."""


class FinalError(RunError):
    """A failure that a restart would only repeat, such as a NaN."""


class OtherRankError(RunError):
    """Another rank has failed, and will say why."""


class HangError(RunError):
    """The watchdog has declared the run hung, and will kill the process unless it ends at once."""


def is_outage(error: BaseException) -> bool:
    """Whether the system refused a read, as it does while a network disk is away."""
    causes = (error, error.__context__)  # `read_image` wraps the system's error in its own.
    return any(isinstance(cause, OSError) and cause.errno for cause in causes) and not isinstance(error, ValueError)


def outage_patience(stall_minutes: float) -> float:
    """Returns for how many seconds data may be out of reach. A longer wait would be taken for a hang."""
    return min(300, 30 * stall_minutes)
