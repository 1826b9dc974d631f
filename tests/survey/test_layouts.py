"""Files as people have them: told apart by name, in a folder for each patient, in planes, and on different grids."""

import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from support.files import at, body, loader, negating_model, noise, translate, write_dicom, write_geotiff, write_nifti
from support.launch import TINY

from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError

PAIRED = "dataset.data_loader.type=paired"


def proposals(*overrides):
    with pytest.raises(UsageError, match="which the target") as refusal:
        loader(*overrides)
    return [shlex.split(line) for line in str(refusal.value).splitlines()[1:]]


FLAT = ["p{n}_{m}.nii.gz", "{m}-p{n}.nii", "{m}/p{n}.nii"]
NESTED = ["p{n}/{m}.nii.gz", "pat{n}/pat{n}_{m}.nii", "sub-{n}/anat/sub-{n}_{m}.nii", "site{n}/p{n}/{m}.nii"]


@pytest.mark.parametrize("name", FLAT + NESTED)
def test_evident_names_need_no_key(name):
    for number in range(2):
        write_nifti("data/" + name.format(n=number, m="MR"), noise((16, 16, 4), "int16", seed=number))
        write_nifti("data/" + name.format(n=number, m="CT"), body(core=500 + number))
    made = loader(PAIRED)
    a, b = made.describe(0)
    assert made.epoch_size == 8 and "MR" in a and a.replace("MR", "CT") == b


def test_evident_names_may_be_of_different_patients():
    for number in range(3):
        write_nifti(f"data/p{number}_MR.nii", noise((16, 16, 4), "int16", seed=number))
    write_nifti("data/q_CT.nii", body())
    assert loader().epoch_size == 12 and loader().describe(0)[1] == "data/q_CT.nii"


def test_a_folder_around_the_data_set_is_named():
    for number in range(6):
        Image.fromarray(noise((16, 16, 3))).save(at(f"data/unpacked/train{'AB'[number % 2]}/{number}.png"))
    with pytest.raises(UsageError, match=r"all images are in data/unpacked\."):
        loader()


def test_other_names_are_proposed_and_the_line_can_be_pasted():
    for patient in range(2):
        for phase, shade in (("plain", 100), ("enhanced", 300)):
            for z in range(3):
                pixels = np.full((16, 16), shade + patient, "uint16")
                write_dicom(f"data/train/case{patient}/{phase}/{z}", pixels, f"1.{patient}.{shade}", z)
    made = loader(PAIRED, *proposals(PAIRED)[0])
    assert made.epoch_size == 6 and all(made.sample(n)["a"].max() < made.sample(n)["b"].min() for n in range(6))


def test_one_file_for_each_plane_in_training_and_in_translate():
    for case in "xy":
        for z in range(11):
            Image.fromarray(np.full((16, 16), 10 * z, "uint8")).save(at(f"data/{case}_z{z}.png"))
        for stain in ("dapi", "actin"):
            Image.fromarray(noise((16, 16))).save(f"data/{case}_{stain}.png")
    made = loader(PAIRED, "dataset.value_range=null", *proposals(PAIRED)[0])
    np.testing.assert_allclose((made.sample(0)["a"][0, 0] + 1) * 127.5, 10 * np.arange(11), atol=1e-3)
    assert made.sample(0)["b"].shape == (16, 16, 2)

    negating_model(Intensity(11, data_channels=True), match=made.model_card("a2b")["match"])
    translate("data")
    assert [file.name for file in sorted(Path("out").glob("[!.]*"))] == ["x_z0.tif", "y_z0.tif"]
    np.testing.assert_array_equal(tifffile.imread("out/x_z0.tif")[0, 0], 255 - 10 * np.arange(11))
    Path("data/y_z3.png").unlink()
    with pytest.raises(UsageError, match="y lacks a channel"):
        loader(PAIRED, 'dataset.match={a: "{case}_z*.png", b: "{case}_dapi.png"}')


