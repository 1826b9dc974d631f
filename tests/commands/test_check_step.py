"""`check --step`, against what a real run then does."""

import re
from pathlib import Path

import pytest
from support.launch import TINY, TOY, command, main, train

from cyclegan_runner._internal.running.trial import measures

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
UNREPEATABLE = """
import itertools
from toy import Toy, ToyTrainer

gains = itertools.count(1)

def build(config, data_loader):
    model, gain = Toy(config), next(gains)
    plain = model.losses
    model.losses = lambda batch, rng: ({"fit": gain * plain(batch, rng)[0]["fit"]}, None)
    return model, ToyTrainer
"""


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(measures, "_STEP_SECONDS", 1)


def size_after(words, text):
    number, unit = re.search(rf"{words} ([\d.]+) (\w+)", text).groups()
    return float(number) * UNITS[unit]


def test_time_and_disk_are_those_of_the_run(capsys, no_report):
    """Each step waits a tenth of a second for its sample."""
    slow = ["dataset.data_loader.options.pause=0.1", "dataset.data_loader.num_proc=1", "trainer.steps_per_epoch=600"]
    big = ["model.options.width=100000", "trainer.num_epochs=25", "trainer.keep_checkpoint_freq=10"]
    assert command("check", "--step", "--cpu", "--config", TOY, *big, *slow) == 0
    printed = capsys.readouterr().out
    assert not Path("experiments").exists() and "for 15,000 steps" in printed and "Losses: within" in printed
    assert 0.05 < float(re.search(r"Speed: ([\d.]+) s", printed)[1]) < 0.3

    run = train(*big, "trainer.steps_per_epoch=1", config=TOY)
    used = sum(file.stat().st_size for file in run.path.rglob("*") if "source" not in file.parts)
    assert used <= size_after("Disk: up to", printed) < 1.5 * used


def test_losses_that_differ_from_the_cpu_s_are_a_problem(capsys):
    Path("toy.py").write_text(TOY.with_name("toy.py").read_text())
    Path("unrepeatable.py").write_text(UNREPEATABLE)
    assert command("check", "--step", "--cpu", "--config", TOY, "model.structure=unrepeatable.py:build") == 2
    assert "with plain layers on the CPU" in capsys.readouterr().err


def test_device_flags_need_step(capsys):
    assert command("check", "--gpus", 2) == 2
    assert "--step" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "flags", "ranks"),
    [(TOY, [], 2), (TINY, ["--gpus", 2, "--cpu"], 0)],
)
@pytest.mark.slow
def test_several_devices_time_the_all_reduce(config, flags, ranks):
    output = main("check", "--step", "--config", config, *flags, ranks=ranks)
    assert output.count("All-reduce: ") == output.count("Losses: within") == output.count("All is well") == 1
    assert (
        size_after("ms for", output) == pytest.approx(4 * 2 * (8739 + 845), rel=0.01) if flags else "80 bytes" in output
    )
