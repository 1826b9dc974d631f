"""Where the program's own files are: in a clone, a source snapshot or an installed wheel."""

import os
import sys
from pathlib import Path

VERSION = "0.1.0"
PACKAGE = Path(__file__).resolve().parents[3]
CONFIGS = (PACKAGE / "configs").resolve()
ROOT = CONFIGS.parent  # A clone's top folder, to which the package has links. In a wheel, the package itself.
DEMO_CONFIG = CONFIGS / "config.yml"
AUTO_CONFIG = CONFIGS / "auto.yml"
DEMO_DATA = (PACKAGE / "datasets" / "demo").resolve()


def data_set_at(path: str, working_folder: Path = Path()) -> Path:
    """Returns the folder that `dataset.path` means. The demo's is found from any working folder."""
    is_demo_elsewhere = path == "datasets/demo" and not os.path.isdir(working_folder / path) and DEMO_DATA.is_dir()
    return DEMO_DATA if is_demo_elsewhere else working_folder / path


def program() -> str:
    """Returns the words that start this program, for messages that suggest a command."""
    return "cyclegan-runner" if ROOT == PACKAGE or Path(sys.argv[0]).name == "cyclegan-runner" else "python main.py"


def own_command() -> list[str]:
    """Returns the words that started this process, without the program's arguments."""
    return [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]


def horovod_installer() -> str:
    return "./scripts/install-horovod" if (ROOT / "scripts").is_dir() else "cyclegan-runner install-horovod"
