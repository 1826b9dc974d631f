"""The owner of a launch: its plan, its hold on the run folder, and its link to the watchdog."""

import contextlib
import dataclasses
import functools
import os
import socket
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.log.console import is_interactive, log, log_to_files, log_to_terminal, shown
from cyclegan_runner._internal.ground.log.secrets import note_secrets
from cyclegan_runner._internal.ground.methods.recipe import Keys
from cyclegan_runner._internal.running.launch import announce
from cyclegan_runner._internal.running.launch.claim import claim_folder, refuse_if_used
from cyclegan_runner._internal.running.launch.plan import Plan, folder_for, plan
from cyclegan_runner._internal.running.launch.process import only_training_thread
from cyclegan_runner._internal.running.launch.resume_hints import python_hints, shell_hints
from cyclegan_runner._internal.running.launch.start import Start
from cyclegan_runner._internal.running.watchdog.link import Link
from cyclegan_runner._internal.running.watchdog.messages import Claimed, Opening, Planning, Supervision
from cyclegan_runner._internal.running.watchdog.supervision import (
    ask_supervisor,
    refuse_distant_supervisor,
    supervisor_address,
)
from cyclegan_runner._internal.services.cluster.connect import connect_for
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.notify.privacy import is_private, wants_privacy
from cyclegan_runner._internal.services.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.services.runs.held_folder import HeldFolder
from cyclegan_runner._internal.services.runs.lock import RunInUseError, refuse_if_live
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
    from cyclegan_runner.base.base_trainer import BaseTrainer


