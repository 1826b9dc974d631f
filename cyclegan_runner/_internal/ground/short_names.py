"""Lets the top-level folders be imported by their short names, such as `base.callback`, even when installed.

A short name gives the same module object as the full name, so `issubclass` works across the two.
A user's own module of that name comes first.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from cyclegan_runner._internal.ground.system.project import PACKAGE, ROOT

_TOP_LEVEL = ("base", "data_loader", "model_trainer_builder", "models", "trainers", "utils")


def full_name(short: str) -> str | None:
    """Turns `base.rng` into `cyclegan_runner.base.rng`. Returns None if this project has no such module."""
    if short.partition(".")[0] not in _TOP_LEVEL:
        return None
    path = PACKAGE.joinpath(*short.split("."))
    return f"cyclegan_runner.{short}" if path.is_dir() or path.with_suffix(".py").is_file() else None


def is_our_file(file: Path, short: str) -> bool:
    """Whether the file that Python found for a short name belongs to this project, and not to the user."""
    top = short.partition(".")[0]
    return top in _TOP_LEVEL and any(map(file.resolve().is_relative_to, (ROOT / top, ROOT / f"{top}.py")))


def enable_short_names() -> None:
    if not any(isinstance(finder, _ShortNames) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ShortNames())


def share_with_full_name(name: str) -> None:
    """Makes the import of a short name give the package's module. A module calls it with its `__name__`."""
    if full := full_name(name):
        sys.modules[name] = importlib.import_module(full)


class _ShortNames(MetaPathFinder, Loader):
    """The import hook that maps short names to the package's modules."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not full_name(name):
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        found = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # A user's folder without __init__.py stays theirs, and our modules are still found below its name.
        is_ours = found is None or (found.origin is not None and is_our_file(Path(found.origin), name))
        return ModuleSpec(name, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        share_with_full_name(module.__name__)
