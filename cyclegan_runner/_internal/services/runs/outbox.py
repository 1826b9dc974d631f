"""Messages that a run could not deliver, kept for `status --watch --notify` on a machine that can."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.services.runs.folder import RunFolder


def leave_message(run: RunFolder, text: str, photo: str | None) -> None:
    relative = photo and os.path.relpath(photo, run.path)  # The other machine may mount the folder elsewhere.
    write_json(run.outbox / f"{time.time_ns()}.json", {"time": time.time(), "text": text, "photo": relative})


def waiting_messages(run: RunFolder, since: float) -> Iterator[tuple[Path, str, str | None]]:
    """Each message's file, text and photo, oldest first."""
    for file in sorted(run.outbox.glob("[0-9]*.json")):
        try:
            message = json.loads(file.read_bytes())
        except (OSError, ValueError):  # The run was moved meanwhile, or the file is damaged.
            continue
        if message["time"] >= since:
            yield file, message["text"], message["photo"] and str(run.path / message["photo"])
