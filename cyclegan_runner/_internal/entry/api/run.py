"""A run folder, as Python sees it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import read_metrics
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True, repr=False)
class Run:
    """A stored or a live run, from `train` or `open_run`. Its members read the folder anew each time.

    In a notebook it displays its state, its newest sample sheet and its curves.
    """

    path: Path
    """The run folder, as an absolute path."""

    @property
    def state(self) -> str:
        """`running`, `finished`, `stopped` or `failed`."""
        return self._status().state

    @property
    def config(self) -> Config:
        """The config of the run's last launch."""
        return stored_config(RunFolder(self.path).config)

    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, one for each logged step. `pandas.DataFrame` takes them as they are."""
        return read_metrics(RunFolder(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        status = self._status()
        return f"<Run {self.path}: {status.state}, epoch {status.epoch} of {status.num_epochs}, step {status.step}>"

    def _repr_html_(self) -> str:
        from cyclegan_runner._internal.results.report.page import notebook_view

        return notebook_view(RunFolder(self.path), self._status())

    def _status(self) -> Status:
        unreadable = Status(state="failed", error="status.json is missing or damaged.")
        return (Status.read(RunFolder(self.path)) or unreadable).as_of_now()


def open_run(path: str | os.PathLike[str]) -> Run:
    """Opens the run at that path, or of that name in `experiments/`. It may still be training."""
    return Run(RunFolder.find(os.fspath(path)).path.absolute())
