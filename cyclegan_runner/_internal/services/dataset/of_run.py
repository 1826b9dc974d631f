"""Finds a stored run's data again, from whichever folder a command is given in."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.layout import SPLITS
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint, newest_whole
from cyclegan_runner._internal.services.runs.find_model import Source, run_of, stored_settings
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError

_PLACES = (
    *("path", "regions", "annotations"),
    *(f"{part}_{domain}" for part in (*SPLITS, "masks", "pairs") for domain in "ab"),
)


def settings_of_run(model: Source) -> Tree:
    """Returns the run's settings, with its data's relative paths leading to the data. Empty for a copied model."""
    if model.members:  # An ensemble has trained on every fold.
        return tree.merge(settings_of_run(model.members[0]), {"dataset": {"fold": 0, "folds": 0, "val_fraction": 0}})
    settings, run = stored_settings(model), run_of(model.path)
    places = {key: tree.get(settings, f"dataset.{key}") for key in _PLACES}
    relative = {key: path for key, path in places.items() if path and "{case}" not in path and not os.path.isabs(path)}
    if not (run and relative):
        return settings
    for folder in _working_folders(run, settings):
        if all((folder / path).exists() for path in relative.values()):
            found = {key: str(folder / path) for key, path in relative.items()}
            return settings if folder.samefile(".") else tree.merge(settings, {"dataset": found})
    return settings


def folders_of_pairs(model: Source, direction: str) -> dict[Path, bool]:
    """Finds the run's folders of side-by-side pairs, each with whether this direction's input is the right half.

    Finds none if the run or its data is missing.
    """
    with contextlib.suppress(UsageError, OSError):
        dataset = Dataset(resolve(settings_of_run(model), str(model)).dataset)
        is_right = dataset.halves.get(direction[0], True)  # A plugin's model may be named after no domain.
        return {folder.resolve(): is_right for folder in map(dataset.pairs_folder, SPLITS) if folder}
    return {}


def split_record_of(model: Source) -> Any:
    """Returns which of its training data the model's run has held out. None if that is not known."""
    run = run_of(model.path)
    checkpoint = Checkpoint(model.path) if model.exports and not run else run and newest_whole(run)
    return checkpoint.document("launch").get("split") if checkpoint else None


def _working_folders(run: RunFolder, settings: Tree) -> Iterator[Path]:
    """Yields the folders that the run's relative paths may start from.

    The first follows from where the run lies, in case it was moved with its data. The second is where it was launched.
    """
    inside = Path(tree.get(settings, "exp.experiment_dir", ""), run.name).parts
    if run.path.parts[-len(inside) :] == inside and len(inside) < len(run.path.parts):
        yield run.path.parents[len(inside) - 1]
    if began := read_stored(run.environment).get("working_folder"):
        yield Path(began)
