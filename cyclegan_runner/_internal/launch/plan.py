"""Where a launch starts from, and with which config. Reads the run folder, and writes nothing."""

import dataclasses
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from dotmap import DotMap

from cyclegan_runner._internal.cluster.connect import connect
from cyclegan_runner._internal.cluster.launcher import find_place
from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.defaults import keys_without_effect
from cyclegan_runner._internal.config.files import layer
from cyclegan_runner._internal.console import log, shown
from cyclegan_runner._internal.launch.resume_config import History, first_history, resumed_config
from cyclegan_runner._internal.project import DEMO_CONFIG
from cyclegan_runner._internal.runs.checkpoint import Checkpoint, checkpoints_of, newest_whole
from cyclegan_runner._internal.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.runs.lock import refuse_if_live
from cyclegan_runner._internal.runs.status import Status
from cyclegan_runner._internal.watchdog.link import Link
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.config import _Request, typed
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Start:
    request: _Request
    history: History
    checkpoint: Checkpoint | None = None
    continues: bool = False  # In the checkpoint's own folder; otherwise this is a fresh start or a fork.
    finished: bool = False  # There is nothing left to do.
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)  # To the checkpoint's config.


def folder_of(config: Config) -> RunFolder:
    return RunFolder(Path(config.exp.experiment_dir, config.exp.name))


def settle(config: DotMap) -> Start:
    """Decides the start on the master, and brings every rank's `config` in line with it. Once per config."""
    if "_start" not in config:
        if "_request" not in config:
            raise UsageError("the config must come from process_config().")
        given = typed(config)
        is_master = not given.trainer.use_horovod or find_place().is_master
        plan = _plan(given, config["_request"]) if is_master else None
        devices = given.trainer.n_gpus
        if given.trainer.use_horovod:
            cluster = connect(True, 1, config["_request"].cpu)
            if Link.current:
                Link.current.join_hosts(cluster)
            plan, devices = cluster.broadcast(plan), cluster.replicas
        assert plan is not None
        settled, config["_start"] = plan
        for name, section in settled.model_dump(mode="json").items():
            config[name] = DotMap(section, _dynamic=False)
        config.trainer.n_gpus = devices
    start: Start = config["_start"]
    return start


def find_checkpoint(run: RunFolder, wanted: str) -> Checkpoint | None:
    """Resolves `--chkpt` to a whole checkpoint, or to None for a fresh start."""
    if wanted.isdecimal() and int(wanted) == 0:
        return None
    if wanted == "auto":
        return newest_whole(run)
    if wanted == "latest":
        if checkpoint := newest_whole(run):
            return checkpoint
        raise UsageError(f"{run.path} has no whole checkpoint. Check exp.name, or use --chkpt auto to start afresh.")
    if wanted.isdecimal():
        checkpoint = Checkpoint.after_epoch(run, int(wanted))
        if not checkpoint.path.is_dir():
            raise UsageError(f"{run.path} has no checkpoint for epoch {wanted}. {_what_there_is(run)}")
    else:
        checkpoint = Checkpoint(Path(os.path.expanduser(wanted)))
        if RunFolder(checkpoint.path).is_run() or not checkpoint.path.is_dir():
            raise UsageError(
                f"--chkpt {wanted} is not a checkpoint. Give an epoch's number, latest, auto, "
                "or a folder such as experiments/NAME/checkpoints/epoch-0003."
            )
    try:
        checkpoint.verify()
    except UsageError as error:
        raise UsageError(f"{str(error).rstrip('.')}. --chkpt latest takes the newest whole one.") from None
    return checkpoint


