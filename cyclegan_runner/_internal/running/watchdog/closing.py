"""The closing message, and the status that goes with it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.running.watchdog.messages import Conclusion, Opening
from cyclegan_runner._internal.running.watchdog.outline import outline_of_stack
from cyclegan_runner._internal.running.watchdog.rank_states import RankStates
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND
from cyclegan_runner._internal.services.runs.checkpoint import checkpoints_of
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.summary import best_scores, verdicts_of

_STACK_CHARACTERS = 2000


def run_folder(states: RankStates) -> RunFolder | None:
    """Returns the run's folder, unless this host cannot see it or a later launch has taken it over."""
    if states.opening is None:
        return None
    run = RunFolder(Path(states.opening.folder))
    status = Status.read(run)
    return run if status and status.launch == states.opening.status.launch else None


def write_status(states: RankStates, conclusion: Conclusion | None = None) -> None:
    """Writes status.json: the final state if the run has ended, else a fresh heartbeat."""
    if states.opening is None or (run := run_folder(states)) is None:
        return
    status = replace(states.opening.status)
    status.step, status.epoch = max((status.step, status.epoch), *((r.step, r.epoch) for r in states.ranks.values()))
    status.resume = None if conclusion and conclusion.state == "finished" else resume_hint(states.opening)
    if conclusion:
        status.state, status.stop_reason = conclusion.state, conclusion.reason
        status.error, status.error_outline = conclusion.failure.cause or None, conclusion.failure.private_cause or None
    else:
        status.seconds_left = states.seconds_left
    try:
        status.write(run)
    except OSError as error:
        if conclusion:
            log.warning("status.json could not be written: %s", error.strerror)


def closing_message(states: RankStates, conclusion: Conclusion, notes: Sequence[str] = ()) -> tuple[str, str | None]:
    """Returns the text that says how the launch ended, and the photo to send with it. A supervisor adds `notes`."""
    rank, run, opening = conclusion.rank, run_folder(states), states.opening
    place = f"epoch {rank.epoch}, step {rank.step}" if opening and rank.epoch else "during set-up"
    lines = [f"{states.name} {conclusion.state}"]
    if conclusion.state == "finished" and opening:
        took = duration(time.time() - opening.began)
        lines += [f"Host {rank.host}, {place}, after {took}.", *notes, f"Folder: {opening.folder}"]
        lines += [*best_scores(run), *map(str, verdicts_of(run).values())] if run else []
        sheet = run.last_sample_sheet() if run else None
        return "\n".join(lines), str(sheet) if sheet else None

    lines.append(conclusion.failure.cause or f"Reason: {conclusion.reason}.")
    lines.append(f"Host {rank.host}, rank {rank.number} of {states.size}, {place}.")
    lines += notes
    if stack := conclusion.failure.stack:
        lines += ["", ("…" if len(stack) > _STACK_CHARACTERS else "") + stack[-_STACK_CHARACTERS:].rstrip(), ""]
    if opening is None:
        lines.append("Training had not begun, and nothing was written.")
        return "\n".join(lines), None
    if conclusion.state == "stopped" and not conclusion.orderly:
        lines.append("There was no time to save.")
    if run:
        saved = [checkpoint for checkpoint in checkpoints_of(run) if checkpoint.step is not None]
        lines.append(
            f"Checkpoint {saved[-1].path.name} stands, at step {saved[-1].step}." if saved else "No checkpoint yet."
        )
    lines.append(f"Resume: {resume_hint(opening)}")
    return "\n".join(lines), None


def message_to_send(states: RankStates, conclusion: Conclusion, notes: Sequence[str] = ()) -> tuple[str, str | None]:
    """Returns the closing message as it may be sent.

    Under `notify.private` it has no picture, and no text that could name a data file.
    """
    if not states.is_private:
        return closing_message(states, conclusion, notes)
    failure = conclusion.failure
    outline = replace(failure, cause=failure.private_cause, stack=outline_of_stack(failure.stack))
    text, photo = closing_message(states, replace(conclusion, failure=outline), notes)
    if photo:  # The run has finished, and its verdict comes last.
        return closing_message(states, conclusion, [*notes, HOW_TO_SEND])[0], None
    text, has_hint, _ = text.partition("\nResume: ")  # The command may name the data.
    lines = [text, "train.log has the whole message, with the command that resumes the run."] if has_hint else [text]
    return "\n".join([*lines, HOW_TO_SEND] if failure.outline else lines), None


def resume_hint(opening: Opening) -> str:
    """Returns what to type to continue the run, which depends on whether it has a checkpoint by now."""
    return opening.resume["saved" if RunFolder(Path(opening.folder)).has_checkpoint() else "unsaved"]
