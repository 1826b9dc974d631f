"""How the program is installed: where its files are, in a clone, a snapshot or a wheel, and which extras it has."""

import importlib
import importlib.util
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from cyclegan_runner.utils.errors import UsageError

VERSION = "0.1.0"
PACKAGE = Path(__file__).resolve().parents[3]
CONFIGS = (PACKAGE / "configs").resolve()
ROOT = CONFIGS.parent  # A clone's top folder, to which the package has links. In a wheel, the package itself.
DEMO_CONFIG = CONFIGS / "config.yml"
AUTO_CONFIG = CONFIGS / "auto.yml"
DEMO_DATA = (PACKAGE / "datasets" / "demo").resolve()


_installing = threading.Lock()


def data_set_at(path: str, working_folder: Path = Path()) -> Path:
    """The folder that `dataset.path` means. The demo's is found from any working folder."""
    is_demo_elsewhere = path == "datasets/demo" and not os.path.isdir(working_folder / path) and DEMO_DATA.is_dir()
    return DEMO_DATA if is_demo_elsewhere else working_folder / path


def program() -> str:
    """The words that start this program, for messages that suggest a command."""
    return "cyclegan-runner" if ROOT == PACKAGE or Path(sys.argv[0]).name == "cyclegan-runner" else "python main.py"


def own_command() -> list[str]:
    """The words that started this process, without the program's arguments."""
    return [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]


def horovod_installer() -> str:
    return "./scripts/install-horovod" if (ROOT / "scripts").is_dir() else "cyclegan-runner install-horovod"


def need(module: str, extra: str, purpose: str) -> Any:
    """Imports a library that only some users need, and says how to get it if it is missing."""
    require(module, extra, purpose)
    return importlib.import_module(module)


def require(module: str, extra: str, purpose: str) -> None:
    """Raises unless `module` is installed. Under `./scripts/run`, it first tries to install the extra."""
    with _installing:
        if not importlib.util.find_spec(module) and (setup := os.environ.get("CYCLEGAN_RUNNER_SETUP")):
            subprocess.run([setup, extra], check=False)
            importlib.invalidate_caches()
    if not importlib.util.find_spec(module):
        in_clone = (ROOT / "scripts").is_dir()
        command = f"./scripts/setup {extra}" if in_clone else f"pip install 'cyclegan-runner[{extra}]'"
        raise UsageError(f"{purpose} needs {module}, which is not installed. Get it with: {command}")
