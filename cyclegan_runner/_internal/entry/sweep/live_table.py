"""Shows a sweep's runs on a terminal while they train."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table

from cyclegan_runner._internal.entry.sweep.messages import tally
from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.runs.status import Status

_REFRESH_SECONDS = 1
_ORDER = ("running", "failed", "stopped", "finished", "waiting")  # Which rows stay if the terminal is too short.


@contextlib.contextmanager
def live_table(states: dict[RunFolder, str]) -> Iterator[Callable[[], None]]:
    """Yields a function that keeps the table current. With no terminal it does nothing."""
    if not sys.stdout.isatty():
        yield lambda: None
        return
    console, shown_at = Console(markup=False, emoji=False, highlight=False), 0.0

    def show() -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > _REFRESH_SECONDS:
            shown_at = time.monotonic()
            with contextlib.suppress(OSError):  # A network disk may be away.
                live.update(_table(states, console.height - 5), refresh=True)

    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield show


def _table(states: dict[RunFolder, str], height: int) -> Table:
    headings = (Column(name, no_wrap=True) for name in ("state", "epoch", "left", "best score"))
    table = Table(Column("run", overflow="fold"), *headings, box=None, caption=tally(states.values()))
    table.caption_justify = "left"
    kept = set(sorted(states, key=lambda run: _ORDER.index(states[run]))[: max(1, height)])
    for run, state in states.items():
        if run in kept:
            status = Status.read(run) or Status(state="")
            is_training = state == status.state == "running"
            scores = [f"{card.score:.4g}" for card in best_cards(run).values() if card.score is not None]
            table.add_row(
                run.name,
                "starting" if state == "running" and not is_training else state,
                f"{status.epoch}/{status.num_epochs}" if status.num_epochs else "",
                duration(status.seconds_left) if is_training and status.seconds_left else "",
                " / ".join(scores),
            )
    return table
