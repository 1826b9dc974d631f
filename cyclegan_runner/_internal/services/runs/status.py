"""status.json: what a run is doing, or how it ended."""

import contextlib
import dataclasses
import errno
import json
import time
from dataclasses import dataclass, field
from typing import Any

from cyclegan_runner._internal.ground.log.console import duration
from cyclegan_runner._internal.ground.system.atomic import write_text
from cyclegan_runner._internal.ground.system.stored import NewerFormatError, fields_of, read_stored
from cyclegan_runner._internal.services.runs.folder import RunFolder

HEARTBEAT_SECONDS = 5
STALE_SECONDS = 90  # Leaves room for a network file system's cache, and for clocks that differ.
_SPARE_BYTES = 3000


@dataclass
class Status:
    """The contents of a run's status.json."""

    format: int = 1
    state: str = "running"
    step: int = 0
    epoch: int = 0
    num_epochs: int = 0
    error: str | None = None
    error_outline: str | None = None  # The error without the names in it, which a private run may send.
    stop_reason: str | None = None
    ranks: list[dict[str, Any]] = field(default_factory=list)
    launch: str = ""  # A random id, which differs for each launch.
    heartbeat: float = 0
    seconds_left: float | None = None
    resume: str | None = None
    restarts: int = 0
    started: float | None = None  # When the run's first launch began. Earlier releases did not record it.

    @classmethod
    def read(cls, run: RunFolder) -> "Status | None":
        """Returns the stored status, or None. Between two launches, a supervisor supplies the heartbeat."""
        if not (stored := read_stored(run.status)):
            return None
        status = cls(**fields_of(cls, stored))
        with contextlib.suppress(OSError):
            if status.state == "running":
                status.heartbeat = max(status.heartbeat, run.restarting.stat().st_mtime)
        return status

    @classmethod
    def to_show(cls, run: RunFolder) -> "Status":
        """Returns the present status for a list of runs, which one bad run must not break.

        The state is `unknown` if the file cannot be used.
        """
        try:
            return (cls.read(run) or cls(state="unknown")).as_of_now()
        except NewerFormatError as error:
            return cls(state="unknown", error=str(error))

    def write(self, run: RunFolder) -> None:
        """Writes status.json, with a fresh heartbeat.

        A live run's file is padded with spaces, so that on a full disk it can still be overwritten in place.
        """
        self.heartbeat = time.time()
        text = json.dumps(dataclasses.asdict(self), indent=2)
        try:
            write_text(run.status, text + " " * (_SPARE_BYTES if self.state == "running" else 0) + "\n")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not run.status.exists():
                raise
            with run.status.open("r+") as file:
                file.write(text.ljust(run.status.stat().st_size))

    @property
    def holder(self) -> str:
        return f"pid {self.ranks[0]['pid']} on {self.ranks[0]['host']}" if self.ranks else "another process"

    @property
    def is_stale(self) -> bool:
        return self.state == "running" and time.time() - self.heartbeat > STALE_SECONDS

    def as_of_now(self) -> "Status":
        """Returns this status, changed to `failed` if it says `running` and its heartbeat has stopped."""
        if not self.is_stale:
            return self
        silence = duration(time.time() - self.heartbeat)
        error = f"No heartbeat for {silence} from {self.holder}. The machine went down, or lost this folder."
        return dataclasses.replace(self, state="failed", error=error, error_outline=error, seconds_left=None)
