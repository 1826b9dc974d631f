"""scripts/setup picks a Python that TensorFlow supports."""

import shutil
import sys
from pathlib import Path

import pytest
from support.launch import BIN, ROOT, call, main

# Stands in for a Python that is too new. The script asks for the version, and for nothing else.
TOO_NEW = f"""#!/bin/sh
[ "$1" = --version ] && echo Python 3.15.0 && exit
exec {sys.executable} -c "import sys; sys.version_info = (3, 15, 0); exec(sys.argv[1])" "$2"
"""
NO_VENV = f"""#!/bin/sh
[ "$1" = -m ] && touch "$(basename "$0")-was-chosen" && exit 1
exec {sys.executable} "$@"
"""


@pytest.fixture
def setup():
    """Runs the script with only the given Pythons on the path."""
    shutil.copytree(ROOT / "scripts", "scripts")
    Path("bin").mkdir()
    for tool in ("bash", "basename", "cat", "dirname", "touch"):
        Path("bin", tool).symlink_to(shutil.which(tool))

    def run(pythons):
        for name, text in pythons.items():
            Path("bin", name).write_text(text)
            Path("bin", name).chmod(0o755)
        return main(program=["scripts/setup"], env={"PATH": str(Path("bin").absolute()), "PYTHON": ""}, expected=2)

    return run


def test_a_python_that_is_too_new_is_refused_or_passed_over(setup):
    assert "Python 3.11 to 3.14 is needed, and python3 is Python 3.15.0" in setup({"python3": TOO_NEW})
    assert "apt install python3-venv" in setup({"python3.12": NO_VENV}) and Path("python3.12-was-chosen").exists()


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_the_locks_have_wheels_for_each_python(version):
    locks = [f"--requirements={ROOT}/requirements/{name}.txt" for name in ("run", "dev", "gpu")]
    flags = ["--dry-run", "--quiet", "--no-deps", "--only-binary=:all:", "--target=nowhere"]
    call(BIN / "uv", "pip", "install", *flags, f"--python-version={version}", *locks)
