import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.launch import ROOT


@pytest.fixture(scope="session")
def needs():
    def check(*programs, root=False):
        if missing := [program for program in programs if not shutil.which(program)]:
            pytest.skip(f"needs {', '.join(missing)}")
        if root and os.geteuid():
            pytest.skip("needs root")

    return check


@pytest.fixture(scope="session")
def environment_with(tmp_path_factory):
    """A second environment, so that the project's own keeps its Gloo-only Horovod. Returns its bin folder."""

    def build(*flags):
        folder = tmp_path_factory.mktemp("environment")
        for name in ("scripts", "requirements", "cyclegan_runner/_internal/services/cluster"):
            shutil.copytree(ROOT / name, folder / name)
        subprocess.run([folder / "scripts/setup"], check=True)
        env = os.environ | {"VIRTUAL_ENV": str(folder / ".venv")}
        subprocess.run([folder / "scripts/install-horovod", *flags], check=True, env=env)
        return Path(folder / ".venv/bin")

    return build
