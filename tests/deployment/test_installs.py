"""The wheel and an install from git, each used from an empty folder."""

import os
import sys
from pathlib import Path

import pytest
from support.launch import BIN, ROOT, TINY, Run, call, main

pytestmark = pytest.mark.slow
SHORT = ["trainer.num_epochs=1", "trainer.steps_per_epoch=2"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_from_an_empty_folder(source, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    call(sys.executable, "-m", "venv", venv)
    if source == "wheel":
        call(BIN / "uv", "build", "--wheel", "--out-dir", venv, ROOT)
        [wheel] = venv.glob("*.whl")
        call(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, wheel)
    else:
        call(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, "-r", ROOT / "requirements/run.txt")
        call(venv / "bin/pip", "install", f"git+file://{ROOT}")
    installed = {"program": ["cyclegan-runner"], "env": {"PATH": f"{venv / 'bin'}:{os.environ['PATH']}"}}

    assert "cyclegan-runner translate" in main(*SHORT, **installed)
    main("translate", "demo", ROOT / "datasets/demo/testA", "--out", "out", **installed)
    assert len(set(Path("out").iterdir()) - {Path("out/.results")}) == 60
    assert "cyclegan-runner install-horovod" in main("--horovod", expected=2, **installed)
    main("install-horovod", **installed)
    main("-np", 2, "cyclegan-runner", "--horovod", "--config", TINY, **installed | {"program": ["horovodrun"]})
    assert Run("experiments/tiny").status["state"] == "finished"
