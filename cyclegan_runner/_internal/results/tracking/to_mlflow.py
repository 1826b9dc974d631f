"""Sends a run to MLflow."""

import re
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from cyclegan_runner._internal.results.tracking.service import Order, Service, mlflow_place
from cyclegan_runner._internal.services.runs.metrics import Row
from cyclegan_runner.utils.errors import UsageError

_STATES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class Mlflow(Service):
    """The client for one run in MLflow."""

    def __init__(self, order: Order, known_id: str | None, scratch: Path) -> None:
        uri, name = mlflow_place(order.options)
        # A sweep's runs start together, and only one may create the database and the experiment.
        with FileLock(Path(order.folder).parent / ".mlflow.lock"):
            self._client = client = MlflowClient(uri)
            experiment = client.get_experiment_by_name(name)
            experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
        if experiment and experiment.lifecycle_stage != "active":  # A deleted experiment still blocks its name.
            raise UsageError(
                f"its experiment {name} has been deleted. Set tracking.mlflow.experiment to another name, or restore "
                f"it: mlflow experiments restore --experiment-id {experiment_id}"
            )
        tags = {"sweep": order.sweep} if order.sweep else {}
        run = self._find(known_id) or client.create_run(experiment_id, tags=tags, run_name=order.name)
        self.id, self._config, self._first_config = run.info.run_id, order.config, run.data.params
        page = f"{uri.rstrip('/')}/#/experiments/{run.info.experiment_id}/runs/{self.id}"
        self.address = page if uri.startswith("http") else f"run {self.id} in {uri}"

    def _find(self, known_id: str | None) -> Run | None:
        try:
            run = self._client.get_run(known_id) if known_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def begin(self) -> None:
        """Marks the run as running, and logs the config.

        MLflow's parameters cannot be changed, so a key that a resume has changed is logged as a tag.
        """
        config = {_allowed(key): str(value)[:500] for key, value in self._config.items()}
        first = self._first_config
        self._client.update_run(self.id, status="RUNNING")
        self._client.log_batch(
            self.id,
            params=[Param(key, value) for key, value in config.items() if key not in first],
            tags=[RunTag(f"changed.{key}", value) for key, value in config.items() if first.get(key, value) != value],
        )

    def log_rows(self, rows: list[Row]) -> None:
        metrics = [
            Metric(_allowed(key), value, round(1000 * row.get("time", 0)), row["step"])
            for row in rows
            for key, value in row.items()
            if key not in ("step", "time")
        ]
        self._client.log_batch(self.id, metrics=metrics)

    def log_sheet(self, sheet: Path, epoch: int) -> None:
        self._client.log_artifact(self.id, str(sheet), "samples")

    def log_models(self, files: list[Path]) -> None:
        for file in files:
            self._client.log_artifact(self.id, str(file), f"models/{file.parent.name}")

    def end(self, state: str) -> None:
        self._client.set_terminated(self.id, _STATES[state])


def _allowed(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)[:240]
