"""The program's log and progress lines. They go to the terminal and, once a run has its folder, to its files."""

import contextlib
import io
import logging
import logging.handlers
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from cyclegan_runner._internal.ground.log.secrets import redact

log = logging.getLogger("runner")

FILE_ONLY = {"file_only": True}  # Pass it as `extra=` to keep a line off the terminal.
T = TypeVar("T")


class _Formatter(logging.Formatter):
    """Labels warnings and errors, and hides secrets."""

    def format(self, record: logging.LogRecord) -> str:
        record.label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return redact(super().format(record))


class _Terminal(logging.Handler):
    """Prints warnings and errors to standard error, and other lines to standard output."""

    def emit(self, record: logging.LogRecord) -> None:
        # The streams are looked up each time because the progress bar replaces them.
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        if not getattr(record, "file_only", False):
            with contextlib.suppress(OSError):  # A dead launcher or a closed terminal must not end the run.
                print(self.format(record), file=stream, flush=True)


class _File(logging.FileHandler):
    """A log file whose failed writes do not end the run."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores a failed write. A full disk is reported once, by the save that fails."""


class NewWarnings(logging.Filter):
    """Lets each warning through once, for checks that read the same data twice. A `with` block installs it."""

    def __init__(self) -> None:
        super().__init__()
        self.given: set[str] = set()

    def __enter__(self) -> "NewWarnings":
        log.addFilter(self)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self.given
        self.given.add(record.getMessage())
        return is_new


_terminal = _Terminal()
_terminal.setFormatter(_Formatter("%(label)s%(message)s"))
_early_lines = logging.handlers.BufferingHandler(capacity=10_000)


def log_to_terminal(progress: bool = True) -> None:
    """Shows the log. Without `progress`, only errors are shown until the run's files are open, and then warnings too.

    That is for the ranks other than the master, whose set-up gives the same warnings as the master's.
    """
    _terminal.setLevel(logging.INFO if progress else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):  # In an ASCII locale, a non-ASCII character would crash `print`.
        with contextlib.suppress(OSError):
            sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(_terminal)
    log.addHandler(_early_lines)


def log_to_files(*paths: Path) -> None:
    """Appends the log to these files, and to no others, from this call on. They also get the lines so far."""
    _terminal.setLevel(min(_terminal.level, logging.WARNING))
    for handler in list(log.handlers):
        if isinstance(handler, _File):
            log.removeHandler(handler)
            with contextlib.suppress(OSError):
                handler.close()
    for path in paths:
        handler = _File(path, encoding="utf-8", errors="replace")
        handler.setFormatter(_Formatter("%(asctime)s %(label)s%(message)s", "%Y-%m-%d %H:%M:%S"))
        for record in _early_lines.buffer:
            handler.handle(record)
        log.addHandler(handler)
    _early_lines.flush()
    log.removeHandler(_early_lines)


def print_error(text: str) -> None:
    """Prints to the terminal alone, for text that the watchdog has already put in the log."""
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def native_stderr_hidden() -> Iterator[None]:
    """Discards what C++ libraries write to standard error, as they do before their log level can be set."""
    for handler in (handlers := list(log.handlers)):
        handler.acquire()  # Other threads' warnings wait, or they would be discarded too.
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w", encoding="utf-8") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        for handler in handlers:
            handler.release()


def is_interactive() -> bool:
    """Whether this is a notebook or a Python prompt, whose process has to outlive a run."""
    return _ipython() is not None or hasattr(sys, "ps1")


def is_notebook() -> bool:
    return hasattr(_ipython(), "kernel")


def _ipython() -> object:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def shown(path: str | os.PathLike[str]) -> str:
    """Returns the path relative to the working folder if it lies inside that, and otherwise absolute."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative


open_bars: list[Any] = []  # Rich's progress displays that are on the terminal now.


def with_progress(items: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    """Yields the items and shows the progress: a bar on a terminal, or else a line for each tenth of a long job."""
    if open_bars:  # Two live displays would draw over each other.
        bar, task = open_bars[-1], open_bars[-1].add_task(doing, total=total)
        try:
            yield from bar.track(items, total, task_id=task)
        finally:
            bar.remove_task(task)
        return
    if sys.stdout.isatty() and total != 0:
        from rich.console import Console
        from rich.progress import track

        yield from track(items, doing, total, console=Console(), transient=True)
        return
    quiet_until = time.monotonic() + 3
    for done, item in enumerate(items, start=1):
        yield item
        if total and total >= 100 and 10 * done // total > 10 * (done - 1) // total and time.monotonic() > quiet_until:
            log.info("%s: %d %%", doing, 100 * done // total)
