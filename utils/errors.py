"""The errors that the runner raises. Their messages say all that is needed, so the command line shows no traceback."""

import difflib
from collections.abc import Iterable

__all__ = ["RunError", "UsageError"]


class UsageError(ValueError):
    """A mistake in flags, config or data. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run cannot go on, for a reason that the message explains."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence with a leading space that names the nearest known word, or "" if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message, as in `a, b, c and 12 more`."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")
