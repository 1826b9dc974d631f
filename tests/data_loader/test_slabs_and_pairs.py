"""Slabs for 2.5-D and 3-D, where a pair's loss counts, alignment, and a few pairs among unpaired data."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support.files import at, loader, noise, write_geotiff, write_nifti
from support.launch import command
from support.scans import SPACING, ct_of, mr_of, tissues, write_pairs

from cyclegan_runner._internal.services.pictures.registration import register
from cyclegan_runner.utils.errors import UsageError

NATIVE = "dataset.data_loader.fit_resize=false"
REGRESSION = ["model.structure=regression", NATIVE]


def write_ramps(thickness, slices):
    """Each voxel's value is its height in mm."""
    for domain in "AB":
        ramp = np.tile(thickness * (np.arange(slices) + 0.5), (16, 16, 1)) + noise((16, 16, slices), float, 0, 0.01)
        write_nifti(f"data/train{domain}/p.nii", np.float32(ramp), np.diag([-1, -1, thickness, 1]))


def heights(sample):
    return (sample["a"].mean(axis=(1, 2, 3)) + 1) * 50


@pytest.mark.parametrize(("size", "depth"), [("dataset.neighbours=2", 5), ("dataset.image_size=[4,16,16]", 4)])
def test_a_slab_is_slices_in_a_row_and_every_slice_is_seen(size, depth):
    write_ramps(2, 9)
    slabs = loader(*REGRESSION, size, "dataset.value_range=[0,100]")
    found = np.array([heights(slabs.sample(index)) for index in range(9)])
    np.testing.assert_allclose(np.diff(found), np.full((9, depth - 1), 2), atol=0.01)
    assert set(np.round(found).ravel()) == set(range(1, 18, 2))


def test_thin_slices_are_brought_to_the_run_s_distance_and_a_thin_volume_is_mirrored():
    write_ramps(1, 40)
    keys = *REGRESSION, "dataset.neighbours=2", "dataset.value_range=[0,100]"
    np.testing.assert_allclose(np.diff(heights(loader(*keys, "dataset.slice_spacing=2").sample(0)))[1:3], 2, atol=0.1)
    write_ramps(2, 3)
    np.testing.assert_allclose(heights(loader(*keys).sample(0)), [1, 3, 5, 5, 3], atol=0.01)


