"""An ASCII locale, and systems other than Linux."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from support.launch import ROOT, TINY, Run, main

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
CONFIG = f"""# Zoë's run
extends: {TINY}
exp: {{name: zoë}}
dataset: {{path: données}}
trainer: {{num_epochs: 1, steps_per_epoch: 1}}
"""
FROM_PYTHON = r"""
import sys, cyclegan_runner as cr
assert sys.getfilesystemencoding() == "ascii"
run = cr.train("zo\xeb.yml", {"exp.experiment_dir": __import__("os").path.abspath("r\xe9sultats")})
assert cr.open_run("r\xe9sultats/zo\xeb").config.exp.name == run.config.exp.name == "zo\xeb"
"""
ELSEWHERE = """
import runpy, signal, sys, zoneinfo
sys.path.insert(0, {root!r})
sys.platform = {system!r}
del signal.SIGUSR1, signal.SIGHUP
sys.modules["fcntl"] = sys.modules["resource"] = None
"""


@pytest.fixture
def folder():
    shutil.copytree(ROOT / "datasets/demo", "Zoë/données")
    for file in list(Path("Zoë/données").glob("*/*")):
        file.rename(file.with_name(f"ë{file.name}"))
    Path("Zoë/zoë.yml").write_text(CONFIG, encoding="utf-8")
    return Path("Zoë")


def test_a_command_reads_and_writes_utf8(folder):
    said = main("--config", "zoë.yml", "exp.experiment_dir=résultats", "--print-config", env=ASCII, cwd=folder)
    config = yaml.safe_load(said)
    assert (config["exp"]["name"], config["exp"]["experiment_dir"]) == ("zoë", "résultats")
    assert config["dataset"]["path"] == "données"
    assert "Zoë/nö.yml" in main("--config", "Zoë/nö.yml", env=ASCII, expected=2)


def test_python_reads_and_writes_utf8(folder):
    main(program=[sys.executable, "-c", FROM_PYTHON], env=ASCII | {"PYTHONPATH": str(ROOT)}, cwd=folder)
    run = Run(folder / "résultats/zoë")
    assert run.status["state"] == "finished" and list(run.path.rglob("events.out.*"))
    stored = (run.path / "config.yml").read_text(encoding="utf-8")
    assert "name: zoë" in stored and "Zoë/résultats" in stored


@pytest.mark.parametrize(("system", "name"), [("darwin", "macOS"), ("win32", "Windows")])
def test_another_system_gets_one_line(system, name):
    def said(code, expected):
        script = ELSEWHERE.format(root=str(ROOT), system=system) + code
        return main(program=[sys.executable, "-c", script], expected=expected).splitlines()

    problem = f"cyclegan-runner needs Linux, and this is {name}."
    for command in (
        f"runpy.run_path('{ROOT}/main.py', run_name='__main__')",
        "import cyclegan_runner as c; sys.exit(c.main())",
    ):
        [line] = said(command, 2)
        assert line.startswith(f"error: {problem}")
    for use in ("import cyclegan_runner as cr; cr.train()", "import model_trainer_builder"):
        assert said(use, 1)[-1].startswith(f"OSError: {problem}")
