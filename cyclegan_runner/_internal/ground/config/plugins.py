"""References in a config to users' own code, written `file.py:name`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.tree import Key, Tree
from cyclegan_runner.utils.errors import UsageError

_REFERENCE = re.compile(r"(.+\.py):(\w+)")


def is_plugin(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def plugin_files(settings: Tree) -> set[Path]:
    return {Path(file) for _, file, _ in _references(settings)}


def anchor_plugins(settings: Tree, folder: Path) -> Tree:
    """Makes the paths of plugins that lie in `folder` absolute, so that the run can be resumed from any folder."""
    found = (
        tree.nest(key, f"{os.path.abspath(folder / file)}:{name}")
        for key, file, name in _references(settings)
        if (folder / file).is_file()
    )
    return tree.merge(settings, *found)


def split_reference(reference: str, key: str) -> tuple[Path, str]:
    """Splits `file.py:name` into the file, which must exist, and the name. `key` is where the config has it."""
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise UsageError(f"{key} is {reference!r}, but should have the form file.py:name.")
    path = Path(os.path.expanduser(match[1])).resolve()
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {match[1]}, beside the config or in the working folder.")
    return path, match[2]


def _references(settings: Tree) -> Iterator[tuple[Key, str, str]]:
    for key, value in tree.leaves(settings):
        if isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
            yield key, os.path.expanduser(match[1]), match[2]
