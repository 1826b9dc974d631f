"""Whole runs as a release wrote them. Never make these fixtures anew: they stand for what users have stored.

Each archive is a working folder: `my.yml`, its `data`, a finished run of two epochs, and in `out` what that release's
`translate` made of `data/testA`. The projected run's frozen network is a sparse stand-in, so that it compresses.
"""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from support.launch import ROOT, Run, assert_identical, build, command

RUNS = {"photo": "stored", "projected": "stored", "nifti": "stored", "sweep": "stored/seed=1"}


def unpack(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/written-by-2f3ed1e/{name}.tar.xz")
    return Run(Path("experiments", RUNS[name]))


def pixels_of(path):
    return np.asarray(nibabel.load(path).dataobj if ".nii" in path.name else Image.open(path), int)


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_with_all_its_state_to_the_losses_of_the_release(name, no_report):
    run = unpack(name)
    losses, stored = run.losses, run.arrays("epoch-0001")
    trainer = build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(trainer.state(), stored)
    trainer.train()
    assert run.status["state"] == "finished" and list(run.path.glob("superseded/*/checkpoints/epoch-0002"))
    np.testing.assert_allclose(list(run.losses.values()), list(losses.values()), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_it_translates_as_the_release_did_and_is_compared(name, capsys):
    run = unpack(name)
    for number, model in enumerate((run.path, run.path / "checkpoints/epoch-0002")):
        as_then = ["--scale", "trained", "--format", "png"]
        assert command("translate", model, "data/testA", "--out", number, *as_then) == 0
        for then in Path("out").glob("[!.]*"):
            # That release clipped values to the model's range after resizing, so those outside it rang a little.
            assert np.abs(pixels_of(Path(str(number), then.name)) - pixels_of(then)).max() <= (
                9 if name == "nifti" else 1
            )
    capsys.readouterr()
    assert command("compare", "experiments/stored") == 0 and "finished" in capsys.readouterr().out


def test_a_sweep_is_known_as_done(capsys):
    unpack("sweep")
    assert command("sweep", "--config", "my.yml", "exp.seed=0,1", "evaluation.freq=0") == 0
    assert "All 2 run(s) have finished" in capsys.readouterr().out
