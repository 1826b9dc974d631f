"""What the survey chooses for every config: channels, ranges, pages, the cut and the scale."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.files import at, body, loader, noise, write_dicom, write_geotiff, write_nifti, write_slide, write_video
from support.launch import TINY, command, shared

from cyclegan_runner._internal.services.pictures.intensity import foreground_range
from cyclegan_runner.utils.errors import UsageError


def same_b():
    Path("data/trainB").symlink_to("trainA")


def answers(*overrides):
    """The lines that a refusal offers, as a shell would split them."""
    with pytest.raises(UsageError) as refusal:
        loader(*overrides)
    return [shlex.split(line) for line in str(refusal.value).splitlines()[1:]]


def test_ct_keeps_one_scale_and_mr_gets_each_file_s_own():
    for number, gain in enumerate((1, 7)):
        write_nifti(f"data/trainA/{number}.nii", np.where(body() > -1000, noise((16, 16, 4), "int16") * gain, 0))
        write_nifti(f"data/trainB/{number}.nii", body(core=500 * (number + 1)))
    made = loader("dataset.data_loader.type=paired")
    samples = [made.sample(index) for index in range(made.epoch_size)]
    assert samples[0]["a"].shape == (16, 16, 1)
    assert len({sample["a"].round(3).tobytes() for sample in samples}) == 4  # Both files look the same.
    hounsfield = np.rint((np.stack([sample["b"] for sample in samples]) + 1) / 2 * 4095 - 1024)
    assert set(hounsfield.ravel()) == {-1000, 40, 500, 1000}
    assert made.model_card("a2b")["target"]["meaning"] == {"modality": "CT"}


TISSUE = np.where(body(32) > -1000, np.random.default_rng(0).normal(0, 70, (32, 32, 4)), -1000).astype("int16")
MR = np.where(body(32) > -1000, noise((32, 32, 4), "int16", high=900), 0)


@pytest.mark.parametrize(
    ("name", "voxels", "expected"),
    [
        ("cone-beam", np.float32(0.8 * TISSUE - 150), (-1024, 3071)),
        ("padded", np.where(TISSUE == -1000, -2048, TISSUE), (-1024, 3071)),
        ("no-air_CT", np.where(TISSUE == -1000, 30, TISSUE), (-230, 200)),
        ("normalised_CT", np.float32(np.clip(TISSUE, -1000, 200) / 1000), (-1, 0.2)),
        ("shifted", np.uint16(np.clip(TISSUE, -1000, 100) + 1024), (0, 4095)),
        ("padded-mr", np.where(MR == 0, -1000, MR), "per_channel"),
        ("phase", noise((32, 32, 4), "int16", -4096, 4096), (-4100, 4100)),
        ("signed-noise", np.int16(np.random.default_rng(0).normal(0, 400, (32, 32, 4))), (-1600, 1400)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ct_is_told_from_other_signed_volumes(name, voxels, expected):
    write_nifti(f"data/trainA/{name}.nii", voxels)
    same_b()
    assert loader().config.dataset.value_range == expected


def test_class_numbers_are_labels_on_one_scale():
    for number in range(2):
        Image.fromarray(noise((16, 16, 3))).save(at(f"data/trainA/{number}.png"))
        Image.fromarray(np.kron(noise((4, 4), low=0, high=2 + number), np.ones((4, 4), "uint8"))).save(
            at(f"data/trainB/{number}.png")
        )
    made = loader()
    assert sorted(np.unique(image).tolist() for image in made.held_out("train")["b"]) == [[-1, 0], [-1, 0, 1]]
    assert made.model_card("a2b")["target"]["classes"] == ((0,), (1,), (2,))


def test_headers_in_the_wrong_unit_are_a_question():
    write_nifti("data/trainA/0.nii", MR, np.diag([0.001, 0.001, 0.003, 1]))
    write_nifti("data/trainB/0.nii", MR)
    assert [loader(*answer).epoch_size for answer in answers()] == [4]


def test_a_key_that_is_set_wins():
    write_nifti("data/trainA/0.nii", body())
    same_b()
    keys = loader("dataset.value_range=null", "dataset.channels=3", "dataset.spacing=null").config.dataset
    assert (keys.value_range, keys.channels, keys.spacing) == (None, 3, None)


def test_dark_colour_photos_with_a_grey_one_among_them_get_no_key(capsys):
    for number, shape in enumerate([(16, 16, 3), (16, 16, 3), (16, 16)]):
        Image.fromarray(noise(shape, high=40)).save(at(f"data/trainA/{number}.png"))
    same_b()
    np.testing.assert_allclose(loader().held_out("train")["a"][0], noise((16, 16, 3), high=40) / 127.5 - 1, atol=1e-6)
    assert "dataset." not in capsys.readouterr().out


@settings(max_examples=30)
@given(st.integers(0, 99), st.floats(0.01, 1e4), st.floats(0, 5), st.sampled_from([0, -3024, -1e9]))
def test_neither_an_outlier_nor_padding_moves_a_range(seed, scale, padded_share, padding):
    tissue = np.random.default_rng(seed).gamma(4, scale, (4000, 1))
    low, high = np.ravel(foreground_range(tissue))
    spoilt = np.vstack([tissue, np.full((int(4000 * padded_share), 1), padding), [[1e12]]])
    np.testing.assert_allclose(np.ravel(foreground_range(spoilt)), [low, high], atol=0.2 * (high - low))
    assert np.percentile(tissue, 99) < high <= tissue.max()


def test_a_phantom_of_a_few_materials_keeps_them_all():
    assert foreground_range(np.repeat([0, 300, 600, 900], 50)[:, None]) == ((0,), (900,))


def test_each_stain_is_scaled_apart():
    stains = noise((16, 16), "uint16") * np.uint16([1, 200])[:, None, None]
    tifffile.imwrite(at("data/trainA/0.tif"), stains, imagej=True, metadata={"axes": "CYX"})
    same_b()
    sample = loader().sample(0)["a"]
    np.testing.assert_allclose(sample[..., 0], sample[..., 1], atol=0.05)
    assert 0.9 < sample.max() <= 1 and sample.min() < -0.9


def test_reflectance_keeps_one_scale_for_all_files():
    for name, high in (("dark", 1000), ("bright", 4000)):
        write_geotiff(f"data/trainA/{name}.tif", noise((4, 16, 16), "uint16", 200, high))
    same_b()
    made = loader()
    dark, bright = sorted(made.sample(index)["a"].max() for index in range(2))
    assert dark < -0.5 and 0.9 < bright <= 1 and made.config.dataset.channels == 4


def test_ct_among_mr_is_refused_and_each_answer_works():
    write_nifti("data/trainA/ct.nii", body())
    write_dicom("data/trainA/mr.dcm", noise((16, 16), "uint16", high=900), Modality="MR")
    same_b()
    ranges = [loader(*answer).config.dataset.value_range for answer in answers()]
    assert ranges == [(-1024, 3071), "per_channel"]


def test_a_short_fourth_axis_is_channels_or_a_question():
    write_nifti("data/trainA/0.nii", noise((16, 16, 3, 4), "int16"))
    write_nifti("data/trainB/0.nii", noise((16, 16, 3), "int16"))
    assert (loader().epoch_size, loader().config.dataset.channels) == (3, (4, 1))
    assert [loader("dataset.channels=1", *answer).epoch_size for answer in answers("dataset.channels=1")] == [3, 12]


def test_planes_are_channels_if_their_partner_is_one_picture():
    tifffile.imwrite(at("data/trainA/0.tif"), noise((5, 32, 48), "uint16"), imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(at("data/trainB/0.tif"), noise((2, 32, 48), "uint16"), imagej=True, metadata={"axes": "CYX"})
    made = loader("dataset.data_loader.type=paired")
    assert [half.shape for half in made.sample(0).values()] == [(16, 16, 5), (16, 16, 2)]
    assert made.epoch_size == len(made.held_out("train")["a"]) == 6  # So many crops cover the field.


def test_volumes_are_cut_along_their_coarse_axis():
    write_nifti("data/trainA/0.nii", noise((16, 5, 16), "int16"), np.diag([1, 4, 1, 1]))
    write_nifti("data/trainB/0.nii", noise((16, 5, 16), "int16"), np.diag([1, 4, 1, 1]))
    assert (loader().config.dataset.slice_axis, loader().epoch_size) == ("coronal", 5)
    write_nifti("data/trainB/0.nii", noise((16, 16, 5), "int16"), np.diag([1, 1, 4, 1]))
    assert sorted(answers()) == [["dataset.slice_axis=axial"], ["dataset.slice_axis=coronal"]]


@pytest.mark.parametrize("fits", ["true", "false"])
def test_a_disc_is_round_and_equally_large_in_both_domains(fits):
    for domain, spacing in (("A", (4, 2)), ("B", (8, 8))):
        x, y = (np.indices((64, 128)) - np.reshape([31.5, 63.5], (2, 1, 1))) * np.reshape(spacing, (2, 1, 1))
        disc = np.int16(800 * (np.hypot(x, y) < 64))
        write_nifti(f"data/train{domain}/0.nii", np.dstack([disc] * 2), np.diag([*spacing, 20, 1]))
    sample = loader("dataset.image_size=32", f"dataset.data_loader.fit_resize={fits}").sample(0)
    widths = [(image > 0).any(axis=(axis, 2)).sum() for image in sample.values() for axis in (0, 1)]
    assert np.ptp(widths) <= 1 and min(widths) >= 15


def test_slides_get_the_coarser_scanner_s_resolution():
    for domain, microns in (("A", 0.25), ("B", 0.5)):
        write_slide(f"data/train{domain}/0.tif", noise((128, 128, 3), high=200), microns)
    assert loader().config.dataset.pixel_size == 0.5


def test_padding_does_not_ring_into_the_air():
    for domain, outside in (("A", -3024), ("B", -1000)):
        scan = np.pad(body(48), [(8, 8), (8, 8), (0, 0)], constant_values=outside)
        write_nifti(f"data/train{domain}/0.nii", scan)
    sample = loader("dataset.value_range=[-1000,2000]").sample(0)
    np.testing.assert_allclose(sample["a"], sample["b"], atol=1 / 1500)


def test_clips_that_accompany_photos_are_skipped():
    for number in range(2):
        Image.fromarray(noise((16, 16, 3))).save(at(f"data/trainA/IMG_{number}.jpg"))
        write_video(f"data/trainA/IMG_{number}.mov", noise((5, 16, 16, 3)), sound=None)
    same_b()
    assert loader().epoch_size == 2


def test_a_folder_of_mostly_unread_files_is_refused_unless_they_are_the_photos_raw_twins():
    Image.fromarray(noise((16, 16, 3))).save(at("data/trainA/0.jpg"))
    same_b()
    for name in ("0.cr2", "0.dng", "1.cr2"):
        Path("data/trainA", name).write_bytes(bytes(9))
    assert loader().epoch_size == 1
    Path("data/trainA/2.cr2").write_bytes(bytes(9))
    with pytest.raises(UsageError, match=r"2 files in data/trainA are in a format that is not read"):
        loader()


def test_all_is_well_only_if_nothing_has_been_warned_of(capsys):
    shutil.copy(shared("real-files/dicom/CT_small.dcm"), at("data/trainA/ct.dcm"))
    same_b()
    assert (np.abs(loader().sample(0)["a"]) < 1).all()
    assert command("check", "--config", TINY, "--data", "data") == 0 and "All is well" in capsys.readouterr().out
    command("check", "--config", TINY, "--data", "data", "dataset.value_range=null")
    assert "All is well" not in capsys.readouterr().out
