"""Real launches of main.py, and the folders that they leave."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
TINY, TOY, PLUGINS = (ROOT / "tests/plugins" / name for name in ("tiny.yml", "toy.yml", "toy.py"))
PAIRS = [f"dataset.train_{domain}={ROOT}/datasets/demo/test{domain.upper()}" for domain in "ab"]
CAPPED_PYTHON = ["prlimit", f"--data={500 << 20}", "env", "OPENBLAS_NUM_THREADS=1", sys.executable]
FIXTURE_RUN = ROOT / "tests/fixtures/run-format-1"


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return path


def call(*words):
    subprocess.run(list(map(str, words)), check=True)


def wait_until(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Run:
    def __init__(self, path):
        self.path = Path(path).absolute()

    @property
    def status(self):
        return json.loads((self.path / "status.json").read_text())

    @property
    def rows(self):
        text = file.read_text() if (file := self.path / "metrics.jsonl").exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @property
    def losses(self):
        return {row["step"]: [value for key, value in row.items() if key.startswith("loss/")] for row in self.rows}

    @property
    def checkpoints(self):
        return sorted(path.name for path in self.path.glob("checkpoints/[!.]*"))

    def arrays(self, checkpoint):
        files = list((self.path / "checkpoints" / checkpoint).glob("*.safetensors"))
        assert files, f"no checkpoint {checkpoint} among {self.checkpoints}"
        return {f"{file.stem}/{key}": array for file in files for key, array in load_file(file).items()}


def assert_identical(first, second):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)


class Launch:
    """Each is marked in its environment, so that the processes that it detaches can be found."""

    _all: ClassVar = []

    def __init__(self, *arguments, ranks=0, program=None, cwd=None, env=None):
        launcher = [BIN / "horovodrun", "--gloo", "-np", ranks] if ranks else []
        program = [sys.executable, ROOT / "main.py"] if program is None else program
        self._mark = uuid.uuid4().hex
        self._output = Path(tempfile.mkstemp(prefix="launch-")[1])
        environment = os.environ | {"TEST_LAUNCH": self._mark, "PATH": f"{BIN}:{os.environ['PATH']}"} | (env or {})
        environment.pop("TF_CPP_MIN_LOG_LEVEL")  # This process has set it; a user's shell has not.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each launch compiles the project anew.
        command = [str(word) for word in (*launcher, *program, *arguments, *["--horovod"] * bool(ranks))]
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=cwd, env=environment, start_new_session=True
            )
        self._all.append(self)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def wait(self, expected=None, seconds=400):
        """Returns the output. No process may be left."""
        status = self.process.wait(seconds)
        assert expected is None or status == expected, f"exit status {status}\n{self.output}"
        wait_until(lambda: not self.processes(), 60, f"all processes to end\n{self.output}")
        return self.output

    def reach(self, run, step):
        def reached():
            assert self.process.poll() is None, self.output
            return any(row["step"] >= step for row in run.rows)

        wait_until(reached, 300, f"step {step}")
        return self

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_LAUNCH") == self._mark:
                    found.append(process)
        return found

    def kill(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()

    @classmethod
    def end_all(cls):
        while cls._all:
            launch = cls._all.pop()
            launch.kill()
            launch.process.wait()
            launch._output.unlink()


def main(*arguments, expected=0, **options):
    return Launch(*arguments, **options).wait(expected)


def build(*overrides, config=TINY, checkpoint=0):
    """In this process, through the public calls."""
    from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader
    from cyclegan_runner.utils.config import process_config

    settings = process_config(config, False, 1, checkpoint, overrides=overrides, cpu=True)
    return build_model_and_trainer(settings, get_data_loader(settings))[1]


def train(*overrides, **options):
    trainer = build(*overrides, **options)
    trainer.train()
    return Run(Path(trainer.config.exp.experiment_dir, trainer.config.exp.name))


def command(*arguments):
    """A command other than training, in this process. Returns its exit status."""
    from cyclegan_runner._internal.entry.commands.cli import run_command

    return run_command([str(word) for word in arguments], train=None)