@pytest.mark.parametrize("spacing", [1, 1.3])
def test_a_small_crop_of_cached_slices_copies_none_of_them_whole(spacing):
    for domain in "AB":
        write_nifti(f"data/train{domain}/p.nii", noise((400, 400, 5), "int16", 0, 1000), np.diag([-1, -1, 2, 1]))
    slabs = loader(*REGRESSION, "dataset.neighbours=2", f"dataset.spacing={spacing}")
    slabs.sample(0)
    tracemalloc.start()
    slabs.sample(1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400 * 400 * 2


def test_the_cache_changes_no_slab_and_turns_keep_a_pair_together():
    write_pairs()
    keys = *REGRESSION, "dataset.neighbours=1", "model.align=true", "dataset.data_loader.random_turn=true"
    cached, uncached, unturned = loader(*keys), loader(*keys, "dataset.cache_megabytes=0"), loader(*keys[:-1])
    changed = 0
    for index in range(6):
        sample = cached.sample(index)
        for name, crop in uncached.sample(index).items():
            np.testing.assert_array_equal(sample[name], crop)
        assert np.mean((sample["a"] < -0.9) == (sample["b"] < -0.8)) > 0.97
        np.testing.assert_array_equal(*(np.sort(each["a"], None) for each in (sample, unturned.sample(index))))
        changed += not np.array_equal(sample["a"], unturned.sample(index)["a"])
    assert changed >= 4


def test_slabs_keep_to_one_time_point_of_an_interleaved_stack():
    levels = np.uint8(np.add.outer([10, 20, 30, 40], [0, 100]))
    for domain in "AB":
        stack = np.tile(levels[..., None, None], (16, 16))
        tifffile.imwrite(
            at(f"data/train{domain}/x.ome.tif"), stack, metadata={"axes": "ZTYX"}, photometric="minisblack"
        )
    slabs = loader(*REGRESSION, "dataset.image_size=[4,16,16]", "dataset.value_range=[0,200]", "model.align=true")
    found = {tuple(np.round(2 * heights(slabs.sample(index)))) for index in range(8)}
    assert found == {(10, 20, 30, 40), (110, 120, 130, 140)}


def test_flat_images_are_refused_for_slabs():
    for domain in "AB":
        Image.fromarray(noise((16, 16, 3))).save(at(f"data/train{domain}/x.png"))
    with pytest.raises(UsageError, match="is no volume"):
        loader("dataset.neighbours=1")


def box(first, last, inside, outside):
    values = np.full((16, 16, 4), outside, np.int16)
    values[first:last, 2:14] = inside + noise(values[first:last, 2:14].shape, "int16", 0, 9)
    return values


def loss_mask(*overrides, target=None):
    write_nifti("data/trainA/p.nii", box(2, 12, 500, 0))
    write_nifti("data/trainB/p.nii", box(4, 14, 40, -1000) if target is None else target)
    return loader(*REGRESSION, *overrides).sample(0)["mask_loss"][8, :, 0].tolist()


def test_the_loss_skips_where_only_one_scan_shows_the_body():
    assert loss_mask() == [1, 1, 0, 0, *[1] * 8, 0, 0, 1, 1]
    assert (
        loss_mask("dataset.no_data=null", target=box(7, 9, 300, 0)) == [1] * 16
    )  # A hot spot, as in PET, is not a body.


@pytest.mark.parametrize("regions", ["data/masks", "masks/{case}.nii"])
def test_with_regions_the_loss_counts_in_them_and_in_the_air(regions):
    # It is smaller than the scans, and lies where its header says.
    write_nifti("data/masks/p.nii", np.uint8(box(6, 9, 1, 0) > 0)[3:], np.diag([-1.0, -1, 3, 1]) - 3 * np.eye(4, k=3))
    assert loss_mask(f"dataset.regions='{regions}'") == [1, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1]
    Path("data/masks/p.nii").rename("data/masks/q.nii")
    with pytest.raises(UsageError, match=r"no mask of the same name.*dataset.regions"):
        loss_mask(f"dataset.regions='{regions}'")


def test_regression_keeps_the_brightest_spots_of_a_target_without_units():
    target = noise((16, 16, 16), "int16", 1, 510)
    target[8, 8, 0] = 1000
    write_nifti("data/trainA/p.nii", target)
    write_nifti("data/trainB/p.nii", target)
    samples = list(map(loader(*REGRESSION, "dataset.value_range=per_channel").sample, range(16)))
    assert max(each["a"].max() for each in samples) == 1 and 2.8 < max(each["b"].max() for each in samples) < 3


@settings(max_examples=6)
@given(shift=st.tuples(*[st.floats(-2.5, 2.5)] * 3), is_flat=st.booleans(), seed=st.integers(0, 9))
def test_a_shift_is_found_across_contrasts(shift, is_flat, seed):
    classes = np.kron(tissues((24, 24, 1 if is_flat else 16), seed).T, np.ones((1 if is_flat else 2, 2, 2), int))
    shift = np.multiply(shift, [not is_flat, 1, 1])
    moving = ndimage.shift(np.float32(ct_of(classes)), shift, order=1, mode="nearest")
    flow, z = register(np.float32(mr_of(classes))[..., None], moving[..., None]), len(classes) // 2
    assert np.abs(flow.in_voxels(classes.shape, z)[:, classes[z] > 0].T - shift).mean() < 0.3


def test_align_moves_the_target_onto_the_input_and_check_measures_it(capsys):
    classes = np.kron(tissues((16, 16, 6), 0), np.ones((2, 2, 2), int))
    write_nifti("data/trainA/p.nii", mr_of(classes), SPACING)
    write_nifti("data/trainB/p.nii", np.roll(ct_of(classes), 2, axis=0), SPACING)
    keys = *REGRESSION, "dataset.image_size=32"
    plain, aligned = loader(*keys).sample(0), loader(*keys, "model.align=true").sample(0)
    np.testing.assert_array_equal(plain["a"], aligned["a"])
    truth = np.roll(plain["b"], -2, axis=1)
    assert np.abs(aligned["b"] - truth).mean() < 0.33 * np.abs(plain["b"] - truth).mean()

    assert command("check", "--data", "data", "model.structure=regression", "model.align=false") == 0
    said = "".join(capsys.readouterr())
    assert float(said.partition("The pairs are about ")[2].split()[0]) == pytest.approx(2, abs=0.3)
    assert "Set model.align=true" in said and Image.open("experiments/data-alignment.png").height > 500
    assert loader(*REGRESSION, "exp.auto=true").config.model.align
    write_nifti("data/trainB/p.nii", ct_of(classes), SPACING)
    assert not loader(*REGRESSION, "exp.auto=true").config.model.align


@pytest.mark.parametrize("kind", ["photos", "side by side", "scenes"])
def test_flat_pairs_are_aligned_too(kind):
    shades = np.uint8(ndimage.gaussian_filter(60.0 * tissues((64, 64, 1), 0)[..., 0], 1) + 10)
    source, target = shades, np.roll(255 - shades, 2, axis=1)
    if kind == "side by side":
        Image.fromarray(np.hstack([source, target])).save(at("data/train/x.png"))
    for domain, pixels in zip("AB", (source, target), strict=True):
        if kind == "photos":
            Image.fromarray(pixels).save(at(f"data/train{domain}/x.png"))
        elif kind == "scenes":
            write_geotiff(f"data/train{domain}/x.tif", pixels[None])
    keys = *REGRESSION, "dataset.image_size=64", "dataset.value_range=[0,255]"
    plain, aligned = (loader(*keys, f"model.align={each}").sample(0) for each in ("false", "true"))
    assert np.abs(aligned["b"] + aligned["a"]).mean() < 0.25 * np.abs(plain["b"] + plain["a"]).mean()


def test_a_few_pairs_are_found_and_never_held_out_ones():
    write_pairs()
    with pytest.raises(UsageError, match="needs a few pairs"):
        loader("model.generator.pair_weight=5")
    for domain in "AB":
        shutil.copy(f"data/test{domain}/p5.nii.gz", at(f"data/pairs{domain}/leak.nii.gz"))
    with pytest.raises(UsageError, match=r"every pair .* is also held out"):
        loader()
    write_pairs(cases=[("pairs", 1)])
    mixed = loader(NATIVE)
    assert mixed.config.model.generator.pair_weight == 20 and [case.name for case in mixed._pairs.cases] == ["p1"]
    sample = mixed.sample(0)
    assert sample.keys() == {"a", "b", "pair_a", "pair_b"}
    np.testing.assert_array_equal(sample["pair_a"] < -0.9, sample["pair_b"] < -0.8)


def test_jitter_changes_an_input_and_never_its_measured_truth():
    write_pairs()
    plain, jittered = (loader(*REGRESSION, f"dataset.data_loader.random_brightness={on}") for on in ("false", "true"))
    assert not np.array_equal(plain.sample(0)["a"], jittered.sample(0)["a"])
    np.testing.assert_array_equal(plain.sample(0)["b"], jittered.sample(0)["b"])
