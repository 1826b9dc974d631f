"""Resolves MODEL on the command line: a run folder, a checkpoint folder, or a `.keras` file."""

import os
from pathlib import Path

from cyclegan_runner._internal.project import program
from cyclegan_runner._internal.runs.checkpoint import Checkpoint, newest_whole
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner._internal.runs.model_card import read_card
from cyclegan_runner.utils.errors import UsageError


def find_models(model: str) -> dict[str, Path]:
    """Each export's `.keras` file or checkpoint folder, by name. A run gives its best, else its newest."""
    path = Path(os.path.expanduser(model))
    if path.is_file():
        if path.suffix in (".pth", ".pt"):
            raise UsageError(f"{path} is a PyTorch file. Convert it first: {program()} import {path} --out model.keras")
        if path.suffix != ".keras":
            raise UsageError(f"{path} is not a .keras file, a run folder or a checkpoint folder.")
        return {read_card(path).get("direction", "a2b"): path}
    if (path / "manifest.json").exists() or path.parent.name == "checkpoints":
        Checkpoint(path).verify()
        return dict.fromkeys(Checkpoint(path).document("exports"), path)
    if not RunFolder(path).is_run() and (files := _files_in(path)):  # Such as models/final.
        return files
    run = RunFolder.find(model)
    newest = _files_in(run.final_models)
    if not newest and (checkpoint := newest_whole(run)):
        newest = dict.fromkeys(checkpoint.document("exports"), checkpoint.path)
    if found := newest | _files_in(run.best_models):
        return found
    raise UsageError(f"{run.path} has no model or checkpoint yet.")


def find_model(model: str, direction: str | None) -> tuple[Path, str]:
    """The file or checkpoint, and the export's name. Without a direction: a2b, or the only one there is."""
    found = find_models(model)
    name = direction or ("a2b" if "a2b" in found else next(iter(found), "a2b"))
    if name not in found:
        raise UsageError(f"{model} has no {name} model, only {' and '.join(found)}.")
    return found[name], name


def find_way_back(source: Path, direction: str) -> Path | None:
    """The generator for the opposite direction, if there is one.

    The two directions' best models may be from different epochs, so the checkpoint of this one's epoch is preferred.
    """
    if source.is_dir():
        return source if direction[::-1] in Checkpoint(source).document("exports") else None
    sibling = source.with_name(f"{direction[::-1]}.keras")
    if sibling == source or not sibling.exists():
        return None
    card, run = read_card(source), run_of(source)
    if run and read_card(sibling).get("step") != card.get("step"):
        same_epoch = Checkpoint.after_epoch(run, card["epoch"])
        return same_epoch.path if same_epoch.step == card["step"] else sibling
    return sibling


def run_of(source: Path) -> RunFolder | None:
    """The run that a model or checkpoint lies in."""
    return next((run for run in map(RunFolder, source.resolve().parents[:3]) if run.is_run()), None)


def _files_in(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("[!.]*.keras"))}