def refuse_if_used(config: Config, start: Start) -> None:
    run = folder_of(config)
    if run.path.exists() and not run.path.is_dir():
        raise UsageError(f"{run.path} is a file. Choose another exp.name or exp.experiment_dir.")
    if start.continues or not run.contents():
        return
    if not run.is_run():  # Neither `archive` nor `auto` may move what is not ours.
        if any(path.name != "source" and not path.name.startswith(".") for path in run.contents()):
            raise UsageError(f"{run.path} holds files, and is not a run folder. Choose another exp.name.")
        return
    holds_source = start.checkpoint and start.checkpoint.path.resolve().is_relative_to(run.path.resolve())
    if holds_source or (config.exp.if_exists == "refuse" and start.request.checkpoint != "auto"):
        raise UsageError(
            f"{run.path} already holds a run. Continue it with --chkpt latest, choose another exp.name, "
            "or set it aside with exp.if_exists=archive."
        )


def _plan(config: Config, request: _Request) -> tuple[Config, Start]:
    assigned = tree.changed(request.resolved, config.model_dump(mode="json"))  # By a program, to the DotMap.
    request = dataclasses.replace(request, overrides=layer(request.overrides, assigned))
    config = _follow_checkpoint_path(config, request)
    run = folder_of(config)
    refuse_if_live(run)
    checkpoint = find_checkpoint(run, request.checkpoint)
    status = Status.read(run)
    was_finished = status is not None and status.state == "finished"
    if checkpoint is None:
        start = Start(request, first_history(request), finished=was_finished and request.checkpoint == "auto")
    else:
        config, history, changes = resumed_config(checkpoint, config, request)
        continues = checkpoint.path.resolve().parent == run.checkpoints.resolve()
        done = progress_at(checkpoint).epochs_done
        finished = continues and was_finished and done >= config.trainer.num_epochs
        if done > config.trainer.num_epochs and not finished:
            raise UsageError(f"{checkpoint.path} is past trainer.num_epochs={config.trainer.num_epochs}. Raise it.")
        start = Start(request, history, checkpoint, continues, finished, changes)

    log.info("%s: host %s, folder %s, pid %d", run.name, socket.gethostname(), shown(run.path), os.getpid())
    if start.finished:
        log.info("This run has finished. To train on, raise trainer.num_epochs.")
    refuse_if_used(config, start)
    _warn_of_settings(config, start)
    exp = config.exp.model_copy(update={"source_dir": str(timestamped(run.path / "source"))})
    return config.model_copy(update={"exp": exp}), start


def progress_at(checkpoint: Checkpoint) -> Progress:
    return Progress(**{key.name: checkpoint.manifest[key.name] for key in dataclasses.fields(Progress)})


def _follow_checkpoint_path(config: Config, request: _Request) -> Config:
    """A checkpoint's path with no config and no name means its own run, not a fork called `demo`."""
    owner = RunFolder(Path(os.path.expanduser(request.checkpoint)).absolute().parent.parent)
    named = not request.file_is_default or tree.get(request.overrides, "exp.name")
    if named or not (Path(request.checkpoint).expanduser().is_dir() and owner.is_run()):
        return config
    exp = config.exp.model_copy(update={"name": owner.name, "experiment_dir": shown(owner.path.parent)})
    return config.model_copy(update={"exp": exp})


def _what_there_is(run: RunFolder) -> str:
    checkpoints = checkpoints_of(run)
    epochs = [checkpoint.ended_epoch for checkpoint in checkpoints if checkpoint.ended_epoch]
    if epochs:
        return f"It has epochs {some_of(epochs, limit=30)}; use --chkpt {epochs[-1]} or --chkpt latest."
    return "It has one from mid-epoch; use --chkpt latest." if checkpoints else "It has none; check exp.name."


def _warn_of_settings(config: Config, start: Start) -> None:
    for warning in keys_without_effect(config):
        log.warning("%s", warning)
    on_demo_data = config.dataset.path is not None and Path(config.dataset.path).parts[-2:] == ("datasets", "demo")
    if str(DEMO_CONFIG) in start.request.files and start.checkpoint is None and not on_demo_data:
        log.warning(
            "these are the demo's toy settings (small crops and networks, a few epochs), on other data. "
            "For the paper's, pass --config with a file that sets exp.name and dataset.path."
        )
    if config.model.structure == "cyclegan" and len(set(map(config.dataset.channels_of, "ab"))) > 1:
        log.info("The domains have different numbers of channels, so the identity loss is off.")
