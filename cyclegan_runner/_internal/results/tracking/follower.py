"""The process that reads a run's folder as it grows, and sends a tracker what is new.

Its first line of input is an `Order`, and its second says how the run ended. It prints lines for the run's log.
"""

import contextlib
import dataclasses
import json
import logging
import os
import pkgutil
import signal
import sys
import threading
from pathlib import Path
from typing import IO

from filelock import FileLock

from cyclegan_runner._internal.ground.log.secrets import dotenv_settings
from cyclegan_runner._internal.ground.system.processes import backed_off, set_title
from cyclegan_runner._internal.results.tracking.service import (
    TITLES,
    Order,
    Sent,
    Service,
    destination_of,
    read_sent,
    write_sent,
)
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, parse_row
from cyclegan_runner.utils.errors import UsageError

_CLASSES = {"mlflow": "to_mlflow:Mlflow", "wandb": "to_wandb:Wandb"}
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # We try again ourselves, and can then say what is wrong.
    "WANDB_ERROR_REPORTING": "false",
}
_POLL_SECONDS, _LONGEST_PAUSE_SECONDS, _ORPHAN_SECONDS = 2, 120, 20
_ROWS_AT_ONCE = 40


class _Follower:
    """Sends one run's metrics, sample sheets and models to one tracker, and tries again after a failure."""

    def __init__(self, order: Order, messages: IO[str]) -> None:
        self._order, self._messages = order, messages
        self._handle = os.open(order.folder, os.O_RDONLY | os.O_DIRECTORY)
        self._service: Service | None = None
        self._offset = 0  # How many bytes of metrics.jsonl have been handled.
        self._state = ""
        self._has_ended = threading.Event()
        self._destination = destination_of(order.service, order.options)
        self._arrived = read_sent(self._run, order.service)
        if order.again_after:
            for sent in self._arrived.values():
                sent.step, sent.sheet = map(min, (sent.step, sent.sheet), order.again_after)
        self._sent = self._arrived.get(self._destination, Sent())  # Handed to the service, which may still queue it.
        self._note_arrival()

    @property
    def _run(self) -> RunFolder:
        """The folder's present path. It may have been renamed, and its old name given to another run."""
        return RunFolder(Path(os.readlink(f"/proc/self/fd/{self._handle}")))

    def follow(self) -> bool:
        """Sends what the run writes until it ends. Returns whether all has been sent."""
        threading.Thread(target=self._wait_for_end, daemon=True).start()
        pause, has_warned = float(_POLL_SECONDS), False
        while self._run.path.is_dir():
            is_last = self._has_ended.is_set()
            try:
                self._catch_up(is_last)
            except Exception as error:
                if not has_warned:
                    cause = " ".join(str(error).split())[:300] or type(error).__name__
                    problem = "gets nothing" if isinstance(error, UsageError) else "does not answer as it should"
                    self._say(logging.WARNING, f"{problem}, which the run can do without: {cause}")
                if is_last:
                    return False
                pause, has_warned = backed_off(pause, _POLL_SECONDS, _LONGEST_PAUSE_SECONDS), True
            else:
                if is_last:
                    return True
                pause = _POLL_SECONDS
            self._has_ended.wait(pause)
        return False

    def _wait_for_end(self) -> None:
        self._state = sys.stdin.readline().strip()
        if not self._state:  # The run was killed, and nobody is left to end this process and its helpers.
            self._state = "failed"
            threading.Timer(_ORPHAN_SECONDS, os.killpg, [0, signal.SIGKILL]).start()
        self._has_ended.set()

    def _catch_up(self, is_last: bool) -> None:
        service = self._service = self._service or self._open()
        rows, offset = self._new_rows()
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            service.log_rows(some := rows[first : first + _ROWS_AT_ONCE])
            self._sent.step = some[-1]["step"]
            self._note_arrival(unless=service.queues)
        self._offset = offset
        for epoch, sheet in self._run.sample_sheets().items():
            if epoch > self._sent.sheet and not self._order.is_private:
                service.log_sheet(sheet, epoch)
                self._sent.sheet = epoch
                self._note_arrival(unless=service.queues)
        if is_last:
            folders = (self._run.best_models, self._run.final_models)
            models = next(filter(None, (sorted(folder.glob("[!.]*.keras")) for folder in folders)), None)
            if models and not self._order.is_private:  # A network can give away what it was trained on.
                service.log_models(models)
            service.end(self._state)
            self._note_arrival()

    def _open(self) -> Service:
        kind = pkgutil.resolve_name(f"{__package__}.{_CLASSES[self._order.service]}")
        service: Service = kind(self._order, self._sent.id, self._run.tracking)
        if service.id != self._sent.id:
            self._sent = Sent(id=service.id)
            self._note_arrival()
        service.begin()
        self._say(logging.INFO, f"run: {service.address}")
        return service

    def _new_rows(self) -> tuple[list[Row], int]:
        if not self._run.metrics.exists():
            return [], 0
        with self._run.metrics.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        rows = [row for row in map(parse_row, lines) if row and row["step"] > self._sent.step]
        return rows, self._offset + sum(map(len, lines))

    def _note_arrival(self, unless: bool = False) -> None:
        if not unless and self._run.path.is_dir():
            self._arrived[self._destination] = dataclasses.replace(self._sent)
            write_sent(self._run, self._order.service, self._arrived)

    def _say(self, level: int, text: str) -> None:
        with contextlib.suppress(OSError):
            print(json.dumps([level, f"{TITLES[self._order.service]} {text}"]), file=self._messages, flush=True)


def main() -> None:
    """Runs a follower's process. Its exit status is 0 if all has been sent."""
    os.nice(10)
    messages = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Discards what the libraries print.
    order = Order(**json.loads(sys.stdin.readline()))
    os.environ.update(_QUIET | dotenv_settings(f"{order.service.upper()}_") | os.environ)
    set_title(f"{order.name} {order.service}")
    scratch = RunFolder(Path(order.folder)).tracking
    scratch.mkdir(exist_ok=True)
    with FileLock(scratch / f".{order.service}.lock"):  # A killed launch's follower may still be sending.
        is_whole = _Follower(order, messages).follow()
    os._exit(0 if is_whole else 1)  # Without waiting for a library's threads.