class Launch:
    """One attempt to train a run. As a context manager, it sends one closing message however its block ends.

    A program that only calls the builders has no `with` block. The builders make its launch, and the watchdog then
    covers only `trainer.train()`.
    """

    def __init__(self, request: Request, link: Link | None = None, callbacks: Sequence[Callback] = ()) -> None:
        """`callbacks` are the user's, besides those that the config names."""
        self.request, self.callbacks = request, callbacks
        self.has_trainer = False
        self._link, self._dataset = link, Dataset(request.config.dataset)
        self._while_open = contextlib.ExitStack()
        self._is_first = request.config.exp.source_dir is None  # No launch has filled in this config yet.
        self._supervision: Supervision | None = None
        self._fitted: Keys | None = None
        note_secrets(request.settings)
        log_to_terminal(progress=find_place().is_master)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    @property
    def link(self) -> Link:
        """The connection to the watchdog. Its first use starts the watchdog."""
        if self._link is None:
            self._link = Link(self.request.config.exp.name, from_python=is_interactive())
        return self._link

    @functools.cached_property
    def plan(self) -> Plan:
        """Where the launch starts from, and its config. It is made once, on the master, and sent to every rank."""
        horovod = self.request.config.trainer.use_horovod
        planned = self._plan_on_master() if not horovod or find_place().is_master else None
        if horovod:
            if self._link:
                self._link.join_hosts(self.cluster)
            planned = self.cluster.broadcast(planned)
        assert planned is not None
        devices = self.cluster.replicas if horovod else planned.config.trainer.n_gpus
        self.request = planned.request.filled_in({"trainer.n_gpus": devices})
        return dataclasses.replace(planned, request=self.request)

    @functools.cached_property
    def run(self) -> HeldFolder:
        """The folder to write to. Unlike `plan.run`, it follows a rename, and so never writes into another run."""
        return HeldFolder(self.plan.run.path)

    @property
    def seconds_spent(self) -> float:
        """The time since this launch began or, under a supervisor, since the first launch did."""
        return time.time() - self._supervision.began if self._supervision else time.monotonic() - self.link.began

    @property
    def config(self) -> Config:
        """The final config, for the loader, the model and the trainer."""
        return self.plan.config

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The final config's data set. On the master, planning has listed it already."""
        return self._dataset.with_settings(self.config.dataset)

    @property
    def cluster(self) -> "Cluster":
        return connect_for(self.request.config, self.request.cpu)

    def set_schedule(self, values: Keys) -> None:
        """Puts the values that fit `trainer.minutes` into the plan. Call it before `open`, which stores the config."""
        before = self.config.model_dump(mode="json")
        changes = {key: (tree.get(before, key), value) for key, value in values.items() if self.plan.checkpoint}
        self.request, self._fitted = self.plan.request.filled_in(values), values
        self.plan = dataclasses.replace(self.plan, request=self.request, changes=self.plan.changes | changes)

    def keep_private(self) -> None:
        """Makes the run private, for data that the config does not name. Call it before `open`."""
        self.request = self.plan.request.filled_in({"notify.private": True})
        self.plan = dataclasses.replace(self.plan, request=self.request)

    def open(self, trainer: "BaseTrainer[Any]") -> None:
        """Takes the run folder and sends `started`. Nothing is written before this. All ranks call it together."""
        if self.link.has_ended:
            raise UsageError("this trainer has been run. For another run, call build_model_and_trainer() again.")
        if self.link.stop_request:  # Ctrl-C came during the set-up, and was held back until now.
            raise KeyboardInterrupt
        self._while_open.enter_context(only_training_thread())
        self._while_open.callback(log_to_files)
        cluster, run = trainer.cluster, self.plan.run
        self.link.join_hosts(cluster)
        ranks = cluster.gather({"rank": cluster.rank, "host": socket.gethostname(), "pid": os.getpid()})
        opening = cluster.broadcast(self._open_on_master(trainer, ranks) if cluster.is_master else None)
        assert opening is not None
        if not cluster.is_master:
            if run.rank_log(0).exists():  # This host may not see the run folder.
                log_to_files(run.rank_log(cluster.rank))
            log.info("Rank %(rank)d: host %(host)s, pid %(pid)d", ranks[cluster.rank])
        self.link.opened(trainer, opening)
        if cluster.is_master and not self._supervision:
            self.link.message(opening.message)

    def finish(self, trainer: "BaseTrainer[Any]") -> None:
        """Reports that the run has finished or stopped, with its state saved. All ranks call it together."""
        trainer.cluster.maximum([0])  # A barrier: if a rank exited before the save, a launcher would end them all.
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
        """Whether a launch that has failed in its set-up, perhaps before it had a plan, is private."""
        config = self.request.config
        return wants_privacy(config, self._dataset.listing) or (
            config.notify.private == "auto" and is_private(folder_for(self.request))
        )

    def _plan_on_master(self) -> Plan:
        """Plans, and refuses a folder that is taken.

        If a program has trained with this config before, the refusal waits until `open`: it may only want a loader.
        """
        refuse_distant_supervisor()
        self._supervision = ask_supervisor(supervisor_address(), Planning())
        if self._supervision and self._supervision.restart:
            self.request = self.request.restarted(**self._supervision.restart)
            note_secrets(self.request.settings)
        run = folder_for(self.request)
        if self._is_first:
            refuse_if_live(run)
        try:
            planned = plan(self.request, self._dataset)
            planned.refuse_if_absurd()
            announce.where_and_warnings(planned)
            if self._is_first:
                refuse_if_used(planned)
        except UsageError:
            refuse_if_live(run)  # A launch that has taken the folder just now is the real cause.
            raise
        request = planned.request.filled_in({"exp.source_dir": str(timestamped(run.path / "source"))})
        return dataclasses.replace(planned, request=request)

    def _open_on_master(self, trainer: "BaseTrainer[Any]", ranks: list[dict[str, Any]]) -> Opening:
        run = self.plan.run
        if not self._is_first:
            refuse_if_live(run)
        audience = self.dataset.audience(run.path)
        self._while_open.callback(claim_folder(self.plan, trainer.progress, audience).release)
        self._while_open.callback(self.run.let_go)
        start = Start(self.plan, trainer, ranks, self._supervision)
        opening = start.opening(self._hints())
        # The supervisor must know the folder before it looks like a run, or a restart would refuse or archive it.
        restart = {
            "folder": opening.folder,
            "from_file": self.request.from_file,
            "fork": self.plan.fork,
            "fitted": self._fitted,
        }
        self._supervision = ask_supervisor(supervisor_address(), Claimed(opening, restart))
        start.write_records()
        self.run.hold(start.status.launch, lambda moved: self._follow(moved, start))
        start.log_summary()
        return opening

    def _hints(self, moved: RunFolder | None = None) -> dict[str, str]:
        if self.link.from_python:
            return python_hints(self.plan, moved, bool(self.callbacks))
        return shell_hints(self.plan, moved, self._supervision.words if self._supervision else [], self.link.launchers)

    def _follow(self, moved: RunFolder, start: Start) -> None:
        if not moved.is_run():  # The folder was deleted, and this is a new, empty one.
            start.write_essentials(moved, self.dataset.audience(moved.path))
        log.warning("%s is no longer this run's folder. It now writes to %s", self.run.first_path, shown(moved.path))
        self.link.moved(os.path.abspath(moved.path), self._hints(moved))
