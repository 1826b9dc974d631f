"""Targets that are finer than their inputs: results have their size and spacing, in 2-D and 3-D."""

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from support.files import at, write_nifti
from support.launch import command
from support.scans import ct_of, mr_of, tissues
from support.surveys import auto, hills, scene

import cyclegan_runner as cr

pytestmark = pytest.mark.usefixtures("no_report")
SHORT = {"trainer.num_epochs": 1, "trainer.steps_per_epoch": 1, "model.generator.filters": 4}
FINE = np.array([[0, -1, 0, 30], [0.8, 0, -0.6, -7], [0.6, 0, 0.8, 5], [0, 0, 0, 1.0]])  # Oblique, and 1 mm.


def volume(seed, shape=(48, 48, 24)):
    return np.float32(600 + 150 * hills(seed, shape, 4))


def binned(values, factors):
    """Averages blocks, as thick slices do. Returns them, and where they lie if `values` lie at FINE."""
    blocks = values.reshape([each for side, n in zip(values.shape, factors, strict=True) for each in (side // n, n)])
    steps = np.array(factors, float)
    return blocks.mean(axis=(1, 3, 5)), FINE @ nibabel.affines.from_matvec(np.diag(steps), (steps - 1) / 2)


def test_results_have_the_target_s_resolution():
    def write(path, pixels, microns):
        options = {"imagej": True, "resolution": (1 / microns,) * 2, "metadata": {"unit": "um"}}
        tifffile.imwrite(at(path), np.uint16(8.0 * pixels), **options)

    for number in range(5):
        write(f"data/trainA/{number}.tif", gaussian_filter(scene(number, 64), 1)[::2, ::2], 1)
        write(f"data/trainB/{number}.tif", scene(number, 64), 0.5)
    run = cr.train(data="data", overrides=SHORT, cpu=True)
    write("in/coarser.tif", scene(9, 16), 2)
    Image.fromarray(np.uint16(8.0 * scene(9, 24))).save("in/unmeasured.png")
    assert command("translate", run.path, "in", "--out", "out") == 0
    with tifffile.TiffFile("out/coarser.tif") as result:
        assert (result.series[0].shape, result.pages[0].get_resolution()) == ((64, 64), (2, 2))
    assert Image.open("out/unmeasured.png").size == (48, 48)
    assert cr.load(run)(np.uint16(8.0 * scene(9, 20))).shape == (40, 40, 1)
    assert cr.evaluate(run)["a2b"]["mae"] < 150  # One step from the enlarged input.


def test_thick_slices_become_the_target_s_voxels_at_the_target_s_place():
    for number in range(5):
        write_nifti(f"data/trainA/p{number}.nii.gz", *binned(volume(number), (2, 1, 3 + number % 2)))
        write_nifti(f"data/trainB/p{number}.nii.gz", volume(number), FINE)
    run, truth = cr.train(data="data", overrides=SHORT, cpu=True), volume(9)
    coarse, affine = binned(truth, (2, 1, 2))
    coarse[0, 0, 0] = np.nan
    write_nifti("in/a.nii.gz", coarse, affine)
    write_nifti("b.nii", *binned(truth, (2, 1, 4)))
    SimpleITK.WriteImage(SimpleITK.ReadImage("b.nii"), "in/b.nrrd")
    assert command("translate", run.path, "in", "--out", "out") == 0
    SimpleITK.WriteImage(SimpleITK.ReadImage("out/b.nrrd"), "b.nii")
    for result in map(nibabel.load, ("b.nii", "out/a.nii.gz")):
        np.testing.assert_allclose(result.affine, FINE, atol=1e-4)
        assert np.nanmean(np.abs(result.get_fdata() - truth)) < 15  # A shift by one voxel gives over 20.
    assert np.argwhere(np.isnan(result.get_fdata())).tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]]
    scores = cr.evaluate(run)["a2b"]
    assert scores["mae"] < 15 and scores["input_mae"] < 10


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_gets_the_target_s_slices_at_each_time_point(kind):
    def write(path, values, apart):
        sizes = (
            {"unit": "um", "spacing": apart}
            if kind == "imagej"
            else {"PhysicalSizeZ": apart, "PhysicalSizeX": 1, "PhysicalSizeY": 1}
        )
        axes = "TZYX"[-values.ndim :]
        tifffile.imwrite(
            at(path), np.uint16(values), resolution=(1, 1), metadata={"axes": axes} | sizes, **{kind: True}
        )

    stacks = [volume(seed).T for seed in range(6)]
    coarse = [binned(each, (3, 1, 1))[0] for each in stacks]
    for number in range(4):
        write(f"data/trainA/{number}.tif", coarse[number], 1.5)
        write(f"data/trainB/{number}.tif", stacks[number], 0.5)
    run = cr.train(data="data", overrides=SHORT, cpu=True)
    write("in/film.tif", np.stack(coarse[4:]), 1.5)
    np.save("in/array.npy", np.uint16(coarse[4]))
    assert command("translate", run.path, "in", "--out", "out", "--pages", "slices") == 0
    with tifffile.TiffFile("out/film.tif") as result:
        assert np.abs(result.asarray() - np.stack(stacks[4:])).mean() < 15
        assert result.imagej_metadata["spacing"] == 0.5 if kind == "imagej" else 'SizeZ="0.5"' in result.ome_metadata
    assert np.abs(np.load("out/array.npy") - stacks[4]).mean() < 15


def test_a_finer_scan_of_another_contrast_leaves_the_input_s_grid_and_says_so(capsys):
    for number in range(5):
        classes = tissues((48, 48, 12), number)
        write_nifti(f"data/trainA/p{number}.nii.gz", *binned(mr_of(classes), (1, 1, 2)))
        write_nifti(f"data/trainB/p{number}.nii.gz", ct_of(classes), FINE)
    assert auto("dataset.data_loader.type=paired").config.dataset.enlarge == 1
    assert command("check", "--data", "data", "dataset.data_loader.type=paired") == 0
    assert "dataset.enlarge=[2,1,1]" in capsys.readouterr().out
