"""Writes files so that a crash never leaves half of one: write beside the target, flush to disk, and rename."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or folder. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{target.name[-200:]}")
    try:
        yield partial
        for path in [*partial.rglob("*"), partial]:
            flush(path)
        partial.replace(target)
        flush(target.parent)
    finally:
        _remove(partial)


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
