"""The closing message, and the status that goes with it."""

import contextlib
import dataclasses
import time
from pathlib import Path

from experiment._watchdog.ledger import Ledger, Verdict
from storage._checkpoint import checkpoints_of
from storage._model_card import best_cards
from storage._run_folder import RunFolder
from storage._status import Status
from utils._console import duration, log

_STACK_CHARACTERS = 2000


def run_folder(ledger: Ledger) -> RunFolder | None:
    """The folder, if this host sees it and no later launch has taken it over."""
    if ledger.opening is None:
        return None
    run = RunFolder(Path(ledger.opening["folder"]))
    status = Status.read(run)
    return run if status and status.launch == ledger.opening["status"]["launch"] else None


def write_status(ledger: Ledger, verdict: Verdict | None = None) -> None:
    """Without a verdict, this is the heartbeat."""
    if ledger.opening is None or (run := run_folder(ledger)) is None:
        return
    status = Status(**ledger.opening["status"])
    status.step, status.epoch = max((status.step, status.epoch), *((r.step, r.epoch) for r in ledger.ranks.values()))
    status.resume = None if verdict and verdict.state == "finished" else _resume_command(ledger, run)
    if verdict:
        status = dataclasses.replace(status, state=verdict.state, error=verdict.cause, stop_reason=verdict.reason)
    else:
        status.seconds_left = ledger.seconds_left
    try:
        status.write(run)
    except OSError as error:
        if verdict:
            log.warning("status.json could not be written: %s", error.strerror)


def closing_message(ledger: Ledger, verdict: Verdict) -> tuple[str, str | None]:
    """The text, and the photo to send with it."""
    rank, run, opening = verdict.rank, run_folder(ledger), ledger.opening
    place = f"epoch {rank.epoch}, step {rank.step}" if opening and rank.epoch else "during set-up"
    lines = [f"{ledger.name} {verdict.state}"]
    if verdict.state == "finished" and opening:
        took = duration(time.time() - opening["status"]["heartbeat"])
        lines += [f"Host {rank.host}, {place}, after {took}.", f"Folder: {opening['folder']}"]
        with contextlib.suppress(OSError):
            for name, card in best_cards(run).items() if run else ():
                lines.append(f"Best {name}: epoch {card['epoch']}, {card['metric']} {card['score']:.4g}")
        sheet = run.last_sample_sheet() if run else None
        return "\n".join(lines), str(sheet) if sheet else None

    lines.append(verdict.cause or f"Reason: {verdict.reason}.")
    lines.append(f"Host {rank.host}, rank {rank.number} of {ledger.size}, {place}.")
    if verdict.stack:
        lines += [
            "",
            ("…" if len(verdict.stack) > _STACK_CHARACTERS else "") + verdict.stack[-_STACK_CHARACTERS:].rstrip(),
            "",
        ]
    if opening is None:
        lines.append("Training had not begun, and nothing was written.")
        return "\n".join(lines), None
    if verdict.state == "stopped" and not verdict.orderly:
        lines.append("There was no time to save.")
    if run:
        saved = [checkpoint for checkpoint in checkpoints_of(run) if checkpoint.step is not None]
        lines.append(
            f"Checkpoint {saved[-1].path.name} stands, at step {saved[-1].step}." if saved else "No checkpoint yet."
        )
    lines.append(f"Resume: {_resume_command(ledger, run)}")
    return "\n".join(lines), None


def _resume_command(ledger: Ledger, run: RunFolder | None) -> str:
    assert ledger.opening is not None
    return str(ledger.opening["resume"]["saved" if run and run.has_checkpoint() else "unsaved"])
