"""NumPy's files in and out, and the names of NIfTI files that were copied."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from support.files import at, loader, negating_model, noise, translate, write_nifti

from cyclegan_runner import ImageError, read_image
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading


def opened(values, channels=1, **options):
    np.save("a.npy", values)
    return open_file(Path("a.npy"), Reading(channels, **options))


def planes(reader):
    return np.stack([picture.values for picture in reader.pictures()])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "pages", "axes"),
    [
        ((20, 24), "auto", "yx"),
        ((1, 20, 24), "slices", "cyx"),
        ((20, 24, 1), "auto", "yxc"),
        ((5, 20, 24), "auto", "cyx"),
        ((20, 24, 2), "auto", "yxc"),
        ((20, 20, 31), "channels", "yxc"),
        ((5, 20, 24), "slices", "zyx"),
        ((30, 20, 20), "slices", "zyx"),
        ((20, 24, 7), "slices", "yxz"),
        ((1, 2, 20, 24), "auto", "zcyx"),
        ((6, 2, 20, 24), "auto", "zcyx"),
        ((2, 6, 20, 24), "auto", "czyx"),
        ((2, 20, 24, 3), "auto", "zyxc"),
    ],
)
def test_an_array_is_read_and_written_in_its_own_layout(shape, pages, axes, order):
    values = np.asarray(noise(shape, ">i2", -500, 500), order=order)
    missing = "".join(axis for axis in "zc" if axis not in axes)
    expected = np.einsum(f"{axes}{missing}->zyxc", values.reshape(*shape, *[1] * len(missing)))
    reader = opened(values, channels := expected.shape[3], pages=pages)
    np.testing.assert_array_equal(planes(reader), expected)
    reader.write([Path("out.npy")], iter(planes(reader) / np.float32(2)), Intensity(channels, "float32"))
    np.testing.assert_array_equal(np.load("out.npy"), np.float32(values / 2), strict=True)


@pytest.mark.parametrize(
    ("shape", "channels", "wanted"),
    [((8, 9), 2, (8, 9, 2)), ((1, 8, 9), 2, (2, 8, 9)), ((8, 9, 1), 2, (8, 9, 2)), ((3, 8, 9), 1, (1, 8, 9))],
)
def test_a_result_has_its_channels_where_its_input_has_them(shape, channels, wanted):
    opened(noise(shape)).write([Path("out.npy")], iter([noise((8, 9, channels))]), Intensity(channels))
    assert np.load("out.npy").shape == wanted


@pytest.mark.parametrize(("stored", "read"), [("bool", "uint8"), ("float16", "float32"), (">f8", "float64")])
def test_pixel_types(stored, read):
    np.save("a.npy", values := (noise((8, 9)) // 100).astype(stored))
    np.testing.assert_array_equal(read_image("a.npy", 1)[..., 0], values.astype(read), strict=True)


def test_only_three_channels_of_bytes_are_colours():
    assert planes(opened(np.full((3, 8, 9), 7, "uint8"))).shape == (1, 8, 9, 1)
    with pytest.raises(ImageError, match="pages: slices"):
        opened(np.zeros((3, 8, 9))).picture()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full((2, 2), Trap()), "pickled"),
        (np.zeros((4, 4), complex), "complex"),
        (np.zeros((4, 4), "i2,f4"), "records"),
        (np.zeros(9), r"shape \(9,\)"),
        (np.zeros((0, 4, 4)), "shape"),
        (np.zeros((200, 200)), "over the limit"),
    ],
)
def test_what_is_no_image_is_refused_on_opening(values, cause):
    with pytest.raises(ImageError, match=cause):
        opened(values, max_megapixels=0.01)
    assert not Path("unpickled").exists()


def test_archives_and_cut_files_are_refused():
    np.savez("a.npz", values := noise((8, 9)))
    np.save("a.npy", values)
    os.truncate("a.npy", 150)
    for name, cause in (("a.npz", "as a .npy file"), ("a.npy", "truncated")):
        with pytest.raises(ImageError, match=cause):
            read_image(name)


@pytest.mark.parametrize("last", [False, True])
def test_the_survey_takes_unequally_many_pages_for_slices(last):
    for name, count in (("A/1", 5), ("A/2", 7), ("B/1", 6), ("B/2", 8)):
        np.save(at(f"data/train{name}.npy"), noise((16, 16, count) if last else (count, 16, 16), "float32"))
    made = loader()
    assert made.epoch_size == 14 and made.sample(0)["a"].shape == (16, 16, 1)


def test_arrays_that_only_accompany_images_are_left_out():
    for name in ("A/1", "A/2", "B/1", "B/2"):
        tifffile.imwrite(at(f"data/train{name}.tif"), noise((16, 16)))
        np.save(f"data/train{name}_seg.npy", {"masks": 0})
    assert loader().epoch_size == 2


def test_translate_gives_the_target_s_units_and_keeps_no_data():
    values = noise((9, 8), "float64", 0, 10)
    values[2, 3] = np.nan
    np.save(at("in/a.npy"), values)
    voxels, names = noise((8, 9, 2), "int16", 0, 10), ["047.nii (1).gz", "b.nii copy.gz", "c (1).nii.gz", "D.NII.Gz"]
    for name in names:
        write_nifti("in/new.nii.gz", voxels)
        os.rename("in/new.nii.gz", f"in/{name}")
    negating_model(Intensity(1, "float32", (0, 10)), Intensity(1, "float32", (-50, -30)))
    translate("in")
    np.testing.assert_allclose(np.load("out/a.npy"), -30 - 2 * values, atol=1e-4)
    results = ["047 (1).nii.gz", "D.NII.Gz", "a.npy", "b copy.nii.gz", "c (1).nii.gz"]
    assert Listing().contents(Path("out")).images == results
    np.testing.assert_allclose(nibabel.load("out/047 (1).nii.gz").dataobj, -30 - 2 * voxels, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"ome": True}, {"imagej": True}])
def test_a_tiff_s_result_has_the_target_s_pixel_type(options):
    tifffile.imwrite("a.tif", noise((8, 9, 3)), photometric="rgb", **options)
    result = noise((8, 9, 3), "uint16", high=65535)
    open_file(Path("a.tif"), Reading()).write([Path("out.tif")], iter([result]), Intensity(3, "uint16"))
    np.testing.assert_array_equal(read_image("out.tif"), result, strict=True)
