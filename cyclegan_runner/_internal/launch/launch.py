"""The owner of a launch: its plan, its hold on the run folder, and its link to the watchdog."""

import dataclasses
import functools
import os
import socket
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dotmap import DotMap
from filelock import BaseFileLock

from cyclegan_runner._internal.atomic import write_json, write_text
from cyclegan_runner._internal.cluster.connect import connect_for
from cyclegan_runner._internal.cluster.launcher import find_place
from cyclegan_runner._internal.config.editable import LAUNCH, request_of, write_back
from cyclegan_runner._internal.config.plugins import plugin_files
from cyclegan_runner._internal.config.request import Request
from cyclegan_runner._internal.config.syntax import to_yaml
from cyclegan_runner._internal.config.unused_keys import PluginReads
from cyclegan_runner._internal.console import is_interactive, log, log_to_files, log_to_terminal
from cyclegan_runner._internal.launch import announce
from cyclegan_runner._internal.launch.claim import claim_folder, refuse_if_used
from cyclegan_runner._internal.launch.plan import Plan, folder_for, plan
from cyclegan_runner._internal.launch.resume_hints import python_hints, shell_hints
from cyclegan_runner._internal.launch.snapshot import describe_environment, snapshot
from cyclegan_runner._internal.notify.channels import describe_channels
from cyclegan_runner._internal.runs.folder import timestamped
from cyclegan_runner._internal.runs.lock import RunInUseError, refuse_if_live
from cyclegan_runner._internal.runs.status import Status
from cyclegan_runner._internal.watchdog.link import Link
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.cluster.cluster import Cluster
    from cyclegan_runner.base.base_trainer import BaseTrainer


