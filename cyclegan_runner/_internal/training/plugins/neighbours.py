"""Finds the files beside a plugin that it imports."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclegan_runner._internal.ground.short_names import is_our_file


def files_beside(folder: Path, module: str, members: Sequence[str] = ()) -> list[Path]:
    """The files in `folder` that `from module import members` would run, outermost first."""
    parts = module.split(".") if module else []
    stems = [folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    stems += [folder.joinpath(*parts, member) for member in members]
    files = (file for stem in stems for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"))
    return [file for file in files if file.is_file() and not is_our_file(file, module)]


def with_imported_files(plugin: Path) -> set[Path]:
    """The plugin, and what it imports from its folder: directly, through other files, or inside functions."""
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
