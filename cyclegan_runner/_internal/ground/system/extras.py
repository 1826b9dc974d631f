"""Imports a library that only some users need, and says how to get it if it is missing."""

import importlib
import importlib.util
import os
import subprocess
import threading
from typing import Any

from cyclegan_runner._internal.ground.system.project import ROOT
from cyclegan_runner.utils.errors import UsageError

_installing = threading.Lock()


def need(module: str, extra: str, purpose: str) -> Any:
    """Imports and returns an optional library.

    If it is missing, the error names `purpose` and the `extra` to install.
    """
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
