"""Volumes, scenes, slides, video, label maps and large photos as training data."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.files import (
    at,
    loader,
    negating_model,
    noise,
    write_dicom,
    write_geotiff,
    write_nifti,
    write_slide,
    write_video,
)
from support.launch import TINY, command
from support.seeded import blocks

from cyclegan_runner.utils.errors import UsageError

GREY, PAIRED = "dataset.channels=1", "dataset.data_loader.type=paired"


@pytest.fixture
def same_b():
    Path("data/trainA").mkdir(parents=True)
    Path("data/trainB").symlink_to("trainA")


def samples(source, domain="a", count=None):
    """In 0…1."""
    return np.stack([source.sample(index)[domain] for index in range(count or source.epoch_size)]) / 2 + 0.5


def numbered(count, dtype="uint8"):
    """Slice n is n + 1, apart from one pixel."""
    slices = np.ones((count, 16, 16), dtype) * np.arange(1, count + 1, dtype=dtype)[:, None, None]
    slices[:, 0, 0] = 0
    return slices


@pytest.mark.parametrize("megabytes", [0, 1])
def test_an_epoch_sees_each_slice_and_frame_once(same_b, megabytes):
    write_nifti("data/trainA/a.nii.gz", np.concatenate([np.zeros((2, 16, 16), "uint8"), numbered(4)]).T)
    tifffile.imwrite("data/trainA/b.tif", numbered(3) + 10, imagej=True, metadata={"axes": "TYX"})
    for z, pixels in enumerate(numbered(3) + 20):
        write_dicom(f"data/trainA/series/{z}", pixels, z=-z, bits=8)
    write_video("data/trainA/c.mp4", np.stack([numbered(20) * 8 + 40] * 3, axis=3))
    source = loader(GREY, "dataset.value_range=null", f"dataset.cache_megabytes={megabytes}")
    found = np.sort(255 * samples(source)[:, 8, 8, 0])
    np.testing.assert_allclose(found[:10], [1, 2, 3, 4, 11, 12, 13, 21, 22, 23], atol=0.01)
    np.testing.assert_allclose(found[10:], np.arange(1, 21) * 8 + 40, atol=2.1)


def test_dicom_pairs_go_by_position():
    for z, pixels in enumerate(numbered(4, "uint16")):
        write_dicom(f"data/trainA/case/{z}", pixels, z=z)
        write_dicom(f"data/trainB/case/{7 * z % 4}.dcm", pixels * 2, series="1.2.4", z=z)
    source = loader(GREY, PAIRED, "dataset.value_range=[0,10]")
    np.testing.assert_allclose(samples(source, "b"), 2 * samples(source, "a"), atol=1e-6)
    assert source.epoch_size == 4


def test_a_pair_may_be_stored_in_two_orientations():
    write_nifti("data/trainA/x.nii.gz", voxels := numbered(3).T)
    write_nifti(
        "data/trainB/x.nii", voxels[::-1], np.array([[1.0, 0, 0, -15.1], [0, -1, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
    )
    np.testing.assert_array_equal(samples(loader(GREY, PAIRED), "a"), samples(loader(GREY, PAIRED), "b"))


def test_an_automatic_range_is_each_volume_s_and_the_model_stores_the_median(same_b, capsys):
    volumes = [noise((16, 16, 2), "float32") * np.float32([gain, gain / 2]) for gain in (1, 3, 50)]
    for number, voxels in enumerate(volumes):
        write_nifti(f"data/trainA/{number}.nii", voxels)
    source = loader(GREY, "dataset.value_range=auto")
    low, high = np.percentile(volumes[1], [0.5, 99.5])
    expected = np.clip((volumes[1].T - low) / (high - low), 0, 1)
    np.testing.assert_allclose(
        np.stack(source.held_out("train")["a"])[..., 0] / 2 + 0.5, np.tile(expected, (3, 1, 1)), atol=1e-5
    )
    assert source.model_card("a2b")["target"]["value_range"] == pytest.approx((low, high))
    assert not capsys.readouterr().err
    for number in range(4):
        write_dicom(f"data/trainA/ct{number}", noise((16, 16), "int16"), series=f"1.{number}")
    loader(GREY, "dataset.value_range=auto")
    assert "CT, whose units are absolute" in capsys.readouterr().err


@pytest.mark.parametrize("no_data", [np.finfo("float32").min, np.nan])
def test_windows_skip_no_data_and_pairs_get_the_same_one(no_data, capsys):
    heights = noise((1, 320, 320), "float32", 100, 900)
    heights[:, :, :240] = no_data
    write_geotiff("data/trainA/x.tif", heights, nodata=no_data, compress="deflate")
    write_geotiff("data/trainB/x.tif", 1000 - np.nan_to_num(heights).clip(100), tiled=True)
    source = loader(GREY, PAIRED, "dataset.value_range=[100,900]")
    assert source.epoch_size == 320 * 80 // 16**2 and not capsys.readouterr().err
    a, b = (samples(source, domain, 30) for domain in "ab")
    np.testing.assert_allclose(a, 1 - b, atol=1e-5)
    assert len({window.tobytes() for window in a}) == 30 and source.model_card("a2b")["pixel_size"] == (30, "m")
    write_geotiff("data/trainB/x.tif", heights, west=600_000)
    with pytest.raises(UsageError, match="lie at different places"):
        loader(GREY, PAIRED)


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
@pytest.mark.parametrize("microns", [0.5, 1, 2])
def test_tiles_are_tissue_at_the_chosen_resolution(same_b, name, microns):
    slide = np.full((1024, 1024, 3), 240, np.uint8)
    slide[256:512, 512:768] = np.arange(256)[:, None] * [1, 0, 0] + [0, 60, 120]
    write_slide(f"data/trainA/{name}", slide)
    source = loader(f"dataset.pixel_size={microns}", "dataset.max_megapixels=0.1")
    assert source.epoch_size == pytest.approx((256 * 0.5 / microns / 16) ** 2, rel=0.1)
    tiles = 255 * samples(source, count=20)
    assert (tiles[..., 1] < 150).mean(axis=(1, 2)).min() > 0.45
    assert np.median(np.diff(tiles[..., 0], axis=2)) == pytest.approx(microns / 0.5, abs=0.01)
    np.testing.assert_array_equal(tiles[:3], 255 * samples(loader(f"dataset.pixel_size={microns}"), count=3))


def test_labels_are_never_blended_and_a_rare_class_is_found():
    for number in range(40):
        labels = blocks(40, 40, number)[..., 0] // 100 * 100
        labels[0, 0] = 7 if number == 17 else 0
        Image.fromarray(labels).save(at(f"data/trainA/{number}.png"))
    Path("data/trainB").symlink_to("trainA")
    source = loader(GREY, "dataset.labels=[a]", "dataset.data_loader.random_brightness=true")
    assert set(np.round(255 * samples(source), 3).ravel()) <= {0, 7, 100, 200}
    assert len(np.unique(samples(source, "b"))) > 100
    assert source.model_card("b2a")["target"]["classes"] == ((0,), (7,), (100,), (200,))
    Image.fromarray(noise((40, 40, 3))).save("data/trainA/blended.jpg")
    with pytest.raises(UsageError, match=r"blended\.jpg brings it to over 256"):
        loader("dataset.labels=[a]", "dataset.channels=3")


def test_a_large_photo_is_decoded_once_and_gives_the_same_samples_warm_or_cold(same_b, monkeypatch):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(blocks(24, 32, 0)).resize((1600, 1200), Image.BICUBIC).save(
        "data/trainA/a.jpg", exif=exif, quality=95
    )
    settings = "dataset.image_size=64", "dataset.data_loader={random_fit_max_ratio: 1.2, random_fit: true}"
    warm = loader(*settings)
    cold = samples(loader(*settings, "dataset.cache_megabytes=0"), count=4)
    with monkeypatch.context() as patch:
        patch.setattr("cyclegan_runner._internal.services.dataset.items.LARGE_PIXELS", np.inf)
        patch.setattr("cyclegan_runner._internal.services.pictures.formats.photo.LARGE_PIXELS", np.inf)
        in_full = samples(loader(*settings), count=4)
    Path("data/trainA/a.jpg").write_bytes(b"")
    np.testing.assert_array_equal(samples(warm, count=4), cold)
    assert 0 < np.abs(cold - in_full).mean() < 0.01


def test_single_images_are_not_taken_for_pairs():
    for folder, width in (("single/train", 32), ("pairs/train", 64)):
        Image.fromarray(noise((32, width, 3))).save(at(f"{folder}/1.png"))
    assert loader("dataset.path=pairs", PAIRED).epoch_size == 1
    with pytest.raises(UsageError, match="do not look like pairs"):
        loader("dataset.path=single", PAIRED)


@pytest.mark.parametrize("kind", ["paired", "cyclegan"])
def test_pair_order_swaps_two_folders(kind):
    for domain, shade in (("A", 0), ("B", 255)):
        Image.new("RGB", (16, 16), (shade,) * 3).save(at(f"data/train{domain}/1.png"))
    sample = loader(f"dataset.data_loader.type={kind}", "dataset.data_loader.pair_order=ba").sample(0)
    assert (sample["a"].min(), sample["b"].max()) == (1, -1)


def test_check_describes_the_files_and_what_it_has_chosen(capsys):
    write_nifti("data/trainA/t1.nii.gz", noise((20, 24, 5), "uint16", high=900))
    tifffile.imwrite(at("data/trainB/cells.tif"), noise((4, 2, 20, 20), "uint16", high=3000), imagej=True)
    assert command("check", "--config", TINY, "--data", "data") == 0
    said = capsys.readouterr().out
    assert all(fact in said for fact in ("NIfTI", "20×24×5", "axial slices", "ZCYX", "uint16", "to 899"))
    assert "dataset.channels=[1,2]" in said and "dataset.value_range=[per_channel,[[0,3000],[0,3000]]]" in said
    assert np.asarray(Image.open("experiments/tiny-check.png")).std() > 30


def test_masks_follow_their_slices_and_windows(same_b):
    marks = noise((1, 64, 64)) > 128
    write_geotiff("data/trainA/x.tif", marks * np.uint8(200) + np.uint8(1))
    write_geotiff("masks/x.tif", marks.astype(np.uint8), nodata=0)
    write_nifti("data/trainA/y.nii.gz", marks.reshape(16, 16, 16) * np.uint8(200))
    write_nifti("masks/y.nii", marks.reshape(16, 16, 16).astype(np.float32))
    source = loader(GREY, "dataset.masks_a=masks", "model.generator.keep_weight=1")
    np.testing.assert_array_equal(samples(source) > 0.5, samples(source, "mask_a") > 0.75)
    assert source.epoch_size == 32


def test_evaluate_scores_val_where_there_is_no_test(weights, capsys):
    for seed, split in enumerate(["train", "val"] * 2):
        Image.fromarray(noise((16, 32, 3), seed=seed)).save(at(f"data/{split}/{seed}.png"))
    negating_model(direction="a2b")
    assert command("evaluate", "model.keras", "--config", TINY, "dataset.path=data", PAIRED) == 0
    said = capsys.readouterr()
    assert "psnr" in said.out and "Scoring its validation images" in said.out
