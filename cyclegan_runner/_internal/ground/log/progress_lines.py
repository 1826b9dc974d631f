"""Progress through a list of jobs, such as files to translate."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from cyclegan_runner._internal.ground.log.console import log

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    """A bar on a terminal; elsewhere a line for each tenth of a long job."""
    if sys.stdout.isatty() and total != 0:
        from rich.console import Console
        from rich.progress import track

        yield from track(items, doing, total, console=Console(), transient=True)
        return
    for done, item in enumerate(items, start=1):
        yield item
        if total and total >= 100 and 10 * done // total > 10 * (done - 1) // total:
            log.info("%s: %d %%", doing, 100 * done // total)
