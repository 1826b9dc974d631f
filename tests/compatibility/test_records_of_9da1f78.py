"""Verdicts, test scores, folds, paces, public records and second inputs, as stored at 9da1f78. Never make them anew."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from support.launch import ROOT, Run, build, command

import cyclegan_runner as cr
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.folder import RunFolder


def unpacked(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/written-by-9da1f78/{name}.tar.xz")
    return Run("experiments/stored")


def test_a_card_s_verdict_and_enlargement_count(capsys):
    run = unpacked("enlarging")
    assert command("translate", run.path, "data/testA/p20.nii.gz", "--out", "again") == 0
    assert "worse than a linear fit" in capsys.readouterr().err
    result = nibabel.load("again/p20.nii.gz")
    assert result.shape == (32, 32, 6) and result.header.get_zooms() == (1, 1, 2)


def test_held_out_cases_are_known_by_their_digests():
    run = unpacked("enlarging")
    held = json.loads((run.path / "survey.json").read_text())["held_out"]["val"]
    for file in list(Path("data").glob("train?/*")):
        file.rename(file.with_name(f"new-{file.name}"))
    loader = build(config=None, checkpoint=run.path / "checkpoints/epoch-0001").data_loader
    assert held and [name.replace("new-", "") for name in loader.held_out_cases()["val"]] == held


@pytest.mark.parametrize("name", ["enlarging", "folds"])
def test_stored_test_scores_are_compared_without_the_data(name):
    run, then = unpacked(name), json.loads(Path("scores.json").read_text())["a2b"]
    shutil.rmtree("data")
    assert json.dumps(then["mae"]) in json.dumps(cr.compare([run.path], test=True))


def test_folds_still_are_one_model():
    run = unpacked("folds")
    assert command("translate", run.path, "data/trainA/p0.nii.gz", "--out", "again") == 0
    then, now = (nibabel.load(f"{folder}/p0.nii.gz").get_fdata() for folder in ("out", "again"))
    np.testing.assert_allclose(now, then, atol=1)
    assert cr.evaluate(run.path)["a2b"]["mae"] == pytest.approx(
        json.loads(Path("scores.json").read_text())["a2b"]["mae"], rel=0.01
    )


def test_a_resume_repeats_the_stored_pace(no_report):
    run = unpacked("minutes")
    then = [(row["step"], row["epoch"], row["lr"]) for row in run.rows]
    build(config=None, checkpoint=run.path / "checkpoints/epoch-0002").train()
    assert then[-1][0] == 2008 and [(row["step"], row["epoch"], row["lr"]) for row in run.rows] == then


def test_a_public_record_holds_until_a_file_changes():
    run = unpacked("looks")
    environment = run.path / "environment.json"
    environment.write_text(json.dumps(json.loads(environment.read_text()) | {"working_folder": str(Path.cwd())}))
    assert not is_private(RunFolder(run.path))
    shutil.copy("data/trainB/p1.png", "data/trainB/p0.png")
    assert is_private(RunFolder(run.path))


def test_second_inputs_can_still_be_chosen():
    """Each generator gives half its input, plus a tenth of its domain's one-hot vector or its reference's colour."""
    unpacked("second-inputs")
    grey, white = (np.full((16, 16, 3), level, "uint8") for level in (128, 255))
    np.testing.assert_allclose(cr.load("of_domains.keras")(grey, domain=1)[0, 0], [128, 140, 128], atol=1)
    np.testing.assert_allclose(cr.load("like_a_reference.keras")(grey, reference=white)[0, 0], 140, atol=1)
