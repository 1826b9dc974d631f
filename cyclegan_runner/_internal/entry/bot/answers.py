"""The bot's commands. A message's text is only compared with run names, and never used as a path or command."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.entry.bot.views import curves, describe, status_of
from cyclegan_runner._internal.services.notify.bot_api import Photo
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND, is_private
from cyclegan_runner._internal.services.runs.folder import RunFolder, runs_in
from cyclegan_runner.utils.errors import UsageError, did_you_mean, some_of

COMMANDS = {
    "status": "what the runs are doing; add a name for more on one",
    "sample": "a run's newest sample sheet",
    "curves": "a run's score and losses",
    "stop": "make a run save and stop; asks first",
    "help": "this list",
}
_LISTED_RUNS = 8
_BUTTON_SECONDS = 600


@dataclass(frozen=True)
class Answer:
    """A reply in the chat."""

    text: str
    photo: Photo | None = None
    buttons: list[dict[str, str]] | None = None


@dataclass(frozen=True)
class _Question:
    """A request to confirm `/stop`, which waits for a press of its button."""

    run: RunFolder
    launch: str  # Checked when the button is pressed, since a new run may have taken the name by then.
    asked: float


class Answers:
    """Makes the replies to commands and button presses, about the runs in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._questions: dict[str, _Question] = {}

    def to_command(self, command: str, name: str) -> Answer:
        try:
            match command:
                case "status":
                    return Answer(describe(self._run(name), in_full=True) if name else self._overview())
                case "sample" | "curves" if is_private(run := self._run(name)):
                    return Answer(f"{run.full_name} is private. {HOW_TO_SEND}")
                case "sample":
                    return self._sample(self._run(name))
                case "curves":
                    picture = curves(run := self._run(name))
                    return (
                        Answer(describe(run, False), picture)
                        if picture
                        else Answer(f"{run.full_name} has no curves yet.")
                    )
                case "stop":
                    return self._ask_to_stop(self._run(name, must_be_clear=True))
        except UsageError as error:
            return Answer(str(error))
        return Answer("\n".join(f"/{name} – {meaning}" for name, meaning in COMMANDS.items()))

    def to_button(self, data: Any) -> str:
        choice, _, key = str(data).partition(":")
        question = self._questions.pop(key, None)
        if question is None or time.time() - question.asked > _BUTTON_SECONDS:
            return "That button has expired. Send /stop again."
        run, status = question.run, status_of(question.run)
        if choice != "stop":
            return f"{run.full_name} is left as it is."
        if status.state != "running" or status.launch != question.launch:
            return f"{run.full_name} has ended or started again since you asked. Nothing was stopped."
        run.ask_to_stop("/stop on Telegram")
        return f"{run.full_name} will save and stop after its current step."

    def _runs(self) -> list[RunFolder]:
        """Returns all runs: the running ones first, and then the newest."""
        statuses = {run: status_of(run) for run in runs_in(self._folder)}
        return sorted(statuses, key=lambda r: (0, 0) if statuses[r].state == "running" else (1, -statuses[r].heartbeat))

    def _run(self, name: str, must_be_clear: bool = False) -> RunFolder:
        """Finds the run of that name. With no name: the only one that is running, or else the newest."""
        runs = {run.path.relative_to(self._folder).as_posix(): run for run in self._runs()}
        if not runs:
            raise UsageError("There are no runs yet.")
        if not name:
            running = [known for known, run in runs.items() if status_of(run).state == "running"]
            if len(running) > 1 or (must_be_clear and not running):
                raise UsageError(f"Add a run's name: {some_of(running, 20)}" if running else "Nothing is running.")
            return next(iter(runs.values()))
        # Case is ignored, since phones add capitals. A sweep's run may be named with or without its sweep.
        alike = [known for known, run in runs.items() if f"/{run.full_name}".casefold().endswith(f"/{name}".casefold())]
        if name not in runs and len(alike) != 1:
            raise UsageError(f"There is no such run.{did_you_mean(name, runs)} There are: {some_of(runs, 20)}")
        return runs.get(name) or runs[alike[0]]

    def _overview(self) -> str:
        runs = self._runs()
        parts = [describe(run, in_full=False) for run in runs[:_LISTED_RUNS]]
        if rest := runs[_LISTED_RUNS:]:
            parts.append("Also: " + some_of((f"{run.full_name} ({status_of(run).state})" for run in rest), 20))
        return "\n\n".join(parts) or "There are no runs yet."

    @staticmethod
    def _sample(run: RunFolder) -> Answer:
        if not (sheets := run.sample_sheets()):
            return Answer(f"{run.full_name} has no sample sheet yet.")
        return Answer(f"{run.full_name} after epoch {max(sheets)}", sheets[max(sheets)])

    def _ask_to_stop(self, run: RunFolder) -> Answer:
        status = status_of(run)
        if status.state != "running":
            return Answer(f"{run.full_name} is not running: it has {status.state}.")
        self._questions[key := secrets.token_hex(8)] = _Question(run, status.launch, time.time())
        buttons = [
            {"text": "Stop it", "callback_data": f"stop:{key}"},
            {"text": "Cancel", "callback_data": f"no:{key}"},
        ]
        return Answer(
            f"Stop {run.full_name}, at epoch {status.epoch}/{status.num_epochs}? It saves first.", buttons=buttons
        )
