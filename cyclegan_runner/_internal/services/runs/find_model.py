"""Resolves MODEL on the command line: a run folder, a folder of folds, a checkpoint folder, or a `.keras` file."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config.stored import as_stored, stored_settings_in
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.ground.system.stored import Document
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.runs.checkpoint import Arrays, Checkpoint, newest_whole
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_sweep, folds_in, records_of_sweep
from cyclegan_runner._internal.services.runs.model_file import card_document, read_summary
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.verdict import Verdict, stored_test_scores
from cyclegan_runner.utils.errors import UsageError, some_of


@dataclass(frozen=True)
class Source:
    """Where a generator is stored: a `.keras` file, a checkpoint, or the folds that make an ensemble.

    What is needed of a checkpoint is read at once, since a live run may prune it while TensorFlow loads.
    """

    path: Path
    exports: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] | None = None
    arrays: Arrays = field(default_factory=dict)
    members: tuple["Source", ...] = ()
    """For an ensemble: each fold's generator. The first one's card and settings stand for all."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Source":
        exports = checkpoint.document("exports")
        stored = checkpoint.arrays("weights", "average").items()
        arrays = {key: array for key, array in stored if key.partition("/")[2].rpartition("/")[0] in exports}
        return cls(checkpoint.path, exports, checkpoint.document("config"), arrays)

    def card_document(self, name: str) -> Document:
        """Returns the JSON of a generator's card, without loading the network."""
        if self.members:
            return self.members[0].card_document(name)
        return dict(self.exports[name]["card"]) if self.exports else card_document(self.path)

    def exported(self, name: str) -> tuple[str, list[Any]]:
        """Returns a checkpoint's generator: Keras's JSON, and its weights in order, averaged where there are such."""
        count = sum(key.rpartition("/")[0] == f"weights/{name}" for key in self.arrays)
        keys = (f"{name}/{index:03d}" for index in range(count))
        weights = [self.arrays.get(f"average/{key}", self.arrays[f"weights/{key}"]) for key in keys]
        return json.dumps(self.exports[name]["network"]), weights

    def steps(self, name: str) -> list[int | None]:
        """Returns the step at which the generator, or each member of an ensemble, was saved."""
        return [each.card_document(name).get("step") for each in self.members or [self]]

    @property
    def home(self) -> RunFolder | None:
        """The folder that keeps its test scores. None for a model that has been copied out of its run."""
        return records_of_sweep(self.path) if self.members else run_of(self.path)

    def test_scores(self, name: str) -> Document:
        """Returns what `evaluate` has stored of this very generator, if anything."""
        return stored_test_scores(home, name, self.steps(name)) if (home := self.home) else {}

    def verdict(self, name: str) -> Verdict | None:
        """Returns the verdict of `evaluate`, or else the card's. An ensemble has that of its pooled folds."""
        own = None if self.members else self.card_document(name).get("verdict")
        return Verdict.parse(self.test_scores(name)) or Verdict.parse(own)

    def __str__(self) -> str:
        return str(self.path)


def find_models(model: str) -> dict[str, Source]:
    """Returns where each generator is stored, by its name. A run gives its best models, or else its newest."""
    path = Path(os.path.expanduser(model))
    if path.is_file():
        if path.suffix in (".pth", ".pt"):
            raise UsageError(f"{path} is a PyTorch file. Convert it first: {program()} import {path} --out model.keras")
        if path.suffix != ".keras":
            raise UsageError(f"{path} is not a .keras file, a run folder or a checkpoint folder.")
        return {str(card_document(path).get("direction", "a2b")): Source(path)}
    if (path / "manifest.json").exists() or path.parent.name == "checkpoints":
        Checkpoint(path).verify()
        return _exports_of(Checkpoint(path))
    if (sweep := find_sweep(model)) and folds_in(sweep):
        return _ensembles_of(sweep)
    if not RunFolder(path).is_run() and (files := _files_in(path)):  # Such as models/final.
        return files
    run = RunFolder.find(model)
    if found := (_files_in(run.final_models) or _newest_exports(run)) | _files_in(run.best_models):
        return found
    raise UsageError(f"{run.path} has no model or checkpoint yet.")


def find_model(model: str, direction: str | None) -> tuple[Source, str]:
    """Returns where one generator is stored, and its name. Without a direction: a2b, or the only one there is."""
    found = find_models(model)
    name = direction or ("a2b" if "a2b" in found else next(iter(found), "a2b"))
    if name not in found:
        raise UsageError(f"{model} has no {name} model, only {' and '.join(found)}.")
    return found[name], name


def find_way_back(source: Source, direction: str) -> Source | None:
    """Finds the generator for the opposite direction, if there is one.

    The two directions' best models may be from different epochs, so the checkpoint of this one's epoch is preferred.
    """
    if source.members:
        return find_models(str(source.path)).get(direction[::-1])
    if source.exports:
        return source if direction[::-1] in source.exports else None
    sibling = source.path.with_name(f"{direction[::-1]}.keras")
    if sibling == source.path or not sibling.exists():
        return None
    card, run = read_summary(source.path), run_of(source.path)
    if run and card.epoch and read_summary(sibling).step != card.step:
        same_epoch = Checkpoint.after_epoch(run, card.epoch)
        with contextlib.suppress(FileNotFoundError):
            if same_epoch.step == card.step:
                return Source.of(same_epoch)
    return Source(sibling)


def run_of(source: Path) -> RunFolder | None:
    """Returns the run that a model or checkpoint lies in, or None."""
    return next((run for run in map(RunFolder, source.resolve().parents[:3]) if run.is_run()), None)


def stored_settings(source: Source) -> Tree:
    """Returns the settings of the model's run. They are empty if the model has been copied out of it."""
    if source.members:
        return stored_settings(source.members[0])
    if source.config:
        return as_stored(source.config, source.path)
    return stored_settings_in(run.config) if (run := run_of(source.path)) else {}


def refuse_runs_own_model(out: Path) -> None:
    """Refuses an `--out` among the best or final models of any run, superseded ones included."""
    for place in (out.resolve(), out.parent.resolve() / out.name):  # The file or its folder may be a link.
        is_model = place.suffix == ".keras" and place.parts[-3:-1] in (("models", "best"), ("models", "final"))
        if is_model and (run := next((run for run in map(RunFolder, place.parents) if run.is_run()), None)):
            raise UsageError(
                f"{flag('out', str(out))} is where the run {run.name} keeps its own models. Choose another folder."
            )


def _ensembles_of(folder: Path) -> dict[str, Source]:
    folds = folds_in(folder)
    if unfinished := [fold.name for fold in folds if Status.to_show(fold).state != "finished"]:
        raise UsageError(
            f"not all folds of {folder} have finished: {some_of(unfinished)}. The command that began them continues "
            "them. Until then, name one fold's folder."
        )
    models = [find_models(str(fold.path)) for fold in folds]
    return {name: Source(folder, members=tuple(each[name] for each in models)) for name in models[0]}


def _newest_exports(run: RunFolder) -> dict[str, Source]:
    while checkpoint := newest_whole(run):
        with contextlib.suppress(FileNotFoundError):  # A live run has just deleted it, so there is a newer one.
            return _exports_of(checkpoint)
    return {}


def _exports_of(checkpoint: Checkpoint) -> dict[str, Source]:
    source = Source.of(checkpoint)
    return dict.fromkeys(source.exports, source)


def _files_in(folder: Path) -> dict[str, Source]:
    return {file.stem: Source(file) for file in sorted(folder.glob("[!.]*.keras"))}
