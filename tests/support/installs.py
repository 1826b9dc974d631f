"""Environments with the project installed. They borrow all other packages from the tests' own, and so are quick."""

import sys
import sysconfig

from support.launch import BIN, ROOT, call


def install(folder, editable=False):
    """Returns the new environment's Python."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    if editable:
        source = ["--no-build-isolation", "--editable", ROOT]
    else:
        call(BIN / "uv", "build", "--quiet", "--no-build-isolation", "--python", python, "--out-dir", folder, ROOT)
        source = folder.glob("*.whl")
    call(python, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", *source)
    return python
