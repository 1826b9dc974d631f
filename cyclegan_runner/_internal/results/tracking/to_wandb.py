"""Sends a run to Weights & Biases."""

import os
import uuid
from pathlib import Path

import wandb

from cyclegan_runner._internal.results.tracking.service import Order, Service, wandb_place
from cyclegan_runner._internal.services.runs.metrics import Row


class Wandb(Service):
    """The client for one run in Weights & Biases."""

    queues = True

    def __init__(self, order: Order, known_id: str | None, scratch: Path) -> None:
        # W&B stages models in these folders. Inside the run folder, `wandb sync` finds them from any machine.
        os.environ.update(WANDB_DATA_DIR=str(scratch / "wandb-staging"), WANDB_CACHE_DIR=str(scratch / "wandb-cache"))
        self.id, self._config, options = known_id or uuid.uuid4().hex[:12], order.config, order.options
        self._run = wandb.init(
            id=self.id,
            resume="allow",
            name=order.name,
            dir=scratch,
            **wandb_place(options),
            group=options.get("group") or order.sweep,
            tags=options.get("tags") or None,
            # W&B's own records are off: they would describe this helper process, and could name files.
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
                silent=True,
            ),
        )
        self.address = f"offline, in {scratch / 'wandb'}" if self._run.offline else str(self._run.url)

    def begin(self) -> None:
        self._run.config.update(self._config, allow_val_change=True)
        # W&B's own counter cannot go back, as a resume from an earlier checkpoint does.
        self._run.define_metric("*", step_metric="step")
        self._run.define_metric("samples", step_metric="epoch")

    def log_rows(self, rows: list[Row]) -> None:
        for row in rows:
            self._run.log({key: value for key, value in row.items() if key != "time"})

    def log_sheet(self, sheet: Path, epoch: int) -> None:
        self._run.log({"samples": wandb.Image(str(sheet), caption=f"epoch {epoch}"), "epoch": epoch})

    def log_models(self, files: list[Path]) -> None:
        artifact = wandb.Artifact(f"{self.id}-models", type="model")
        for file in files:
            artifact.add_file(str(file), skip_cache=True)
        self._run.log_artifact(artifact, aliases=[files[0].parent.name])

    def end(self, state: str) -> None:
        self._run.summary["state"] = state
        self._run.finish(exit_code=int(state == "failed"))