class Launch:
    """One attempt to train a run. As a context manager, it sends one closing message however its block ends.

    A program that only calls the builders has no such block. They make its launch, which is then watched from the
    start of `trainer.train()` to its end.
    """

    def __init__(self, config: DotMap, link: Link | None = None, callbacks: Sequence[Callback] = ()) -> None:
        """`callbacks` are the user's, besides those that the config names."""
        self.request = request_of(config)
        self.callbacks = callbacks
        self.has_trainer = False
        self._dotmap = config
        self._link = link
        self._lock: BaseFileLock | None = None
        self._is_first = self.request.config.exp.source_dir is None  # No launch has filled in this config yet.
        write_back(config, self.request)
        config[LAUNCH] = self
        log_to_terminal(progress=find_place().is_master)

    @classmethod
    def of(cls, config: DotMap, for_trainer: bool = False) -> "Launch":
        """The config's launch. It gets a new one if it is a copy, has been edited, or is to train a second time."""
        held = config.get(LAUNCH)
        if isinstance(held, Launch) and held.is_planned_from(config) and not (for_trainer and held.has_trainer):
            return held
        return cls(config)

    def is_planned_from(self, config: DotMap) -> bool:
        return config is self._dotmap and request_of(config) is self.request

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled config keeps what was asked for, and leaves the sockets and locks behind."""
        return dataclasses.replace, (self.request,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    @property
    def link(self) -> Link:
        """Starts the watchdog, when first asked for."""
        if self._link is None:
            self._link = Link(self.request.config.exp.name, from_python=is_interactive())
        return self._link

    @functools.cached_property
    def plan(self) -> Plan:
        """Made once, on the master. Every rank gets it, and writes its values back to the DotMap."""
        horovod = self.request.config.trainer.use_horovod
        planned = self._plan_on_master() if not horovod or find_place().is_master else None
        if horovod:
            if self._link:
                self._link.join_hosts(self.cluster)
            planned = self.cluster.broadcast(planned)
        assert planned is not None
        devices = self.cluster.replicas if horovod else planned.config.trainer.n_gpus
        self.request = planned.request.filled_in("trainer", n_gpus=devices)
        write_back(self._dotmap, self.request)
        return dataclasses.replace(planned, request=self.request)

    @functools.cached_property
    def plugin_reads(self) -> PluginReads:
        return PluginReads(self.plan.config)

    @property
    def config(self) -> Config:
        """The final config, for the loader, the model and the trainer."""
        return self.plugin_reads.config

    @property
    def cluster(self) -> "Cluster":
        return connect_for(self.request.config, self.request.cpu)

    def open(self, trainer: "BaseTrainer[Any]") -> None:
        """Takes the run folder and sends `started`. Nothing is written before this. All ranks call it together."""
        if self.link.has_ended:
            raise UsageError("this trainer has been run. For another run, call build_model_and_trainer() again.")
        if self.link.stop_request:  # Ctrl-C during set-up, which was left to finish.
            raise KeyboardInterrupt
        cluster, run = trainer.cluster, self.plan.run
        self.link.join_hosts(cluster)
        ranks = cluster.gather({"rank": cluster.rank, "host": socket.gethostname(), "pid": os.getpid()})
        opening = cluster.broadcast(self._open_on_master(trainer, ranks) if cluster.is_master else None)
        assert opening is not None
        if not cluster.is_master:
            log_to_files(*[run.rank_log(cluster.rank)] * run.rank_log(0).exists())  # Its host may not see the folder.
            log.info("Rank %(rank)d: host %(host)s, pid %(pid)d", ranks[cluster.rank])
        self.link.opened(trainer, run, *opening)

    def finish(self, trainer: "BaseTrainer[Any]") -> None:
        """Reports that the run has finished or stopped, with its state saved. All ranks call it together."""
        trainer.cluster.maximum([0])  # No rank leaves before the master has saved: a launcher would end the rest.
        run, step, link = self.plan.run, trainer.progress.step, self.link
        if trainer.cluster.is_master and trainer.finished:
            is_demo = self.request.file_is_default and run.name == "demo"
            announce.finished(run, step, time.monotonic() - link.began, is_demo and not link.from_python)
        elif trainer.cluster.is_master:
            announce.stopped(run, step, trainer.stop_reason, link.resume_hint())
        if trainer.finished:
            link.end("finished")
        else:
            link.end("stopped", trainer.stop_reason)
        self.close(None)

    def close(self, error: BaseException | None) -> None:
        """Reports `error`, unless the end is already reported, and lets go of the folder."""
        try:
            if error is None:
                self.link.end("idle", "already finished")  # Any other good end has gone through `finish`.
            elif isinstance(error, RunInUseError):
                self.link.end("idle")
            else:
                self.link.fail(error)
        finally:
            log_to_files()
            if self._lock:
                self._lock.release()

    def _plan_on_master(self) -> Plan:
        """Plans, and refuses a folder that is taken.

        If the config has been used before, the refusal waits until `open`: the program may only want another loader.
        """
        run = folder_for(self.request)
        if self._is_first:
            refuse_if_live(run)
        try:
            planned = plan(self.request)
            announce.where_and_warnings(planned)
            if self._is_first:
                refuse_if_used(planned)
        except UsageError:
            refuse_if_live(run)  # A launch that has taken the folder just now is the real cause.
            raise
        request = planned.request.filled_in("exp", source_dir=str(timestamped(run.path / "source")))
        return dataclasses.replace(planned, request=request)

    def _open_on_master(
        self, trainer: "BaseTrainer[Any]", ranks: list[dict[str, Any]]
    ) -> tuple[Status, dict[str, str], str]:
        """Returns what the watchdog needs: the first status, the resume hints and the summary."""
        config, run, progress = self.plan.config, self.plan.run, trainer.progress
        if not self._is_first:
            refuse_if_live(run)
        self._lock = claim_folder(self.plan, progress)
        write_text(run.config, to_yaml(config.model_dump(mode="json")))
        status = Status(
            step=progress.step,
            epoch=progress.epoch,
            num_epochs=config.trainer.num_epochs,
            ranks=ranks,
            launch=uuid.uuid4().hex,
        )
        status.write(run)
        hosts = list(dict.fromkeys(rank["host"] for rank in ranks))
        write_json(run.environment, describe_environment(hosts, trainer.cluster.description))
        run.rank_log(0).parent.mkdir(exist_ok=True)
        log_to_files(run.log, run.rank_log(0))
        _snapshot_code(self.request)

        summary = announce.summary(self.plan, trainer)
        for line in (*summary, describe_channels()):
            log.info("%s", line)
        hints = python_hints(self.plan, bool(self.callbacks)) if self.link.from_python else shell_hints(self.plan)
        return status, hints, "\n".join(summary)


def _snapshot_code(request: Request) -> None:
    settings = request.config.model_dump(mode="json")
    folders = [value for key, value in settings["dataset"].items() if key == "path" or key.endswith(("_a", "_b"))]
    user_files = plugin_files(settings) | set(map(Path, request.files))
    snapshot(Path(settings["exp"]["source_dir"]), user_files, set(map(Path, filter(None, folders))))
