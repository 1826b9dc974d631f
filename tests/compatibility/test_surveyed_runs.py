"""Runs of `--data` and `--minutes`, with model cards of format 2. Never make these fixtures anew.

Each archive is a working folder: `data`, a finished run of two epochs, and in `out` a result of its model.
"""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
from support.files import noise
from support.launch import ROOT, Run, assert_identical, build, command

import cyclegan_runner as cr


def unpack(name):
    shutil.unpack_archive(ROOT / f"tests/fixtures/surveyed-1/{name}.tar.xz")
    return Run("experiments/stored")


@pytest.mark.parametrize("name", ["scans", "scenes"])
def test_it_resumes_with_its_choices_its_split_and_its_schedule(name, no_report):
    run = unpack(name)
    losses, held = run.losses, json.loads((run.path / "survey.json").read_text())["held_out"]
    trainer = build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(trainer.state(), run.arrays("epoch-0001"))
    assert trainer.data_loader.held_out_cases() == held
    trainer.train()
    np.testing.assert_allclose(list(run.losses.values()), list(losses.values()), rtol=1e-3, atol=1e-5)


def test_its_model_stacks_a_patient_s_files():
    assert command("translate", unpack("scans").path, "data/p0", "--out", "again") == 0
    then, now = (nibabel.load(Path(folder, "t1.nii.gz")) for folder in ("out", "again"))
    np.testing.assert_allclose(now.get_fdata(), then.get_fdata(), atol=1)
    assert b"Synthetic CT" in now.header["descrip"].item()


def test_its_model_keeps_each_band_s_range_offset_and_name():
    assert command("translate", unpack("scenes").path, "data/trainA", "--out", "again") == 0
    with rasterio.open("out/A.tif") as then, rasterio.open("again/A.tif") as now:
        np.testing.assert_allclose(now.read().astype(int), then.read(), atol=1)
        assert (now.offsets, now.descriptions) == ((-0.1, -0.1), ("B04", "B08"))


def test_a_card_that_says_not_to_carry_detail_over():
    model, pixels = cr.load(ROOT / "tests/fixtures/surveyed-1/unlike-pairs.keras"), noise((64, 64, 3))
    np.testing.assert_array_equal(model(pixels), model(pixels, "trained"))
