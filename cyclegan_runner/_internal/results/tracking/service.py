"""What MLflow's and W&B's classes share: their interface, their instructions, and where a run is sent."""

import dataclasses
import json
import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.stored import stored_settings_in
from cyclegan_runner._internal.ground.system.atomic import write_json
from cyclegan_runner._internal.ground.system.stored import Document, Upgrades, read_stored, stamped
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row

TITLES = {"mlflow": "MLflow", "wandb": "W&B"}
_DEFAULT_PROJECT = "cyclegan-runner"
_DEFAULT_STORE = "sqlite:///mlflow.db"

Options = dict[str, Any]


@dataclass(frozen=True)
class Order:
    """A follower's instructions. They go through a pipe, and not the command line: `options` may hold a password."""

    service: str
    options: dict[str, Any]
    folder: str
    name: str
    sweep: str | None
    config: dict[str, Any]  # By dotted key, without what must not leave the machine.
    is_private: bool
    again_after: tuple[int, int] | None  # After a resume with changes: the step and epoch to send again from.


class Service(ABC):
    """A tracker's client. Making one opens the tracked run with `known_id`, or starts a new one."""

    queues = False
    """Whether the library queues what it is given, so that nothing is known to have arrived until `end`."""
    id: str
    address: str  # Where people find the run.

    @abstractmethod
    def __init__(self, order: Order, known_id: str | None, scratch: Path) -> None: ...

    @abstractmethod
    def begin(self) -> None:
        """Marks the tracked run as running, and logs the config. The run's id has been stored by then."""

    @abstractmethod
    def log_rows(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def log_sheet(self, sheet: Path, epoch: int) -> None: ...

    @abstractmethod
    def log_models(self, files: list[Path]) -> None: ...

    @abstractmethod
    def end(self, state: str) -> None:
        """Closes the tracked run. `state` is as in status.json."""


def mlflow_place(options: Options) -> tuple[str, str]:
    """Returns MLflow's tracking URI and the experiment's name, from the options or the environment."""
    uri = options.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI") or _DEFAULT_STORE
    return uri, options.get("experiment") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT


def wandb_place(options: Options) -> dict[str, Any]:
    """Returns W&B's `entity`, `project` and `mode`, from the options or the environment."""
    place = {
        name: options.get(name) or os.environ.get(f"WANDB_{name.upper()}") for name in ("entity", "project", "mode")
    }
    return place | {"project": place["project"] or _DEFAULT_PROJECT}


def destination_of(service: str, options: Options) -> str:
    """Names the server and project in a few words. The text is stored, so it leaves out any login."""
    if service == "mlflow":
        uri, experiment = mlflow_place(options)
        uri = f"sqlite:///{os.path.abspath('mlflow.db')}" if uri == _DEFAULT_STORE else uri.partition("?")[0]
        return f"{experiment} at {re.sub(r'(?<=://)[^/]*@', '', uri).rstrip('/')}"
    place, server = wandb_place(options), urlsplit(os.environ.get("WANDB_BASE_URL", "")).hostname or "wandb.ai"
    is_online = place["mode"] in (None, "online")
    return f"{place['entity'] or ''}/{place['project']} at {server if is_online else place['mode']}"


@dataclass
class Sent:
    """How much of a run has been sent to one server and project. It is stored in tracking/<service>.json."""

    id: str | None = None  # The run's id in the service.
    step: int = 0
    sheet: int = 0  # The epoch of the last sample sheet that has arrived.


def read_sent(run: RunFolder, service: str) -> dict[str, Sent]:
    """Returns what has been sent to each destination.

    For a copied run that is nothing, so that the copy cannot write into the original's tracked run.
    """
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
        """Adds the folder and the destination, which format 1 lacks, from the run's config."""
        settings = stored_settings_in(run.config)
        options = tree.get(settings, f"tracking.{service}")
        place = destination_of(service, options if isinstance(options, dict) else {})
        sent = {key: old[key] for key in ("id", "step", "sheet")}
        return {"folder": str(run.path.parent / settings["exp"]["name"]), "destinations": {place: sent}}

    return [add_folder_and_destination]
