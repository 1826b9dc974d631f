"""What a tracker has to do, and what it is told of a run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.services.runs.metrics import Row

TITLES = {"mlflow": "MLflow", "wandb": "W&B"}


@dataclass(frozen=True)
class Order:
    """It reaches the follower through a pipe, since `options` may hold a password."""

    service: str
    options: dict[str, Any]
    folder: str
    name: str
    sweep: str | None
    config: dict[str, Any]  # By dotted key, without what must not leave the machine.
    is_private: bool
    again_after: tuple[int, int] | None  # The step and epoch after which what was sent before no longer holds.


class Service(ABC):
    """Making one opens the tracked run of that id, or a new one if the service knows of none."""

    queues = False
    """Whether what it is given has arrived only when `end` has returned."""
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
