"""Users' own code, named in the config as `file.py:name`."""

import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.tree import Key, Tree
from cyclegan_runner.utils.errors import UsageError, did_you_mean

_REFERENCE = re.compile(r"(.+\.py):(\w+)")


def is_plugin(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def plugin_files(settings: Tree) -> set[Path]:
    return {Path(file) for _, file, _ in _references(settings)}


def anchor_plugins(settings: Tree, folder: Path) -> Tree:
    """Makes the paths of plugins that lie in `folder` absolute, so that the run resumes from anywhere."""
    found = (
        tree.nest(key, f"{os.path.abspath(folder / file)}:{name}")
        for key, file, name in _references(settings)
        if (folder / file).is_file()
    )
    return tree.merge(settings, *found)


def load_plugin(reference: str, key: str) -> Any:
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise UsageError(f"{key} is {reference!r}, but should have the form file.py:name.")
    path, name = Path(os.path.expanduser(match[1])).resolve(), match[2]
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {match[1]}, beside the config or in the working folder.")
    # A name of its own, so that a plugin called models.py shadows nothing.
    module_name = f"plugin_{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    names = vars(sys.modules[module_name])
    if not callable(names.get(name)):
        raise UsageError(f"{key}: {match[1]} has no function or class {name}.{did_you_mean(name, names)}")
    return names[name]


def _references(settings: Tree) -> Iterator[tuple[Key, str, str]]:
    for key, value in tree.leaves(settings):
        if isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
            yield key, os.path.expanduser(match[1]), match[2]
