"""What rank 0 records and says as a launch starts: the run folder's first files, and the `started` message."""

import os
import socket
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config.plugins import plugin_files
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.log.console import log, log_to_files
from cyclegan_runner._internal.ground.log.secrets import redact, redact_all
from cyclegan_runner._internal.ground.system.atomic import write_json, write_text
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.results.report.upkeep import show_ending
from cyclegan_runner._internal.running.launch import announce
from cyclegan_runner._internal.running.launch.disk import CheckpointUse
from cyclegan_runner._internal.running.launch.plan import Plan
from cyclegan_runner._internal.running.launch.snapshot import describe_environment, snapshot
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.running.watchdog.messages import Opening, Supervision
from cyclegan_runner._internal.running.watchdog.supervision import is_in_sweep
from cyclegan_runner._internal.services.dataset.listing import data_folders
from cyclegan_runner._internal.services.notify.channels import log_channels
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer


class Start:
    """Makes a launch's first status, its records in the run folder, and its summary. Only rank 0 has one."""

    def __init__(
        self, plan: Plan, trainer: "BaseTrainer[Any]", ranks: list[dict[str, Any]], supervision: Supervision | None
    ) -> None:
        self._plan, self._devices = plan, trainer.cluster.description
        self._began = supervision.began if supervision else time.time()
        self._summary, self._shortage = announce.summary(plan, trainer), CheckpointUse.of(trainer).shortage(plan.run)
        self._loader = trainer.data_loader
        self._is_private = plan.config.notify.private is True
        earlier = Status.read(plan.run) if plan.continues else None
        self.status = Status(
            started=earlier.started if earlier else time.time(),
            step=trainer.progress.step,
            epoch=trainer.progress.epoch,
            num_epochs=plan.config.trainer.num_epochs,
            ranks=ranks,
            launch=uuid.uuid4().hex,
            restarts=supervision.restarts if supervision else 0,
        )

    def opening(self, resume_hints: dict[str, str]) -> Opening:
        """Returns what the watchdog and the supervisor need to know of the run, with its `started` message."""
        config, folder = self._plan.config, os.path.abspath(self._plan.run.path)
        lines = [f"{config.exp.name} started", f"Host {socket.gethostname()}, folder {folder}"]
        lines += self._summary[:2] if self._is_private else self._summary  # Later lines may quote paths.
        if self._shortage:
            lines.append(f"Warning: {self._shortage}")
        return Opening(
            name=self._plan.run.full_name if is_in_sweep() else config.exp.name,
            is_private=self._is_private,
            folder=folder,
            status=replace(self.status),
            resume=resume_hints,
            began=self._began,
            stall_seconds=60 * config.trainer.stall_minutes,
            message=redact("\n".join(lines)),
        )

    def write_records(self) -> None:
        """Writes the status, config, survey, environment and copy of the code, and starts the log files."""
        run, config = self._plan.run, self._plan.config
        self.status.write(run)
        try:
            self._write_config(run)
            if self._plan.survey:
                write_json(run.survey, redact_all(self._plan.survey.document(self._loader.held_out_cases())))
            hosts = list(dict.fromkeys(rank["host"] for rank in self.status.ranks))
            write_json(run.environment, describe_environment(hosts, self._devices))
            run.rank_log(0).parent.mkdir(exist_ok=True)
            log_to_files(run.log, run.rank_log(0))
            user_files = plugin_files(config.model_dump(mode="json")) | set(map(Path, self._plan.request.files))
            snapshot(Path(str(config.exp.source_dir)), user_files, set(data_folders(config.dataset)))
        except Exception as error:  # The watchdog does not know the folder yet, so the failure is recorded here.
            replace(self.status, state="failed", error=describe_error(error).cause).write(run)
            show_ending(run)
            raise

    def write_essentials(self, run: RunFolder, audience: Audience) -> None:
        """Writes the least that makes a folder a run, into one that replaces a deleted folder."""
        self.status.write(run)
        audience.restrict(run.path)
        self._write_config(run)

    def log_summary(self) -> None:
        for line in self._summary:
            log.info("%s", line)
        log_channels()
        if self._is_private:
            log.info("%s", HOW_TO_SEND)
        if self._shortage:
            log.warning("%s", self._shortage)

    def _write_config(self, run: RunFolder) -> None:
        write_text(run.config, to_yaml(redact_all(self._plan.config.model_dump(mode="json"))))
