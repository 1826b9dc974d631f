"""A regression with Muon, a learnt uncertainty and a summary of its inputs. Never make this fixture anew.

The archive is a working folder: `data`, a finished run of two epochs, and in `out` its model's result and map.
"""

import shutil

import nibabel
import numpy as np
from support.files import noise, write_nifti
from support.launch import ROOT, Run, assert_identical, build, command


def test_it_translates_names_a_stranger_and_resumes(no_report, capsys):
    shutil.unpack_archive(ROOT / "tests/fixtures/uncertain-1/run.tar.xz")
    run = Run("experiments/tiny")
    write_nifti("stranger.nii", noise((20, 24, 9), "int16", 0, 900))
    assert (
        command("translate", run.path, "data/testA/p5.nii.gz", "stranger.nii", "--out", "again", "--uncertainty") == 0
    )
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "warning" in line]
    assert "stranger.nii is unlike" in warning
    for name in ("p5.nii.gz", "p5_uncertainty.nii.gz"):
        np.testing.assert_allclose(*(nibabel.load(f"{at}/{name}").get_fdata() for at in ("again", "out")), atol=1)

    losses, trainer = run.losses, build(config=None, checkpoint=run.path / "checkpoints/epoch-0001")
    assert_identical(trainer.state(), run.arrays("epoch-0001"))
    trainer.train()
    np.testing.assert_allclose(list(run.losses.values()), list(losses.values()), rtol=0.02)
