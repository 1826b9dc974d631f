"""Imports a plugin's file, in such a way that it can import the files beside it.

The folder is not put on `sys.path`, where its `utils.py` or `models.py` would clash with ours and with other plugins'.
It becomes a package with a name of its own, and the `import` statements in its files look there first.
"""

import ast
import builtins
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from cyclegan_runner._internal.ground.config.plugins import is_plugin, split_reference
from cyclegan_runner._internal.ground.methods.method import Method, OpaqueMethod
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.short_names import full_name, is_our_file
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


def files_beside(folder: Path, module: str, members: Sequence[str] = ()) -> list[Path]:
    """Finds the files in `folder` that `from module import members` would run, outermost first."""
    parts = module.split(".") if module else []
    stems = [folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    stems += [folder.joinpath(*parts, member) for member in members]
    files = (file for stem in stems for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"))
    return [file for file in files if file.is_file() and not is_our_file(file, module)]


def with_imported_files(plugin: Path) -> set[Path]:
    """Returns the plugin, and what it imports from its folder: directly, through other files, or inside functions."""
    found, unread = {plugin}, [plugin]
    while unread:
        new = set(_imported_by(unread.pop(), plugin.parent)) - found
        found |= new
        unread += new
    return found


def _imported_by(file: Path, folder: Path) -> Iterator[Path]:
    with contextlib.suppress(SyntaxError):  # Python reports it, if the file is ever run.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from files_beside(folder, alias.name)
            elif isinstance(node, ast.ImportFrom):
                inside = file.relative_to(folder).parts[: -node.level] if node.level else ()
                module = ".".join(filter(None, (*inside, node.module)))
                yield from files_beside(folder, module, [alias.name for alias in node.names])


def load_plugin(reference: str, key: str) -> Any:
    """Returns the function, class or `Method` that `file.py:name` means.

    `key` is where the config has the reference.
    """
    path, name = split_reference(reference, key)
    names = vars(_folder_at(path.parent).load(path))
    if not (callable(names.get(name)) or isinstance(names.get(name), Method)):
        raise UsageError(f"{key}: {path} has no function or class {name}.{did_you_mean(name, names)}")
    return names[name]


def method_of(config: Config, connect: Callable[[], object] = lambda: None) -> Method:
    """Returns the method that `model.structure` names.

    A plugin's file imports Keras, so `connect` is first called to set up the devices. If the file defines the name
    with `def` or `class`, that is no `Method`, and nothing is loaded yet.
    """
    structure = config.model.structure
    if not is_plugin(structure) or is_function_or_class(structure, "model.structure"):
        return built_in_method(structure)
    connect()
    found = load_plugin(structure, "model.structure")
    return found if isinstance(found, Method) else OpaqueMethod(found)


def is_function_or_class(reference: str, key: str) -> bool:
    """Whether the file defines the name with `def` or `class`. It reads the file, and does not run it."""
    path, name = split_reference(reference, key)
    with contextlib.suppress(SyntaxError):  # Python reports it when the file is run.
        return any(getattr(statement, "name", None) == name for statement in ast.parse(path.read_bytes()).body)
    return False


class _Folder(MetaPathFinder):
    """A folder of plugins, as a package."""

    def __init__(self, path: Path) -> None:
        self.sources: dict[Path, bytes] = {}  # Each file that was run, and what it held then.
        self._path = path
        self._package = f"plugins_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
        self._entries: dict[str, Path] = {}  # The files that configs name, by module. They may have any name.
        sys.meta_path.insert(0, self)

    def load(self, file: Path) -> ModuleType:
        # In a notebook, a file may be edited between two runs.
        if any(not path.is_file() or path.read_bytes() != source for path, source in self.sources.items()):
            self.sources.clear()
            for name in [name for name in sys.modules if name.partition(".")[0] == self._package]:
                del sys.modules[name]
        importlib.invalidate_caches()
        name = f"{self._package}.{file.stem.replace('.', '_')}"
        self._entries[name] = file
        return importlib.import_module(name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == self._package:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(self._path)]
            return package
        if not name.startswith(f"{self._package}."):
            return None
        entry = self._entries.get(name)
        spec = importlib.util.spec_from_file_location(name, entry) if entry else PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        """Takes the place of `__import__` in the folder's files."""
        members, top = fromlist or (), name.partition(".")[0]
        if level == 0 and (files := files_beside(self._path, name, members)) and not _usual_import_wins(top, files):
            try:
                module = builtins.__import__(f"{self._package}.{name}", fromlist=members)
            except ModuleNotFoundError as error:
                if error.name == f"{self._package}.{name}" and (ours := full_name(name)):
                    raise UsageError(f"{files[0]} hides this program's {name}. Import {ours} instead.") from None
                raise
            return module if members else sys.modules[f"{self._package}.{top}"]
        return builtins.__import__(name, globals, locals, members, level)


_folder_at = functools.cache(_Folder)


class _Loader(SourceFileLoader):
    """Runs a plugin's file with its folder's `__import__`, and records the source that it ran."""

    def __init__(self, name: str, path: str, folder: _Folder) -> None:
        super().__init__(name, path)
        self._folder = folder

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._folder.import_statement}
        source = self._folder.sources[Path(self.path)] = Path(self.path).read_bytes()
        exec(compile(source, self.path, "exec"), vars(module))


def _usual_import_wins(top: str, files: list[Path]) -> bool:
    """Whether to import in the ordinary way: true for a library's name, and for a file that Python finds anyway."""
    if top in sys.stdlib_module_names or top == "cyclegan_runner":
        return True
    usual = importlib.util.find_spec(top)
    if usual is None or usual.origin is None:
        return False
    origin = Path(usual.origin).resolve()
    is_library = not full_name(top) and not {"site-packages", "dist-packages"}.isdisjoint(origin.parts)
    return is_library or origin == files[0].resolve()
