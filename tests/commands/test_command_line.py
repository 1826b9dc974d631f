"""What a person sees and finds after a run, and after a mistake."""

import io
import json
import os
import pty
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image
from support.bot import Bot
from support.launch import FIXTURE_RUN, ROOT, TINY, TOY, Launch, Run, main

from cyclegan_runner._internal.running.launch.snapshot import snapshot


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with Bot() as bot:
        job = Launch("trainer.num_epochs=2", "trainer.steps_per_epoch=2", cwd=folder, env=bot.environment)
        return Run(folder / "experiments/demo"), job.wait(0).splitlines(), job.process.pid, bot


def test_the_demo_s_output(demo):
    _, lines, pid, _ = demo
    assert lines[0] == f"demo: host {socket.gethostname()}, folder experiments/demo, pid {pid}"
    assert re.fullmatch(r"epoch 2/2, step 4: adversarial .*, [\d.]+ images/s, 0 s left", lines[8])
    assert lines[1] == "A: 336 PNG image(s) of 64×64; 3 channel(s) of uint8, from 0 to 255."
    assert "samples/epoch-0002.png" in lines[-1] and any("horovodrun -np 4" in line for line in lines)
    assert not re.search(r"(?i)warning|absl|\.cc:", "\n".join(lines))


def test_the_demo_s_folder_and_messages(demo):
    run, _, pid, bot = demo
    expected = (
        "train.log logs/rank-0.log report.html samples/epoch-0002.png models/final/a2b.keras models/final/b2a.keras"
    )
    assert all((run.path / name).stat().st_size for name in expected.split())
    assert run.status.items() >= {"format": 1, "state": "finished", "step": 4, "epoch": 2, "error": None}.items()
    assert run.status["ranks"] == [{"rank": 0, "host": socket.gethostname(), "pid": pid}]
    assert list(run.rows[-1])[:6] == ["step", "epoch", "time", "lr", "images_per_second", "loss/adversarial"]
    assert json.loads((run.path / "environment.json").read_text())["packages"]["keras"].startswith("3.")
    assert bot.headlines == ["demo started", "demo finished"]
    assert Image.open(io.BytesIO(bot.messages[1]["photo"])).size == Image.open(run.path / "samples/epoch-0002.png").size


def test_the_snapshot_runs_and_the_saved_config_is_a_config(demo):
    run = demo[0]
    saved = yaml.safe_load((run.path / "config.yml").read_text())
    copy = run.path.parents[1] / saved["exp"]["source_dir"] / "main.py"
    printed = yaml.safe_load(
        main("--config", run.path / "config.yml", "--print-config", program=[sys.executable, copy])
    )
    # The snapshot has no demo data, and so cannot tell that it is public.
    assert printed == saved | {
        "exp": saved["exp"] | {"source_dir": None},
        "notify": saved["notify"] | {"private": True},
    }


def test_what_a_snapshot_leaves_out(monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOKEN", "1:secret-token")
    kept = ["job.sh", "main.py", "models/net.py"]
    left_out = [".env", ".git/config", "prod.env", "my-python/pyvenv.cfg", "my-python/lib/a.py", "photos/list.txt"]
    left_out += ["datasets/a.json", "models/__pycache__/a.py", "models/old/config.yml", "models/old/status.json"]
    left_out += ["ward/IM0001", "ward/patients.json", "ward/notes.py", "patients.json", "IM0002", "models/ids.txt"]
    for name in (*kept, *left_out):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("export TELEGRAM_TOKEN=1:secret-token")
    Path("big.json").write_bytes(bytes(2_000_000))
    target = Path("models/run/source/now")
    snapshot(target, set(), {Path("photos")}, root=Path.cwd())
    assert sorted(str(path.relative_to(target)) for path in target.rglob("*") if path.is_file()) == kept
    assert "secret-token" not in (target / "job.sh").read_text()


def test_a_snapshot_runs_on_a_disk_without_links(monkeypatch):
    def refuse(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    snapshot(Path("run/source/now"), set(), set())
    assert "horse2zebra" in main("configs", program=[sys.executable, "run/source/now/main.py"])


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    arguments = ["--config", TOY, "trainer.steps_per_epoch=20", "dataset.data_loader.options.pause=0.1"]
    process = subprocess.Popen(
        [sys.executable, ROOT / "main.py", *arguments],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # How a terminal says that its program has ended.
        while True:
            shown += os.read(screen, 4096)
    assert process.wait() == 0 and "━" in shown.decode() and "images/s" in shown.decode()


def test_an_ascii_locale():
    Path("mine.yml").write_text("exp: {name: zoë}", encoding="utf-8")
    narrow = {"env": {"PYTHONIOENCODING": "ascii"}}
    assert "name: zoë" in main("--config", "mine.yml", "--print-config", **narrow)
    assert "flat emoji" in main("configs", **narrow)


def test_print_model():
    assert "a2b: 11,378,179 parameters" in main("--config", "horse2zebra", "--print-model")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--help"], 0, "--chkpt"),
        (["--version"], 0, "cyclegan-runner 0."),
        (["configs"], 0, "horse2zebra"),
        (["status", FIXTURE_RUN], 0, "finished"),
        (["stop", FIXTURE_RUN], 0, "is not running"),
        (["stop", "nothing"], 2, "nothing is not a run folder"),
        (["trainer.batchsize=2"], 2, "Did you mean trainer.batch_size?"),
        (["--chkpts", "1"], 2, "Did you mean --chkpt?"),
        (["transalte"], 2, "Did you mean translate?"),
        (["--horovod", "--gpus", "2"], 2, "horovodrun -np 2"),
        (["--config", TINY, "--chkpt", "latest"], 2, "has no whole checkpoint"),
        (["--config", "horse2zebra"], 2, "download horse2zebra"),
        (["dataset.path=elsewhere"], 2, "toy settings"),
        (["model.structure=stargan"], 2, "cut, fastcut, cyclegan, faithful"),
        (["translate", "nothing", "x", "--out", "y"], 2, "not a run folder"),
    ],
)
def test_quick_answers_need_no_tensorflow_and_write_nothing(arguments, status, expected):
    output = main(*arguments, expected=status, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert expected in output and "Traceback" not in output
    assert not re.search(r"\| +(tensorflow|keras)$", output, re.MULTILINE) and not list(Path().iterdir())


def test_a_forgotten_horovod_flag_is_refused():
    output = main("--gloo", "-np", 2, sys.executable, ROOT / "main.py", program=["horovodrun"], expected=1)
    assert output.count("Add --horovod") == 1 and not list(Path().iterdir())
