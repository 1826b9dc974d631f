"""Flags and output that several commands share."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from cyclegan_runner._internal.console import log

T = TypeVar("T")


def path(text: str) -> Path:
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def add_model_arguments(parser: argparse.ArgumentParser, direction: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run folder (its best, else newest), a checkpoint or a .keras file"
    )
    if direction:
        parser.add_argument("--direction", choices=["a2b", "b2a"], help="default: a2b, or the only model there is")


def with_progress(items: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    """A bar on a terminal; elsewhere a line for each tenth of a long job."""
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, doing, total, console=Console(), transient=True)
        return
    for done, item in enumerate(items, start=1):
        yield item
        if total and total >= 100 and 10 * done // total > 10 * (done - 1) // total:
            log.info("%s: %d %%", doing, 100 * done // total)
