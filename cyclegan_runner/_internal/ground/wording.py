"""Words the options that a message names: as the command's flags, or as the arguments of the Python API."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from contextvars import ContextVar

_FROM_PYTHON = ContextVar("from_python", default=False)


@contextlib.contextmanager
def worded_for_python() -> Iterator[None]:
    """Makes the messages that are written inside this block name arguments, and not flags."""
    token = _FROM_PYTHON.set(True)
    try:
        yield
    finally:
        _FROM_PYTHON.reset(token)


def flag(name: str, value: object = None) -> str:
    """Returns an option as the user would type it: `--chkpt latest` or `chkpt="latest"`. A switch's value is True."""
    if not _FROM_PYTHON.get():
        return f"--{name}" if value is None or value is True else f"--{name} {shlex.quote(str(value))}"
    if value is None:
        return name
    return f"{name}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}"


def place_of_overrides() -> str:
    """Returns what to call the place where the user gives `key=value` settings."""
    return "overrides" if _FROM_PYTHON.get() else "command line"
