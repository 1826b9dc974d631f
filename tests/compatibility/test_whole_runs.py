"""Whole runs as earlier commits wrote them. Never make these fixtures anew.

Each archive is a working folder: `my.yml`, its `data`, a finished run of two epochs, what `translate` wrote in `out`,
and what `evaluate --json` printed in `scores.json`. Frozen networks are sparse stand-ins, to compress.
"""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from support.launch import ROOT, Run, assert_identical, build, command

import cyclegan_runner as cr

INPUTS = {"8218dd7/painter": "data/testA", "8218dd7/regression": "data/p0", "8218dd7/pairs": "data/test"}
INPUTS |= {f"9da1f78/{name}": "data/testA" for name in ("looks", "neighbours", "faithful", "enlarging")}
SLOW = ("9da1f78/looks", "9da1f78/neighbours")
pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in INPUTS]
)


@pytest.fixture
def run(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/written-by-{name}.tar.xz")
    return Run("experiments/stored")


def pixels_of(path):
    return np.asarray(nibabel.load(path).dataobj if ".nii" in path.name else Image.open(path), int)


def of_the_model(scores):
    """At 8218dd7, the baselines for pairs were not fitted to the training data, and the intervals not Student's."""
    kept = {key: value for key, value in scores.items() if "baseline_" not in key or "kid" in key}
    return {key: value for key, value in kept.items() if isinstance(value, int | float) and not key.endswith("_ci95")}


def test_it_opens_and_resumes_with_all_its_state(run, no_report, capsys):
    assert cr.open_run(run.path).state == "finished"
    rows, held = run.rows, json.loads((run.path / "survey.json").read_text())["held_out"]
    log = (run.path / "train.log").read_text()
    trainer = build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(trainer.state(), run.arrays("epoch-0001"))
    assert trainer.data_loader.held_out_cases() == held
    trainer.train()
    for then, now in zip(rows, run.rows, strict=True):
        measured = {key: value for key, value in of_the_model(then).items() if key.startswith(("loss/", "eval/"))}
        assert {key: now[key] for key in measured} == pytest.approx(measured, rel=0.02, abs=1e-4)
    warnings = [line.partition("warning: ")[2] for line in capsys.readouterr().err.splitlines()]
    assert not [each for each in warnings if each not in log]


def test_it_translates_as_it_did_and_knows_its_results(run, name, capsys):
    assert command("translate", run.path, INPUTS[name], "--out", "again") == 0
    results = list(Path("out").glob("[!.]*"))
    assert results
    for then in results:
        np.testing.assert_allclose(pixels_of(Path("again", then.name)), pixels_of(then), atol=1)
    assert command("translate", run.path, INPUTS[name], "--out", "out", "--skip-existing") == 0
    assert f"Skipping {len(results)} that" in capsys.readouterr().out


def test_it_gets_the_scores_that_it_got(run, name, request):
    if name.endswith("painter"):
        request.getfixturevalue("weights")
    then, now = json.loads(Path("scores.json").read_text())["a2b"], cr.evaluate(run.path)["a2b"]
    if cases := then.pop("cases", None):
        assert [row["case"] for row in now["cases"]] == [row["case"] for row in cases]
    assert {key: now[key] for key in of_the_model(then)} == pytest.approx(of_the_model(then), rel=0.01, abs=1e-3)


def test_it_exports(run):
    assert command("export", run.path, "--out", "model.onnx") == 0 and Path("model.onnx").stat().st_size
