"""The wheel, an install from git, and the image: each used from an empty folder."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.launch import BIN, ROOT, TINY, Run, main

pytestmark = pytest.mark.slow
SHORT = ["trainer.num_epochs=1", "trainer.steps_per_epoch=2"]


def call(*words):
    subprocess.run(list(map(str, words)), check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_from_an_empty_folder(source, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", venv)
    if source == "wheel":
        call(BIN / "uv", "build", "--wheel", "--out-dir", venv, ROOT)
        [wheel] = venv.glob("*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
        assert {name for name in tops if not name.endswith(".dist-info")} == {"cyclegan_runner"}
        call(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, wheel)
    else:
        call(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, "-r", ROOT / "requirements/run.txt")
        call(venv / "bin/pip", "install", f"git+file://{ROOT}")
    installed = {"program": ["cyclegan-runner"], "env": {"PATH": f"{venv / 'bin'}:{os.environ['PATH']}"}}

    assert "cyclegan-runner translate" in main(*SHORT, **installed)
    main("translate", "demo", ROOT / "datasets/demo/testA", "--out", "out", **installed)
    assert len(list(Path("out").iterdir())) == 60
    assert "cyclegan-runner install-horovod" in main("--horovod", expected=2, **installed)
    main("install-horovod", **installed)
    main("-np", 2, "cyclegan-runner", "--horovod", "--config", TINY, **installed | {"program": ["horovodrun"]})
    assert Run("experiments/tiny").status["state"] == "finished"

    python = {"program": [venv / "bin/python", "-c", "import cyclegan_runner; from utils.config import process_config"]}
    main(**python)
    Path("utils.py").touch()
    assert "taken by" in main(expected=1, **python)


def test_the_dockerfile_passes_hadolint(needs):
    needs("hadolint")
    assert main(ROOT / "Dockerfile", program=["hadolint"]) == ""


def test_the_cpu_image(needs, tmp_path):
    """On a base made here, so that no image registry is needed."""
    needs("buildah", "debootstrap", root=True)
    buildah = ["buildah", "--root", tmp_path / "images", "--runroot", tmp_path / "state", "--storage-driver", "vfs"]
    sources = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)"], text=True).split()
    mirror = next(uri for uri in sources if uri.rstrip("/").endswith("/debian"))
    call("debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", "base", mirror)
    shutil.copytree("/usr/local/share/ca-certificates", "base/usr/local/share/ca-certificates", dirs_exist_ok=True)
    call("chroot", "base", "update-ca-certificates")
    call(*buildah, "from", "--name", "base", "scratch")
    call(*buildah, "add", "--quiet", "base", "base", "/")
    call(*buildah, "config", "--env", "PIP_CERT=/etc/ssl/certs/ca-certificates.crt", "base")
    call(*buildah, "commit", "--quiet", "--rm", "base", "base")

    cache = Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cyclegan-runner"
    )  # Horovod, built before.
    options = ["--isolation", "chroot", "--pull-never", "--volume", f"{cache}:/root/.cache/cyclegan-runner"]
    call(*buildah, "bud", *options, "--build-arg", "CPU_BASE=base", "--target", "cpu", "--tag", "runner", ROOT)
    call(*buildah, "from", "--pull-never", "--name", "runner", "runner")
    train = " ".join(["horovodrun -np 2 python /opt/runner/main.py --horovod", *SHORT])
    script = f"id -u && {train} && ls experiments/demo/models/*"
    output = main("run", "--isolation", "chroot", "runner", "sh", "-c", script, program=buildah)
    assert "10001" in output and "a2b.keras" in output
    shutil.rmtree(tmp_path / "images")
