"""Writes files so that a crash never leaves half of one: write beside the target, flush to disk, and rename.

A writer that is stopped deletes its unfinished files. What a killed one leaves, the next writer in that folder deletes.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PARTIAL_PREFIX = ".partial-"
_LOCKS = f"{PARTIAL_PREFIX}{'[0-9a-f]' * 8}.lock"
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_held: set[Path] = set()  # The locks of this process's unfinished files.


@contextlib.contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or folder. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _partial_in(target.parent, target.name[-200:]) as partial:
        yield partial
        for path in [*partial.rglob("*"), partial]:
            flush(path)
        partial.replace(target)
        flush(target.parent)


@contextlib.contextmanager
def _partial_in(folder: Path, name: str) -> Iterator[Path]:
    """Yields a hidden path in `folder`. It is deleted after the block, as is whatever is named after it."""
    lock = folder / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}.lock"
    partial = folder / f"{lock.stem}-{name}"
    # Inside an unfinished folder, its writer cleans up. Searching it for each of a series' slices would be slow.
    if any(part.startswith(PARTIAL_PREFIX) for part in folder.parts):
        try:
            yield partial
        finally:
            _remove(partial)
        return
    for other in folder.glob(_LOCKS):
        with contextlib.suppress(OSError), other.open("r+") as file:  # It fails if it is in use, or another user's.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(other)
    with _cleared_at_the_end(lock), lock.open("x") as file:
        with contextlib.suppress(OSError):  # Where locks do not work, nobody gets this one, so the files are safe too.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield partial


@contextlib.contextmanager
def _cleared_at_the_end(lock: Path) -> Iterator[None]:
    """Deletes a lock and its files after the block, or before a signal ends a process that has no handler for it."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    _held.add(lock)
    try:
        for number in unhandled:
            signal.signal(number, _clear_and_end)
        yield
    finally:
        _clear(lock)
        _held.discard(lock)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _clear_and_end(number: int, _: object) -> None:
    for lock in list(_held):
        _clear(lock)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process is not ended by its own signal.


def _clear(lock: Path) -> None:
    for path in [*lock.parent.glob(f"{lock.stem}-*"), lock]:
        _remove(path)


def write_text(target: Path, text: str) -> None:
    with atomically(target) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def write_json(target: Path, value: Any) -> None:
    write_text(target, json.dumps(value, indent=2) + "\n")


def discard(folder: Path) -> None:
    """Deletes a folder. It is renamed first, so that no reader finds half of it."""
    _remove(folder.rename(folder.with_name(f"{PARTIAL_PREFIX}old-{folder.name}")))


def remove_partials(folder: Path) -> None:
    """Deletes the unfinished files of killed writers. Call it only while holding the folder's lock."""
    for pattern in ("", "*/", "models/*/"):
        for path in folder.glob(f"{pattern}{PARTIAL_PREFIX}*"):
            _remove(path)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # Some network file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
