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

_TOP_LEVEL = {
    **{name: name for name in ("base", "data_loader", "model_trainer_builder", "models", "trainers", "utils")},
    "cluster": "_internal.cluster",
    "inference": "_internal.inference",
    "storage": "_internal.images",
}


def new_name(old: str) -> str | None:
    """The full name of the module of ours that `old` stands for, if there is one."""
    top, dot, rest = old.partition(".")
    if top not in _TOP_LEVEL:
        return None
    name = _TOP_LEVEL[top] + dot + rest
    path = PACKAGE.joinpath(*name.split("."))
    return f"cyclegan_runner.{name}" if path.is_dir() or path.with_suffix(".py").is_file() else None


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
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        found = next(filter(None, others), None)
        return ModuleSpec(name, self) if found is None or _is_ours(found) else None

    def exec_module(self, module: ModuleType) -> None:
        hand_over(module.__name__)


def _is_ours(spec: ModuleSpec) -> bool:
    top = spec.name.partition(".")[0]
    places = (PACKAGE / _TOP_LEVEL[top].replace(".", "/"), ROOT / top, ROOT / f"{top}.py")
    return spec.origin is not None and any(map(Path(spec.origin).resolve().is_relative_to, places))
