"""The owner of a launch: its plan, its hold on the run folder, and its link to the watchdog."""

import contextlib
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

from cyclegan_runner._internal.ground.config.editable import LAUNCH, request_of, write_back
from cyclegan_runner._internal.ground.config.plugins import plugin_files
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.config.unused_keys import PluginReads
from cyclegan_runner._internal.ground.log.console import is_interactive, log, log_to_files, log_to_terminal, shown
from cyclegan_runner._internal.ground.log.secrets import note_secrets, redact, redact_all
from cyclegan_runner._internal.ground.system.atomic import write_json, write_text
from cyclegan_runner._internal.results.report.upkeep import show_ending
from cyclegan_runner._internal.running.launch import announce
from cyclegan_runner._internal.running.launch.claim import claim_folder, refuse_if_used
from cyclegan_runner._internal.running.launch.disk import CheckpointUse
from cyclegan_runner._internal.running.launch.plan import Plan, folder_for, plan
from cyclegan_runner._internal.running.launch.resume_hints import python_hints, shell_hints
from cyclegan_runner._internal.running.launch.snapshot import describe_environment, snapshot
from cyclegan_runner._internal.running.launch.turn import only_training_thread
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.running.watchdog.link import Link
from cyclegan_runner._internal.running.watchdog.rank_states import Event
from cyclegan_runner._internal.running.watchdog.supervision import (
    ask_supervisor,
    is_in_sweep,
    refuse_distant_supervisor,
    supervisor_address,
)
from cyclegan_runner._internal.services.cluster.connect import connect_for
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner._internal.services.folders.data_files import data_audience, data_folders
from cyclegan_runner._internal.services.notify.channels import log_channels
from cyclegan_runner._internal.services.notify.privacy import is_private, wants_privacy
from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.held_folder import HeldFolder
from cyclegan_runner._internal.services.runs.lock import RunInUseError, refuse_if_live
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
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
        self._while_open = contextlib.ExitStack()
        self._is_first = self.request.config.exp.source_dir is None  # No launch has filled in this config yet.
        self._supervisor: Event = {}  # What it knows of the run, if there is one.
        note_secrets(self.request.settings)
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
    def run(self) -> HeldFolder:
        """The folder to write to. Unlike the plan's, it never leads into another run's."""
        return HeldFolder(self.plan.run.path)

    @property
    def seconds_spent(self) -> float:
        """Since this launch began, or the first that its supervisor started."""
        return time.time() - self._supervisor["began"] if self._supervisor else time.monotonic() - self.link.began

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
        self._while_open.enter_context(only_training_thread())
        self._while_open.callback(log_to_files)
        cluster, run = trainer.cluster, self.plan.run
        self.link.join_hosts(cluster)
        ranks = cluster.gather({"rank": cluster.rank, "host": socket.gethostname(), "pid": os.getpid()})
        opening = cluster.broadcast(self._open_on_master(trainer, ranks) if cluster.is_master else None)
        assert opening is not None
        if not cluster.is_master:
            log_to_files(*[run.rank_log(cluster.rank)] * run.rank_log(0).exists())  # Its host may not see the folder.
            log.info("Rank %(rank)d: host %(host)s, pid %(pid)d", ranks[cluster.rank])
        self.link.opened(trainer, opening)
        if cluster.is_master and not self._supervisor:
            self.link.message(opening["message"])

    def finish(self, trainer: "BaseTrainer[Any]") -> None:
        """Reports that the run has finished or stopped, with its state saved. All ranks call it together."""
        trainer.cluster.maximum([0])  # No rank leaves before the master has saved: a launcher would end the rest.
        run, step, link = RunFolder(self.run.path), trainer.progress.step, self.link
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
                if not self.link.was_opened and self._is_private():
                    self.link.keep_private()
                self.link.fail(error)
        finally:
            self._while_open.close()

    def _is_private(self) -> bool:
        """For a launch that has failed in its set-up, perhaps before it had a plan."""
        config = self.request.config
        return wants_privacy(config) or (config.notify.private == "auto" and is_private(folder_for(self.request)))

    def _plan_on_master(self) -> Plan:
        """Plans, and refuses a folder that is taken.

        If the config has been used before, the refusal waits until `open`: the program may only want another loader.
        """
        refuse_distant_supervisor()
        self._supervisor = ask_supervisor(supervisor_address(), "plan") or {}
        if earlier := self._supervisor.get("run"):
            self.request = self.request.restarted(**earlier)
            note_secrets(self.request.settings)
        run = folder_for(self.request)
        if self._is_first:
            refuse_if_live(run)
        try:
            planned = plan(self.request)
            planned.refuse_if_absurd()
            announce.where_and_warnings(planned)
            if self._is_first:
                refuse_if_used(planned)
        except UsageError:
            refuse_if_live(run)  # A launch that has taken the folder just now is the real cause.
            raise
        request = planned.request.filled_in("exp", source_dir=str(timestamped(run.path / "source")))
        return dataclasses.replace(planned, request=request)

    def _open_on_master(self, trainer: "BaseTrainer[Any]", ranks: list[dict[str, Any]]) -> Event:
        """Returns the opening: what the watchdog and the supervisor need to know of the run."""
        config, run, progress = self.plan.config, self.plan.run, trainer.progress
        if not self._is_first:
            refuse_if_live(run)
        self._while_open.callback(claim_folder(self.plan, progress).release)
        self._while_open.callback(self.run.let_go)
        earlier = Status.read(run) if self.plan.continues else None
        status = Status(
            started=earlier.started if earlier else time.time(),
            step=progress.step,
            epoch=progress.epoch,
            num_epochs=config.trainer.num_epochs,
            ranks=ranks,
            launch=uuid.uuid4().hex,
            restarts=self._supervisor.get("restarts", 0),
        )
        summary, folder = announce.summary(self.plan, trainer), os.path.abspath(run.path)
        shortage = CheckpointUse.of(trainer).shortage(run)
        lines = [f"{config.exp.name} started", f"Host {socket.gethostname()}, folder {folder}"]
        private = config.notify.private is True
        lines += summary[:2] if private else summary  # The rest quotes changed keys, such as paths.
        opening = {
            "name": run.full_name if is_in_sweep() else config.exp.name,
            "is_private": private,
            "folder": folder,
            "status": dataclasses.asdict(status),
            "resume": self._hints(),
            "began": self._supervisor.get("began", time.time()),
            "stall_seconds": 60 * config.trainer.stall_minutes,
            "message": redact("\n".join([*lines, *[f"Warning: {shortage}"] * bool(shortage)])),
        }
        # Before the folder looks like a run: a restart that did not know of it would refuse it, or archive it.
        again = {"folder": folder, "from_file": self.request.from_file, "fork": self.plan.fork}
        if ask_supervisor(supervisor_address(), "claimed", opening=opening, run=again) is None:
            self._supervisor = {}
        self._write_records(run, status, trainer.cluster.description)
        self.run.hold(status.launch, lambda moved: self._follow(moved, status))
        for line in summary:
            log.info("%s", line)
        log_channels()
        if private:
            log.info("This run is private: it sends no picture, model or file name (notify.private).")
        if shortage:
            log.warning("%s", shortage)
        return opening

    def _write_records(self, run: RunFolder, status: Status, devices: str) -> None:
        status.write(run)
        try:
            self._write_config(run)
            hosts = list(dict.fromkeys(rank["host"] for rank in status.ranks))
            write_json(run.environment, describe_environment(hosts, devices))
            run.rank_log(0).parent.mkdir(exist_ok=True)
            log_to_files(run.log, run.rank_log(0))
            _snapshot_code(self.request)
        except Exception as error:  # The watchdog does not know of the folder yet.
            dataclasses.replace(status, state="failed", error=describe_error(error, 1)["cause"]).write(run)
            show_ending(run)
            raise

    def _write_config(self, run: RunFolder) -> None:
        write_text(run.config, to_yaml(redact_all(self.plan.config.model_dump(mode="json"))))

    def _hints(self, moved: RunFolder | None = None) -> dict[str, str]:
        if self.link.from_python:
            return python_hints(self.plan, moved, bool(self.callbacks))
        return shell_hints(self.plan, moved, self._supervisor.get("words", []), self.link.launchers)

    def _follow(self, moved: RunFolder, status: Status) -> None:
        if not moved.is_run():  # The old one was deleted.
            status.write(moved)
            data_audience(self.plan.config.dataset, moved.path).restrict(moved.path)
            self._write_config(moved)
        log.warning("%s is no longer this run's folder. It now writes to %s", self.run.first_path, shown(moved.path))
        self.link.moved(os.path.abspath(moved.path), self._hints(moved))


def _snapshot_code(request: Request) -> None:
    settings = request.config.model_dump(mode="json")
    user_files = plugin_files(settings) | set(map(Path, request.files))
    snapshot(Path(settings["exp"]["source_dir"]), user_files, set(data_folders(request.config.dataset)))
