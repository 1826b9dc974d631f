"""Keeps the import names of release 0.1 working, such as `base.callback` and `storage.images`.

An old name gives the same module object as the new one, so that `issubclass` holds between old and new code.
A user's own module of that name comes first.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from cyclegan_runner._internal.project import PACKAGE, ROOT

_LINKED = ("base", "data_loader", "model_trainer_builder", "models", "trainers", "utils")
_MOVED = {
    "cluster": "_internal.cluster",
    "cluster.cluster": "_internal.cluster.cluster",
    "inference": "_internal.inference",
    "inference.translate": "_internal.inference.translate",
    "storage": "_internal.images",
    "storage.images": "_internal.images.images",
}


def new_name(old: str) -> str | None:
    """The full name of the module of ours that `old` stands for, if there is one."""
    if old in _MOVED:
        return f"cyclegan_runner.{_MOVED[old]}"
    if old.partition(".")[0] not in _LINKED:
        return None
    path = PACKAGE.joinpath(*old.split("."))
    return f"cyclegan_runner.{old}" if path.is_dir() or path.with_suffix(".py").is_file() else None


def is_our_file(file: Path, old: str) -> bool:
    """Whether a file that Python finds for an old name is part of this project, and not the user's."""
    top = old.partition(".")[0]
    places = (PACKAGE / "_internal", ROOT / top, ROOT / f"{top}.py")
    return new_name(top) is not None and any(map(file.resolve().is_relative_to, places))


def serve_old_names() -> None:
    if not any(isinstance(finder, _OldNames) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OldNames())


def hand_over(name: str) -> None:
    """If a module is being imported under an old name, makes that import give the package's module instead."""
    if new := new_name(name):
        sys.modules[name] = importlib.import_module(new)


class _OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not new_name(name):
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        found = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # A user's folder without __init__.py stays theirs, and our modules are still found below its name.
        is_ours = found is None or (found.origin is not None and is_our_file(Path(found.origin), name))
        return ModuleSpec(name, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        hand_over(module.__name__)
