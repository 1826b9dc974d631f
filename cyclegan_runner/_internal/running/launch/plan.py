"""Decides where a launch starts from, and with which config. It reads the run folder, and writes nothing."""

import dataclasses
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.combinations import check_config
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import override
from cyclegan_runner._internal.ground.config.limits import refuse_absurd_counts, refuse_if_images_are_too_large
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.log.console import shown
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.running.launch.pretrained import surveyed_after_pretrained
from cyclegan_runner._internal.running.launch.resume_config import (
    TRAINING_DATA,
    Changes,
    History,
    config_at,
    first_history,
    resumed,
    with_moved_data,
)
from cyclegan_runner._internal.running.launch.same_data import refuse_other_data, sample_of
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.notify.privacy import wants_privacy
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint, checkpoints_of, newest_whole
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner._internal.training.plugins.registry import planned_method
from cyclegan_runner._internal.training.survey.survey import Survey
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Plan:
    """What a launch will do: start afresh, continue its run or fork another, and with which config."""

    request: Request
    """The request, with the final config: on a resume, the checkpoint's with the changes on top."""
    history: History
    earlier_launch: str | None
    """The launch id that status.json held when the plan was made."""
    checkpoint: Checkpoint | None = None
    continues: bool = False
    """Whether the checkpoint is the folder's own. Otherwise this is a fresh start or a fork."""
    finished: bool = False
    """Whether the run has nothing left to do."""
    changes: Changes = field(default_factory=dict)
    split: Any = None
    """The loader's `split_record` in the checkpoint. None if the config now names other training data."""
    survey: Survey | None = None
    """The survey of the data, on a fresh start only. A resume takes its choices from the checkpoint's config."""
    is_timed: bool = False
    """Whether the launch fits its epochs to `trainer.minutes`: all of them, or those that it adds to a finished run."""

    @property
    def config(self) -> Config:
        return self.request.config

    @property
    def run(self) -> RunFolder:
        return _folder_of(self.config)

    @property
    def fork(self) -> str | None:
        """The path of another run's checkpoint, if this one starts from that."""
        return str(self.checkpoint.path) if self.checkpoint and not self.continues else None

    @property
    def is_new_config(self) -> bool:
        """Whether the launch will train with new settings: it is a fresh start, or a resume with changes."""
        return not self.finished and (self.checkpoint is None or bool(self.changes))

    def refuse_if_absurd(self) -> None:
        """Refuses new settings with absurd counts, or with images that are too large."""
        if self.is_new_config:
            refuse_absurd_counts(self.config, self.changes if self.checkpoint else None)
            refuse_if_images_are_too_large(self.config, method_of(self.config))


def plan(request: Request, dataset: Dataset) -> Plan:
    """Works out the final config and the checkpoint to start from, from the request, its data and its folder."""
    request = _named(request)
    run = _folder_of(request.config)
    status = Status.read(run)
    earlier_launch, was_finished = (status.launch, status.state == "finished") if status else (None, False)
    checkpoint = _find_checkpoint(run, request.checkpoint) or _find_checkpoint(run, request.fork or "0")
    if checkpoint is None:
        request = request.with_choices({}, planned_method(request))
        _refuse_before_the_survey(request)
        finished = was_finished and request.checkpoint == "auto"
        if finished and status and request.config.trainer.num_epochs > status.num_epochs:
            raise UsageError(
                f"{run.path} finished after epoch {status.num_epochs} and has no whole checkpoint left, so it cannot "
                f"continue to trainer.num_epochs={request.config.trainer.num_epochs}. To start from its generators, "
                f"give a new exp.name and {shlex.quote(override('model.pretrained', str(run.path)))}"
            )
        if finished and run.is_run():
            _refuse_other_data_without_checkpoint(run, request, dataset)
        request, survey = (request, None) if finished else surveyed_after_pretrained(request, dataset)
        check_config(request.config, planned_method(request))
        request = _with_privacy_decided(request, dataset)
        history = first_history(request, sample_of(dataset.with_settings(request.config.dataset)))
        is_timed = bool(request.config.trainer.minutes)
        return Plan(request, history, earlier_launch, finished=finished, survey=survey, is_timed=is_timed)

    continues = checkpoint.path.resolve().parent == run.checkpoints.resolve()
    may_extend = _may_extend(request, checkpoint, status, continues)
    request, history, changes, is_extended = resumed(checkpoint, request, may_extend)
    check_config(request.config, planned_method(request))
    done, num_epochs = progress_at(checkpoint).epochs_done, request.config.trainer.num_epochs
    finished = continues and was_finished and done >= num_epochs
    if done > num_epochs and not finished:
        raise UsageError(f"{checkpoint.path} is past trainer.num_epochs={num_epochs}. Raise it.")
    dataset = dataset.with_settings(request.config.dataset)
    if finished or (request.checkpoint == "auto" and not request.is_restart):
        refuse_other_data(run, config_at(checkpoint).dataset, history["data"], dataset)
    history["data"] = sample_of(dataset) or history["data"]
    split = checkpoint.document("launch").get("split") if changes.keys().isdisjoint(TRAINING_DATA) else None
    return Plan(
        _with_privacy_decided(request, dataset, checkpoint.path),
        history,
        earlier_launch,
        checkpoint,
        continues,
        finished,
        changes,
        split,
        is_timed=is_extended,
    )


