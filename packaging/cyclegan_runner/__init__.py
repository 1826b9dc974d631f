"""The installed form of the project. After `import cyclegan_runner`, its modules import as they do in a clone:

import cyclegan_runner
from utils.config import process_config
"""

import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path

__all__ = ["main"]

_ROOT = Path(__file__).resolve().parent / "_root"


def _claim_names() -> None:
    for name in {module.name for module in pkgutil.iter_modules([str(_ROOT)])} - {"main"}:
        # Already imported, or beside the running script, where its author expects it to win.
        spec = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name, sys.path[:1])
        if spec and (spec.origin or name in sys.modules) and not Path(spec.origin or "").is_relative_to(_ROOT):
            raise ImportError(
                f"cyclegan_runner needs the top-level name {name!r}, which is taken by {spec.origin or spec}. "
                "Rename that module, or move it into a package."
            )
    sys.path.insert(0, str(_ROOT))


def main() -> int:
    """The `cyclegan-runner` command."""
    from main import main as run

    return run()


_claim_names()
