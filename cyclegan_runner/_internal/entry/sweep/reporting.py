"""What a sweep tells its user: a table on the terminal, and a message at its start and its end.

Its runs send a message only if they fail.
"""

import contextlib
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table

from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.ground.scores import ScoreKey
from cyclegan_runner._internal.results.comparison.groups import baseline_of, group_results
from cyclegan_runner._internal.results.comparison.results import read_results
from cyclegan_runner._internal.services.notify.outgoing import MessageQueue
from cyclegan_runner._internal.services.runs.folder import RunFolder, records_of_sweep
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.verdict import Verdict

_LISTED_RUNS = 15
_DELIVERY_SECONDS = 30


_REFRESH_SECONDS = 1
_ORDER = ("running", "failed", "stopped", "finished", "waiting")  # Which rows stay if the terminal is too short.


def tally(states: Iterable[str]) -> str:
    """Counts the runs in each state, as in `1 failed, 3 finished`."""
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))


class Messages:
    """Sends a sweep's two messages: one at its start, and one at its end."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._queue = folder, MessageQueue()

    def started(self, what: str) -> None:
        self._send("started", [what, f"Host {socket.gethostname()}, folder {os.path.abspath(self._folder)}"])

    def ended(self, states: dict[RunFolder, str], verdicts: Sequence[Verdict] = ()) -> None:
        """Sends a table that fits a phone: each group's runs with their main score, or the `verdicts` on folds."""
        kinds = set(states.values())
        outcome = "stopped" if kinds - {"finished", "failed"} else "finished" if "finished" in kinds else "failed"
        results = [] if verdicts else read_results([run for run in states if run.is_run()])
        lines, room = [f"Sweep: {tally(states.values())}."], _LISTED_RUNS
        for number, group in enumerate(groups := group_results(results)):
            first, listed = group.results[0], group.results[:room]
            room -= len(listed)
            if listed and first.is_scored:
                heading = first.main_key.replace("/", " ")
                if (baseline := baseline_of(first).get(first.main_key)) is not None:
                    heading += f" ({ScoreKey.parse(first.main_key).score.baseline} {baseline:.4g})"
                lines.append(f"Not comparable with those above, {heading}:" if number else f"{heading}:")
            elif listed and len(groups) > 1:
                lines.append("Not scored:")
            for result in listed:
                score, state = f"{result.scores[result.main_key]:.4g}" if result.is_scored else "", states[result.run]
                lines.append(
                    "  ".join(filter(None, [score, result.label, "" if state == "finished" else f"({state})"]))
                )
        lines += [f"and {len(results) - _LISTED_RUNS} more"] if len(results) > _LISTED_RUNS else []
        self._send(outcome, [*lines, *map(str, verdicts)])

    def wait_for_delivery(self) -> None:
        self._queue.wait(_DELIVERY_SECONDS)

    def _send(self, event: str, lines: list[str]) -> None:
        text = "\n".join([f"{self._folder.name} {event}", *lines])
        self._queue.send(text, None, records_of_sweep(self._folder))


@contextlib.contextmanager
def live_table(states: dict[RunFolder, str]) -> Iterator[Callable[[], None]]:
    """Shows a table of the runs on the terminal while they train, and yields a function that keeps it current.

    With no terminal it does nothing.
    """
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
