"""tracking/<service>.json: how much of this run has been sent to each server and project."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.stored import stored_settings_in
from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import Document, Upgrades, read_stored, stamped
from cyclegan_runner._internal.results.tracking.service import destination_of
from cyclegan_runner._internal.services.runs.folder import RunFolder


@dataclass
class Sent:
    id: str | None = None  # The run's id in the service.
    step: int = 0
    sheet: int = 0  # The epoch of the last sample sheet that has arrived.


def read_sent(run: RunFolder, service: str) -> dict[str, Sent]:
    """What each destination has. A copied run gets nothing here, so that it cannot write into the original."""
    stored = read_stored(_file(run, service), _upgrades(run, service))
    found = {place: Sent(**sent) for place, sent in stored.get("destinations", {}).items()}
    home = RunFolder(Path(stored.get("folder", run.path)))
    in_home = json.dumps(read_stored(_file(home, service), _upgrades(run, service)))
    is_copy = any(sent.id and sent.id in in_home for sent in found.values()) and not home.path.samefile(run.path)
    return {} if is_copy else found


def write_sent(run: RunFolder, service: str, destinations: dict[str, Sent]) -> None:
    stored = {place: dataclasses.asdict(sent) for place, sent in destinations.items()}
    document = {"folder": os.path.abspath(run.path), "destinations": stored}
    write_json(_file(run, service), stamped(document, _upgrades(run, service)))


def _file(run: RunFolder, service: str) -> Path:
    return run.tracking / f"{service}.json"


def _upgrades(run: RunFolder, service: str) -> Upgrades:
    def add_folder_and_destination(old: Document) -> Document:
        """Format 1 names neither, so they are taken from the run's config."""
        settings = stored_settings_in(run.config)
        options = tree.get(settings, f"tracking.{service}")
        place = destination_of(service, options if isinstance(options, dict) else {})
        sent = {key: old[key] for key in ("id", "step", "sheet")}
        return {"folder": str(run.path.parent / settings["exp"]["name"]), "destinations": {place: sent}}

    return [add_folder_and_destination]