def _may_extend(request: Request, checkpoint: Checkpoint, status: Status | None, continues: bool) -> bool:
    """Whether `trainer.minutes` asks for more training.

    `auto` never begins an extension, since job scripts and supervisors repeat it. It takes up one that died before
    its first checkpoint, which only status.json knows of.
    """
    num_epochs = config_at(checkpoint).trainer.num_epochs
    if progress_at(checkpoint).epochs_done < num_epochs:
        return False
    if continues and status and status.state != "finished":
        return status.num_epochs > num_epochs
    return not continues or request.checkpoint != "auto"


def _refuse_other_data_without_checkpoint(run: RunFolder, request: Request, dataset: Dataset) -> None:
    stored = stored_config(run.config)
    asked = resolve(with_moved_data(stored.model_dump(mode="json"), request.settings), request.source)
    refuse_other_data(run, stored.dataset, None, dataset.with_settings(asked.dataset))


def _refuse_before_the_survey(request: Request) -> None:
    """Refuses the mistakes that can be found without the survey, which is slow because it reads the data."""
    if not (request.config.exp.auto or request.config.model.pretrained):
        check_config(request.config, planned_method(request))
    if request.config.trainer.minutes and tree.get(request.overrides, "trainer.steps_per_epoch", "auto") != "auto":
        raise UsageError(f"trainer.minutes ({flag('minutes')}) sets trainer.steps_per_epoch. Give only one of the two.")


def folder_for(request: Request) -> RunFolder:
    """Returns the run folder that the request's plan will have, without planning."""
    return _folder_of(_named(request).config)


def progress_at(checkpoint: Checkpoint) -> Progress:
    return Progress(**{key.name: checkpoint.manifest[key.name] for key in dataclasses.fields(Progress)})


def _with_privacy_decided(request: Request, dataset: Dataset, checkpoint: Path | None = None) -> Request:
    """Turns `notify.private: auto` into `true`, for good, unless the run is public. Then each launch checks again."""
    is_private = wants_privacy(request.config, dataset.listing, checkpoint)
    return request.filled_in({"notify.private": True}) if is_private else request


def _folder_of(config: Config) -> RunFolder:
    return RunFolder(Path(config.exp.experiment_dir, config.exp.name))


def _named(request: Request) -> Request:
    return _named_apart_from_pretrained(_named_after_checkpoint(request))


def _named_apart_from_pretrained(request: Request) -> Request:
    """Adds `-tuned` to a name that comes from the data, if the run that `model.pretrained` names has it already."""
    config, pretrained = request.config, request.config.model.pretrained
    if not pretrained or tree.get(request.settings, "exp.name") or config.exp.if_exists == "archive":
        return request
    paths = pretrained.values() if isinstance(pretrained, dict) else [pretrained]
    places = (Path(parent, path).resolve() for path in paths for parent in ("", "experiments"))
    if any(place.is_relative_to(_folder_of(config).path.resolve()) for place in places):
        return request.overridden({"exp.name": f"{config.exp.name}-tuned"})
    return request


def _named_after_checkpoint(request: Request) -> Request:
    """Names the run after the one that `--chkpt PATH` is in, or came from, unless a config or a name was given.

    That flag alone then continues the run. The default config would name it `demo`.
    """
    if not request.file_is_default or tree.get(request.overrides, "exp.name"):
        return request
    checkpoint = Checkpoint(Path(os.path.expanduser(request.checkpoint)))
    owner = RunFolder(checkpoint.path.absolute().parent.parent)
    if checkpoint.path.is_dir() and owner.is_run():
        return request.moved(Path(shown(owner.path.parent), owner.name))
    if not (checkpoint.path / "manifest.json").is_file():
        return request
    checkpoint.verify()
    return request.overridden({"exp.name": checkpoint.document("config")["exp"]["name"]})


def _find_checkpoint(run: RunFolder, wanted: str) -> Checkpoint | None:
    """Resolves `--chkpt` to a whole checkpoint, or to None for a fresh start."""
    if wanted.isdecimal() and int(wanted) == 0:
        return None
    if wanted == "auto":
        return newest_whole(run)
    if wanted == "latest":
        if checkpoint := newest_whole(run):
            return checkpoint
        raise UsageError(
            f"{run.path} has no whole checkpoint. Check exp.name, or use {flag('chkpt', 'auto')} to start afresh."
        )
    if wanted.isdecimal():
        checkpoint = Checkpoint.after_epoch(run, int(wanted))
        if not checkpoint.path.is_dir():
            raise UsageError(f"{run.path} has no checkpoint for epoch {wanted}. {_what_there_is(run)}")
    else:
        checkpoint = Checkpoint(Path(os.path.expanduser(wanted)))
        if RunFolder(checkpoint.path).is_run() or not checkpoint.path.is_dir():
            raise UsageError(
                f"{flag('chkpt', wanted)} is not a checkpoint. Give an epoch's number, latest, auto, "
                "or a folder such as experiments/NAME/checkpoints/epoch-0003."
            )
    try:
        checkpoint.verify()
    except UsageError as error:
        raise UsageError(f"{str(error).rstrip('.')}. {flag('chkpt', 'latest')} takes the newest whole one.") from None
    return checkpoint


def _what_there_is(run: RunFolder) -> str:
    checkpoints = checkpoints_of(run)
    epochs = [checkpoint.ended_epoch for checkpoint in checkpoints if checkpoint.ended_epoch]
    if epochs:
        return (
            f"It has epochs {some_of(epochs, limit=30)}; use {flag('chkpt', epochs[-1])} or {flag('chkpt', 'latest')}."
        )
    return (
        f"It has one from mid-epoch; use {flag('chkpt', 'latest')}." if checkpoints else "It has none; check exp.name."
    )
