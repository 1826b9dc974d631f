"""tracking/<service>.json: what has arrived of this run, at each place that it has been sent to."""

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.stored import read_stored
from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.results.tracking.destinations import destination_of
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError

FORMAT = 2


@dataclass
class Sent:
    id: str | None = None  # The tracked run's.
    step: int = 0
    sheet: int = 0  # Its epoch.


def read_sent(run: RunFolder, service: str) -> dict[str, Sent]:
    """By destination. It is empty for a copy of a run, which must not write into the original's tracked run."""
    stored = _read(run, service)
    if stored.get("format", FORMAT) > FORMAT:
        raise UsageError(f"{_file(run, service)} has format {stored['format']}, from a newer release. Upgrade.")
    if stored.get("format") == 1:  # It names no folder or destination, so they are taken to be those of the config.
        settings = read_stored(run.config)
        options = tree.get(settings, f"tracking.{service}")
        home, sent = run.path.parent / settings["exp"]["name"], {key: stored[key] for key in ("id", "step", "sheet")}
        place = destination_of(service, options if isinstance(options, dict) else {})
        stored = {"folder": home, "destinations": {place: sent}}
    found = {place: Sent(**sent) for place, sent in stored.get("destinations", {}).items()}
    home = RunFolder(Path(stored.get("folder", run.path)))
    in_home = json.dumps(_read(home, service))
    is_copy = any(sent.id and sent.id in in_home for sent in found.values()) and not home.path.samefile(run.path)
    return {} if is_copy else found


def write_sent(run: RunFolder, service: str, destinations: dict[str, Sent]) -> None:
    stored = {place: dataclasses.asdict(sent) for place, sent in destinations.items()}
    write_json(_file(run, service), {"format": FORMAT, "folder": os.path.abspath(run.path), "destinations": stored})


def _file(run: RunFolder, service: str) -> Path:
    return run.tracking / f"{service}.json"


def _read(run: RunFolder, service: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_file(run, service).read_bytes()))
    return {}
