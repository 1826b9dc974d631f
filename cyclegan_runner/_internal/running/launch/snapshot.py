"""A copy of the code as launched, and a record of what it ran on."""

import contextlib
import importlib.metadata
import itertools
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.log.secrets import redact, secret_values
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.project import PACKAGE, ROOT, VERSION
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.training.plugins.loading import with_imported_files

MAX_FILE_BYTES = 1_000_000
# Only these are copied, since anything else in a clone may be someone's data.
_PROGRAMS = {".py", ".sh", ".sbatch"}
_FOLDERS = {
    **dict.fromkeys(("base", "data_loader", "models", "trainers", "utils"), frozenset({".py"})),
    **dict.fromkeys((PACKAGE.name, "_internal"), frozenset({".py", ".html", ".js", ".css", ".cc"})),
    "configs": frozenset({".yml", ".yaml"}),
}


def snapshot(target: Path, user_files: set[Path], data_folders: set[Path], root: Path = ROOT) -> None:
    """Copies the project's code to `target`, with the run's configs and plugins. Those from outside go into `user/`."""
    skipped = {folder.resolve() for folder in (*data_folders, target.parent.parent)}
    inside = Path(PACKAGE.name if root == PACKAGE else "")  # An installed package has no top folder.
    files = {path: inside / path.relative_to(root) for path in _source_files(root, skipped)}
    for path in sorted({file.resolve() for file in user_files if file.is_file()}):
        together = with_imported_files(path) if path.suffix == ".py" else {path}
        if path.is_relative_to(root):
            files |= {file: inside / file.relative_to(root) for file in together}
        else:
            _add_outside_files(files, path.parent, together)
    secrets = [secret.encode() for secret in secret_values()]
    with atomically(target) as folder:
        for path, name in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(PermissionError, FileNotFoundError):
                content = path.read_bytes()
                for secret in secrets:  # A job script may export a token.
                    content = content.replace(secret, b"<secret>")
                (folder / name).write_bytes(content)
                shutil.copymode(path, folder / name)
        if root == PACKAGE:
            shutil.copy(folder / inside / "__main__.py", folder / "main.py")
        else:
            _link_again(root / PACKAGE.name, folder / PACKAGE.name)


def describe_environment(hosts: list[str], devices: str) -> dict[str, Any]:
    """Returns the contents of environment.json: the command, hosts, devices, versions and git commit."""
    commit, changes = _git("rev-parse", "HEAD"), _git("status", "--porcelain")
    packages = {package.name: package.version for package in importlib.metadata.distributions() if package.name}
    return {
        "command": [redact(word) for word in sys.argv],
        "working_folder": os.getcwd(),
        "hosts": hosts,
        "devices": devices,
        "version": VERSION,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "git": {"commit": commit, "dirty": None if commit is None else bool(changes)},
        "packages": dict(sorted(packages.items(), key=lambda item: item[0].lower())),
    }


def _add_outside_files(files: dict[Path, Path], origin: Path, together: set[Path]) -> None:
    """Adds files from the folder `origin` to `user/`; or to `user/2/` and so on if a name there is taken."""
    for number in itertools.count(1):
        folder = Path("user", str(number) if number > 1 else "")
        names = {file: folder / file.relative_to(origin) for file in together - files.keys()}
        if set(files.values()).isdisjoint(names.values()):
            files |= names
            return


def _source_files(root: Path, skipped: set[Path]) -> Iterator[Path]:
    def is_source(path: Path, suffixes: Container[str]) -> bool:
        return path.suffix in suffixes and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES

    yield from (path for path in root.glob("[!.]*") if is_source(path, _PROGRAMS))
    for top, suffixes in _FOLDERS.items():
        for parent, folders, names in os.walk(root / top):
            if Path(parent) in skipped or RunFolder(Path(parent)).is_run():
                folders.clear()
                continue
            folders[:] = [name for name in folders if not name.startswith((".", "__"))]
            paths = (Path(parent, name) for name in names if not name.startswith("."))
            yield from (path for path in paths if is_source(path, suffixes) and not _is_our_link(path))


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and path.parent == PACKAGE


def _link_again(package: Path, copy: Path) -> None:
    """Gives the copy of the package its links to the top-level folders."""
    for link in filter(Path.is_symlink, package.glob("*")):
        try:
            (copy / link.name).symlink_to(link.readlink())
        except OSError:  # Mounted cloud drives and Windows shares have no links.
            (shutil.copytree if link.is_dir() else shutil.copy)(copy / link.readlink(), copy / link.name)


def _git(*arguments: str) -> str | None:
    if not (ROOT / ".git").exists():  # Git would report an unrelated repository in a folder further up.
        return None
    try:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
