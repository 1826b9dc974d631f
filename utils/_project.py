"""Where the program's own files are, in a clone, a source snapshot or an installed wheel."""

import sys
from pathlib import Path

VERSION = "0.1.0"
ROOT = Path(__file__).resolve().parent.parent
CONFIGS = ROOT / "configs"
DEMO_CONFIG = CONFIGS / "config.yml"
DEMO_DATA = ROOT / "datasets" / "demo"


def program() -> str:
    """How this program was started, for messages that suggest a command."""
    return "cyclegan-runner" if Path(sys.argv[0]).name == "cyclegan-runner" else "python main.py"


def horovod_installer() -> str:
    return "./scripts/install-horovod" if (ROOT / "scripts").is_dir() else "cyclegan-runner install-horovod"
