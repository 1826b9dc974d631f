"""A sweep's two messages, at its start and end. Its runs send a message only if they fail."""

import os
import socket
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.results.comparison.groups import baseline_of, group_results
from cyclegan_runner._internal.results.comparison.results import read_results
from cyclegan_runner._internal.services.notify.outgoing import MessageQueue
from cyclegan_runner._internal.services.runs.folder import RunFolder, records_of_sweep

_LISTED_RUNS = 15
_DELIVERY_SECONDS = 30


def tally(states: Iterable[str]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))


class Messages:
    def __init__(self, folder: Path) -> None:
        self._folder, self._queue = folder, MessageQueue()

    def started(self, what: str) -> None:
        self._send("started", [what, f"Host {socket.gethostname()}, folder {os.path.abspath(self._folder)}"])

    def ended(self, states: dict[RunFolder, str]) -> None:
        """Sends a table that fits a phone: each group's runs with their main score, best first."""
        kinds = set(states.values())
        outcome = "stopped" if kinds - {"finished", "failed"} else "finished" if "finished" in kinds else "failed"
        results = read_results([run for run in states if run.is_run()])
        lines, room = [f"Sweep: {tally(states.values())}."], _LISTED_RUNS
        for number, group in enumerate(groups := group_results(results)):
            first, listed = group.results[0], group.results[:room]
            room -= len(listed)
            if listed and first.is_scored:
                heading = first.main_key.replace("/", " ")
                if (baseline := baseline_of(first).get(first.main_key)) is not None:
                    heading += f" (untranslated {baseline:.4g})"
                lines.append(f"Not comparable with those above, {heading}:" if number else f"{heading}:")
            elif listed and len(groups) > 1:
                lines.append("Not scored:")
            for result in listed:
                score, state = f"{result.scores[result.main_key]:.4g}" if result.is_scored else "", states[result.run]
                lines.append(
                    "  ".join(filter(None, [score, result.label, "" if state == "finished" else f"({state})"]))
                )
        lines += [f"and {len(results) - _LISTED_RUNS} more"] if len(results) > _LISTED_RUNS else []
        self._send(outcome, lines)

    def wait_for_delivery(self) -> None:
        self._queue.wait(_DELIVERY_SECONDS)

    def _send(self, event: str, lines: list[str]) -> None:
        text = "\n".join([f"{self._folder.name} {event}", *lines])
        self._queue.send(text, None, records_of_sweep(self._folder))
