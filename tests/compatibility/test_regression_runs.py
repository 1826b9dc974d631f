"""Runs of regression, in 2.5-D with alignment and in 3-D with regions. Never make this fixture anew.

The archive is a working folder: `data`, two finished runs of two epochs, and in `out` a result of each one's model.
"""

import shutil

import nibabel
import numpy as np
import pytest
from support.launch import ROOT, Run, assert_identical, build, command


@pytest.mark.parametrize("name", ["slices", "volume"])
def test_it_translates_and_resumes(name, no_report):
    shutil.unpack_archive(ROOT / "tests/fixtures/regression-1/runs.tar.xz")
    run = Run(f"experiments/{name}")
    assert command("translate", run.path, "data/testA", "--out", "again") == 0
    then, now = (nibabel.load(f"{folder}/p4.nii.gz").get_fdata() for folder in (f"out/{name}", "again"))
    np.testing.assert_allclose(now, then, atol=1)

    losses, trainer = run.losses, build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(trainer.state(), run.arrays("epoch-0001"))
    trainer.train()
    np.testing.assert_allclose(list(run.losses.values()), list(losses.values()), rtol=0.02)
