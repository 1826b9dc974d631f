"""The folders that a config's data is in, and their files: for decisions that are made before a loader exists."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.ground.system.project import data_set_at
from cyclegan_runner._internal.services.folders.listing import TEXT_SUFFIXES
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.schema import DatasetConfig


def data_folders(settings: DatasetConfig, working_folder: Path = Path()) -> list[Path]:
    """The folders that the config names, whether or not they exist, and any in a plugin loader's options."""
    values = settings.model_dump(mode="json")
    named = [value for key, value in values.items() if value and (key == "path" or key.endswith(("_a", "_b")))]
    options = (value for _, value in tree.leaves(values["data_loader"]["options"]) if isinstance(value, str))
    in_options = (working_folder / os.path.expanduser(value) for value in options if value)
    return [*(data_set_at(path, working_folder) for path in named), *filter(os.path.isdir, in_options)]


def files_in(folders: Iterable[Path]) -> Iterator[str]:
    """Every file below the folders, following links. It skips hidden files, run folders and unreadable folders."""
    seen: set[str] = set()
    for top in folders:
        for folder, inner, names in os.walk(top, followlinks=True):
            if (real := os.path.realpath(folder)) in seen or RunFolder(Path(folder)).is_run():
                inner.clear()
                continue
            seen.add(real)
            inner[:] = [name for name in inner if not name.startswith(".")]
            yield from (f"{folder}/{name}" for name in names if not name.startswith("."))


def data_audience(settings: DatasetConfig, destination: Path) -> Audience:
    folders = data_folders(settings)
    images = (file for file in files_in(folders) if os.path.splitext(file)[1].lower() not in TEXT_SUFFIXES)
    return Audience(itertools.chain(folders, images), destination)
