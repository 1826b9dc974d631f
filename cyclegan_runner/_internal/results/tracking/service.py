"""What MLflow's and W&B's classes share: their interface, their instructions, and where a run is sent."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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
        """Marks it as running, and logs the config. Its id has been stored by then."""

    @abstractmethod
    def log_rows(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def log_sheet(self, sheet: Path, epoch: int) -> None: ...

    @abstractmethod
    def log_models(self, files: list[Path]) -> None: ...

    @abstractmethod
    def end(self, state: str) -> None:
        """`state` is as in status.json."""


def mlflow_place(options: Options) -> tuple[str, str]:
    """The tracking URI, and the experiment's name."""
    uri = options.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI") or _DEFAULT_STORE
    return uri, options.get("experiment") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT


def wandb_place(options: Options) -> dict[str, Any]:
    """The `entity`, `project` and `mode`."""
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
