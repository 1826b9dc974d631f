"""Sentinel-2's offsets and Mercator's metres. rasterio writes the inputs, and reads the results."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform
from support.files import at, loader, negating_model, noise, translate, write_geotiff

from cyclegan_runner import ImageError, UsageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

TRUE = noise((2, 20, 24), "uint16", 100, 3000)


def tagged(stored, of_bands=None, of_file=None, **attributes):
    write_geotiff("a.tif", stored)
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(**of_file or {})
        for band in file.indexes:
            file.update_tags(band, **of_bands or {})
        for name, value in attributes.items():
            setattr(file, name, value)
    return open_file(Path("a.tif"), Reading(len(stored)))


def bands_of(reader):
    return np.moveaxis(reader.picture().values, 2, 0)


@pytest.mark.parametrize(
    "stated",
    [
        {"of_bands": {"BOA_ADD_OFFSET": "-1000"}},  # As GDAL's Sentinel-2 driver has it.
        {"of_bands": {"RADIO_ADD_OFFSET": "-1000"}, "scales": [1e-4] * 2},
        {"of_file": {"BOA_ADD_OFFSET": "-1000.0"}},
        {"of_file": {"RADIO_ADD_OFFSET_B4": "-1000", "RADIO_ADD_OFFSET_B08": "-1000", "RADIO_ADD_OFFSET_B2": "-7"}}
        | {"descriptions": ["B04", "B8, central wavelength 842 nm"]},
        {"of_bands": {"BOA_ADD_OFFSET": "-1000"}, "of_file": {"BOA_ADD_OFFSET": "-1000"}}
        | {"scales": [1e-4] * 2, "offsets": [-0.1] * 2},
    ],
)
def test_a_tagged_offset_is_applied_once_and_a_result_has_the_true_values(stated):
    stored, is_known = TRUE + 1000, np.ones((20, 24), bool)
    stored[:, 0, :3] = is_known[0, :3] = 0
    reader = tagged(stored, **stated, **({"nodata": 0} if "offsets" in stated else {}))
    np.testing.assert_allclose(bands_of(reader)[:, is_known], TRUE[:, is_known], atol=1e-3)
    reader.write([Path("out.tif")], iter([reader.picture().values]), Intensity(2, "float32", meaning=reader.meaning))
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.read(), stored, strict=True)
        assert file.nodata == 0 and np.divide(file.offsets, file.scales) == pytest.approx(-1000)
    np.testing.assert_array_equal(bands_of(open_file(Path("out.tif"), Reading(2))), bands_of(reader))


def test_a_tag_that_cannot_hold_is_not_applied():
    tag = {"BOA_ADD_OFFSET": "-1000"}
    for stored in (np.float32(TRUE / 10_000), np.uint8(TRUE // 12)):
        np.testing.assert_array_equal(bands_of(tagged(stored, tag)), stored)
    with_vapour = tagged(TRUE + 1000, of_file=tag, descriptions=["B4", "WVP"])
    np.testing.assert_array_equal(bands_of(with_vapour), [TRUE[0], TRUE[1] + 1000])
    with pytest.raises(ImageError, match="too low to still have it"):
        tagged(TRUE // 5, tag)


def write_at(path, crs, latitude, size):
    [x], [y] = transform("EPSG:4326", crs, [15], [latitude])
    place = {"crs": crs, "transform": rasterio.Affine(size, 0, x, 0, -size, y)}
    with rasterio.open(at(path), "w", "GTiff", 40, 40, 1, dtype="uint16", **place) as file:
        file.write(noise((1, 40, 40), "uint16", high=3000))


@pytest.mark.parametrize(
    ("crs", "latitude", "metres"),
    [("EPSG:3857", 60, 5), ("EPSG:3857", 0, 10), ("EPSG:3395", -60, 5), ("EPSG:3994", -41, 10), ("EPSG:32633", 60, 10)],
)
def test_pixels_are_measured_on_the_ground_and_results_keep_their_place(crs, latitude, metres):
    write_at("a.tif", crs, latitude, 10)
    reader = open_file(Path("a.tif"), Reading(1))
    assert reader.grid.scaled(0.5).spacing == pytest.approx([2 * metres] * 2, rel=0.01)
    reader.write([Path("out.tif")], iter([reader.picture().values]), Intensity(1, "uint16"))
    with rasterio.open("a.tif") as before, rasterio.open("out.tif") as after:
        assert (after.crs, after.transform) == (before.crs, before.transform)


def test_a_pair_in_mercator_is_matched_by_its_map_coordinates():
    rows, columns = np.indices((60, 60), "float32")
    for domain, first, side in (("A", 20, 16), ("B", 0, 60)):
        place = {"crs": "EPSG:3857", "transform": rasterio.Affine(500, 0, 500 * first, 0, -500, 8.4e6 - 500 * first)}
        with rasterio.open(at(f"data/train{domain}/1.tif"), "w", "GTiff", side, side, 1, dtype="float32", **place) as f:
            f.write((rows + 3 * columns)[None, first : first + side, first : first + side])
    sample = loader("dataset.data_loader.type=paired", "dataset.value_range=[0,240]").sample(0)
    np.testing.assert_allclose(sample["a"], sample["b"], atol=1e-4)


def test_a_model_reads_tags_only_if_its_run_did():
    tagged(TRUE + 1000, {"BOA_ADD_OFFSET": "-1000"})
    write_geotiff("data/trainA/1.tif", TRUE), write_geotiff("data/trainB/1.tif", TRUE)
    for reading, seen in ((loader().model_card("a2b")["reading"], TRUE), ({"calibrate": True}, TRUE + 1000)):
        negating_model(Intensity(2, "float32", (0, 5000)), reading=reading)
        translate("a.tif")
        with rasterio.open("out/a.tif") as file:
            np.testing.assert_allclose(file.read(), 5000 - seen, atol=0.01)


def write_scenes(floors_a, floors_b):
    for domain, floors in (("A", floors_a), ("B", floors_b)):
        for number, floor in enumerate(floors):
            write_geotiff(f"data/train{domain}/{number}.tif", noise((2, 20, 24), "uint16", floor, floor + 3000, number))


@pytest.mark.parametrize("floors", [([90, 150, 1120], [60, 200]), ([90, 150], [1100, 1180])])
def test_floors_that_are_1000_apart_are_asked_about_and_each_answer_works(floors):
    write_scenes(*floors)
    with pytest.raises(UsageError, match="darkest values") as refusal:
        loader()
    question, tagging, _, keys = str(refusal.value).splitlines()
    loader(*shlex.split(keys))
    for domain, values in zip("AB", floors, strict=True):
        for name in (f"data/train{domain}/{number}.tif" for number, floor in enumerate(values) if floor > 1000):
            assert name in question.partition(", but")[0]
            program, *words = tagging.replace("FILE", name).split()
            subprocess.run([sys.executable, Path(sys.executable).with_name(program), *words], check=True)
    loader()


def test_floors_that_vary_anyway_need_no_question():
    write_scenes([100, 400, 700, 800, 1100, 1400], [50, 200, 300])
    assert loader().epoch_size