def test_with_no_test_folder_whole_cases_are_held_out():
    for number in range(8):
        for contrast in ("T1", "T2", "FLAIR"):
            write_nifti(f"data/{number}/{contrast}.nii", noise((16, 16, 2), "int16", seed=number + 9 * len(contrast)))
    match = 'dataset.match={a: ["{case}/T1.nii", "{case}/T2.nii"], b: "{case}/FLAIR.nii"}'
    for kind in ("paired", "cyclegan"):
        made = loader(match, f"dataset.data_loader.type={kind}", "dataset.val_fraction=0.2")
        held = made.held_out_cases()
        trained = {Path(path).parent.name for index in range(made.epoch_size) for path in made.describe(index)}
        assert sorted([*held["test"], *held["val"], *trained]) == list("01234567") and held["test"] and held["val"]
        assert made.held_out("test")["a"][0].shape == (16, 16, 2)


def test_mistakes_in_a_pattern_are_named():
    write_nifti("data/1_MR.nii", body())
    with pytest.raises(UsageError, match=r"no image in data fits \{case\}_ct.nii .* 1_MR.nii"):
        loader("dataset.match.a={case}_MR.nii", "dataset.match.b={case}_ct.nii")
    with pytest.raises(UsageError, match=r"with \{case\} in it"):
        loader("dataset.match.a=MR.nii", "dataset.match.b={case}_CT.nii")
    Path("mine.yml").write_text(f"extends: {TINY}\ndataset:\n  match:\n    a: {{case}}_MR.nii\n")
    with pytest.raises(UsageError, match="line 4: in YAML a pattern needs quotes"):
        process_config("mine.yml")


def ramp(shape, affine):
    """Each voxel's value says where in the world it is."""
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, 3))
    return np.float32(500 + places @ [3, -2, 5])


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_a_partner_on_any_grid_is_read_at_the_same_places(seed):
    rng, own, other = np.random.default_rng(seed), np.diag([-1.0, -1, 3, 1]), np.eye(4)
    other[:3, :3] = Rotation.random(random_state=rng).as_matrix() * rng.uniform(1, 2, 3)
    other[:3, 3] = rng.normal([-8, -8, 6]) - other[:3, :3] @ np.full(3, 24)
    write_nifti("data/trainA/x.nii", ramp((16, 16, 4), own), own)
    write_nifti("data/trainB/x.nii", ramp((48, 48, 48), other), other)
    made = loader(PAIRED, "dataset.value_range=[0,1000]", "dataset.enlarge=1")
    for sample in map(made.sample, range(made.epoch_size)):
        np.testing.assert_allclose(sample["a"], sample["b"], atol=2e-4)
    assert made.epoch_size == 4


def test_pairs_are_used_where_they_overlap():
    own, higher = np.diag([-1.0, -1, 3, 1]), np.diag([-1.0, -1, 3, 1])
    write_nifti("data/trainA/x.nii", ramp((16, 16, 6), own), own)
    higher[2, 3] = 12
    write_nifti("data/trainB/x.nii", ramp((16, 16, 6), higher), higher)
    made = loader(PAIRED, "dataset.value_range=[0,1000]", "dataset.enlarge=1")
    assert made.epoch_size == 2
    np.testing.assert_allclose(*made.sample(0).values(), atol=1e-5)
    higher[2, 3] = 100
    write_nifti("data/trainB/x.nii", ramp((16, 16, 6), higher), higher)
    with pytest.raises(UsageError, match="lie at different places"):
        loader(PAIRED)


def test_a_ct_on_another_grid_keeps_its_air_and_loses_its_padding():
    write_nifti("data/trainA/x.nii", noise((16, 16, 4), "int16"))
    ct, shifted = np.pad(body(14), [(3, 3), (3, 3), (0, 0)], constant_values=-3024), np.diag([-1.0, -1, 3, 1])
    shifted[:2, 3] = 2.5
    write_nifti("data/trainB/x.nii", ct, shifted)
    hounsfield = (loader(PAIRED, "dataset.value_range=[null,[-4000,4000]]").sample(0)["b"] * 4000).round()
    assert (hounsfield.min(), hounsfield.max()) == (-1024, 1000) and {-1000, 40} <= set(hounsfield.ravel())


def test_shifted_scenes_are_paired_by_their_place():
    ground = noise((1, 32, 64), "float32")
    write_geotiff("data/trainA/x.tif", ground[..., :48])
    write_geotiff("data/trainB/x.tif", ground[..., 16:], west=500_000 + 16 * 30)
    made = loader(PAIRED, "dataset.value_range=[0,255]")
    assert made.epoch_size == 4
    np.testing.assert_allclose(*made.sample(0).values(), atol=1e-5)
