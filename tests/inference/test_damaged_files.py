"""A file that holds less than it should is named and skipped, and the others are translated."""

import os
import struct
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from support.files import at, negating_model, noise, translate, write_dicom, write_geotiff, write_nifti, write_video

from cyclegan_runner import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading


def assert_skipped(capsys, name, cause):
    Image.new("L", (8, 8)).save("in/sound.png")
    negating_model(Intensity(1))
    translate("in", status=1)
    errors = capsys.readouterr().err
    assert f"error: in/{name}: " in errors and cause in errors
    assert [path.name for path in Path("out").glob("[!.]*")] == ["sound.png"]
    return errors


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_a_video_is_whole_or_refused_wherever_it_is_cut(suffix):
    write_video(f"whole.{suffix}", noise((100, 16, 16, 3)), sound=None)
    assert open_file(Path(f"whole.{suffix}"), Reading()).plane_count == 100
    content = Path(f"whole.{suffix}").read_bytes()
    for share in np.random.default_rng(0).uniform(0.3, 1, 12):
        Path(f"cut.{suffix}").write_bytes(content[: int(share * len(content))])
        with pytest.raises(ImageError, match="truncated"):
            open_file(Path(f"cut.{suffix}"), Reading())


@pytest.mark.parametrize(("suffix", "size"), [("", 0), ("", 100), (".dcm", 0), (".dcm", 300), (".dcm", -9)])
def test_a_series_with_a_cut_slice(suffix, size, capsys):
    for z in range(10):
        write_dicom(f"in/IM{z:04d}{suffix}", noise((8, 8), "uint16"), z=z)
    Path("in/LOCKFILE").touch()  # As on a scanner's CD.
    cut = Path(f"in/IM0006{suffix}")
    cut.write_bytes(cut.read_bytes()[:size])
    errors = assert_skipped(capsys, cut.name, "")
    assert "LOCKFILE" not in errors and all(cut.name in line for line in errors.splitlines() if "IM0000" in line)


@pytest.mark.parametrize("side", [0, -4])
@pytest.mark.parametrize("axis", [1, 3])
def test_a_nifti_of_no_size(side, axis, capsys):
    write_nifti("in/bad.nii", noise((4, 4, 4)))
    with open("in/bad.nii", "r+b") as file:
        os.pwrite(file.fileno(), struct.pack("<h", side), 40 + 2 * axis)
    assert_skipped(capsys, "bad.nii", "its header gives the size")


@pytest.mark.parametrize(
    ("options", "side"),
    [({"tiled": True, "blockxsize": 16, "blockysize": 16}, 128), ({"compress": "deflate"}, 60_000), ({}, 60_000)],
)
def test_a_geotiff_that_claims_more_than_it_holds(options, side, capsys):
    write_geotiff("in/bad.tif", noise((1, 64, 64)), **options)
    with tifffile.TiffFile("in/bad.tif", mode="r+b") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(side)
    assert_skipped(capsys, "bad.tif", "")


@pytest.mark.parametrize("layout", [{"blockysize": 32}, {"tiled": True, "blockxsize": 8192, "blockysize": 8192}])
def test_a_small_file_of_two_million_pixels_squared_is_refused_at_once(layout, capsys):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 0, 0, -1, 9), "dtype": "uint8"}
    options = {"compress": "deflate", "sparse_ok": True, "bigtiff": True, **layout}
    rasterio.open(at("in/huge.tif"), "w", "GTiff", 2_000_000, 2_000_000, 1, **place, **options).close()
    began = time.monotonic()
    assert_skipped(capsys, "huge.tif", "over the limit of 250 megapixels")
    assert time.monotonic() - began < 20
