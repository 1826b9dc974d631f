"""Properties of grids, regions, tiles and intensities, in two and three axes; and each format's geometry."""

from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from support.files import at, loader, noise, write_dicom, write_geotiff, write_nifti, write_video

from cyclegan_runner import UsageError
from cyclegan_runner._internal.results.inference.tiles import padded, tiles
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.grid import Grid, Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Reading, Slab
from cyclegan_runner._internal.services.pictures.view import network_input

SHAPES = st.lists(st.integers(1, 40), min_size=2, max_size=3).map(tuple)
SEEDS = st.integers(0, 10**6)


def tilted_grid(shape, draw):
    """Rotated, sheared and far from the origin, as a tilted CT or a map is."""
    steps = (np.eye(3) + np.triu(draw.uniform(-0.3, 0.3, (3, 3)), 1)) * draw.uniform(0.1, 30, (3, 1))
    return Grid.stated(shape, Rotation.random(rng=draw).apply(steps)[: len(shape)], draw.uniform(-5e6, 5e6, 3), "m")


def some_region(shape, draw):
    start = draw.integers(0, shape)
    return Region(tuple(start.tolist()), tuple(draw.integers(start + 1, np.add(shape, 1)).tolist()))


def centre(grid, *pixel):
    return grid.affine @ [*np.add(pixel, 0.5), 1]


@given(SHAPES, SEEDS)
def test_regions_and_grids_round_trip(shape, seed):
    draw = np.random.default_rng(seed)
    grid, region = tilted_grid(shape, draw), some_region(shape, draw)
    other_shape = tuple(draw.integers(1, 90, len(shape)).tolist())
    assert grid.region_of(grid.part(region)) == grid.region_of(grid.part(region, other_shape)) == region
    assert grid.resized(other_shape).resized(shape).matches(grid)
    assert np.multiply(grid.resized(other_shape).spacing, other_shape) == pytest.approx(
        np.multiply(grid.spacing, shape)
    )
    assert centre(grid.part(region), *[0] * len(shape)) == pytest.approx(centre(grid, *region.start), abs=1e-6)
    assert not grid.matches(grid.part(Region.of(shape, [1] * len(shape))))


def test_grids_that_are_turned_against_each_other_are_refused():
    with pytest.raises(ValueError, match="turned"):
        Grid.plain((4, 4)).region_of(Grid.plain((4, 4)).transposed())


@given(SHAPES, st.integers(0, 12), st.sampled_from([1, 2, 4, 8, 64]), st.integers(3, 30))
def test_tiles_keep_each_pixel_once_and_read_all_that_it_depends_on(shape, reach, multiple, side):
    kept, shapes, end = np.zeros(shape, int), set(), padded(shape, multiple)
    for read, keep in tiles(Grid.plain(shape), reach, multiple, side):
        kept[keep.slices] += 1
        shapes.add(read.shape)
        assert (
            keep == keep.within(shape)
            and read == read.within(end)
            and not np.mod([*read.start, *read.stop], multiple).any()
        )
        assert (read.start <= np.maximum(0, np.subtract(keep.start, reach))).all()
        assert (read.stop >= np.minimum(end, np.add(keep.stop, reach))).all()
    assert (kept == 1).all() and len(shapes) == 1


@given(st.sampled_from(["uint8", "int16", "uint16", "float32"]), SHAPES, SEEDS, st.booleans())
def test_values_survive_the_way_to_the_network_and_back(dtype, shape, seed, with_window):
    window = ((3, 250) if dtype == "uint8" else (100, 4000)) if with_window else None
    low, high = window or ((0, 1) if dtype == "float32" else (np.iinfo(dtype).min, np.iinfo(dtype).max))
    values, intensity = noise((*shape, 2), dtype, low, high, seed), Intensity(2, dtype, window)
    picture = Picture(values, tilted_grid(shape, np.random.default_rng(seed)), None)
    seen = network_input(picture, shape, Region.of(padded(shape, 4)), intensity)
    assert seen.shape[:-1] == padded(shape, 4) and np.abs(seen).max() <= 1
    back = intensity.from_network(seen[Region.of(shape).slices])
    np.testing.assert_allclose(back, values, rtol=0, atol=1e-6 * high if dtype == "float32" else 0, strict=True)


@given(SHAPES, SEEDS)
def test_a_crop_is_that_part_of_what_pillow_makes_of_the_whole_picture(shape, seed):
    def by_pillow(image, height):
        return np.asarray(Image.fromarray(image).resize((image.shape[1], height), Image.Resampling.BICUBIC))

    draw, values = np.random.default_rng(seed), noise((*shape, 1), "float32", -3, 3, seed)
    resized = tuple(np.where(draw.random(len(shape)) < 0.3, shape, draw.integers(1, 60, len(shape))).tolist())
    whole, region = values.clip(-1, 1), some_region(resized, draw)
    for axis, side in enumerate(resized):
        rows = whole.swapaxes(0, axis)
        whole = by_pillow(rows.reshape(len(rows), -1), side).reshape(side, *rows.shape[1:]).swapaxes(0, axis)
    picture = Picture(values, grid := Grid.plain(shape), None)
    if len(shape) == 3:
        picture = Slab([Picture(plane, grid.slice(z), None) for z, plane in enumerate(values)], grid, None)
    seen = network_input(picture, resized, region, Intensity(1, "float32", (-1, 1)))
    np.testing.assert_allclose(seen, whole[region.slices].clip(-1, 1), atol=1e-4)


@given(SHAPES, SEEDS)
def test_labels_survive_a_finer_grid_and_a_noisy_network(shape, seed):
    draw, intensity = np.random.default_rng(seed), Intensity(1, classes=((0,), (7,), (200,)))
    picture = Picture(draw.choice(np.uint8([0, 7, 200]), (*shape, 1)), tilted_grid(shape, draw), None)
    finer = picture.grid.scaled(2)
    seen = network_input(picture, finer.shape, Region.of(finer.shape), intensity)
    result = Picture(intensity.from_network(seen + draw.uniform(-0.02, 0.02, seen.shape)), finer, None)
    np.testing.assert_array_equal(result.read(picture.grid, nearest=True).values, picture.values)


@pytest.mark.parametrize("seed", range(4))
def test_a_volume_is_read_on_any_grid_at_the_right_place_in_the_patient(seed):
    """Each voxel holds a linear function of its position, which bicubic resampling leaves as it is."""
    draw, slope = np.random.default_rng(seed), np.array([3, -5, 7])
    affine = nibabel.affines.from_matvec(Rotation.random(rng=draw).as_matrix() * [0.7, 1.1, 2.5], [40, -20, 9])
    in_lps = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((24, 26, 28)), 0, -1)) * [-1, -1, 1]
    write_nifti("a.nii.gz", np.stack([in_lps @ slope, 1 + in_lps @ slope], axis=3).astype("float32"), affine)
    reader = open_file(Path("a.nii.gz"), Reading(1))
    assert sorted(reader.grid.spacing) == pytest.approx([0.7, 1.1, 2.5]) and reader.grid.unit == "mm"
    for on in (reader.grid, reader.grid.part(Region((6.5, 7, 8.25), (17, 18.5, 16)), (5, 23, 9))):
        expected = np.reshape([centre(on, *pixel) @ slope for pixel in np.ndindex(on.shape)], on.shape)
        np.testing.assert_allclose(reader.read(on, frame=1).values[..., 0], 1 + expected, atol=0.3)
    picture = reader.picture(5)
    assert picture.values[3, 4, 0] == pytest.approx(centre(picture.grid, 3, 4) @ slope, abs=1e-3)


@pytest.mark.parametrize("times", [1, 2])
def test_a_tilted_dicom_series_has_its_full_geometry(times):
    for number, (z, time) in enumerate(np.ndindex(3, times)):
        place = {"ImagePositionPatient": [-5, -7 + z, 2.5 * z], "PixelSpacing": [0.5, 0.8], "InstanceNumber": time}
        write_dicom(f"ct/{9 - number}.dcm", np.full((4, 6), 10 * z + time, "uint16"), **place)
    [reader] = open_all(sorted(Path("ct").iterdir()), Reading(1)).values()
    assert reader.grid.shape == (3, 4, 6) and reader.grid.unit == "mm" and reader.plane_count == 3 * times
    assert centre(reader.grid, 2, 3, 5) == pytest.approx([-5 + 5 * 0.8, -7 + 2 + 3 * 0.5, 5])
    assert reader.read(reader.grid, frame=times - 1).values[:, 0, 0, 0].tolist() == [z + times - 1 for z in (0, 10, 20)]


def test_an_enhanced_dicom_file_has_its_frames_geometry_and_a_malformed_one_still_reads():
    def group(sequence, **elements):
        item, holder = pydicom.Dataset(), pydicom.Dataset()
        item.update(elements)
        setattr(holder, sequence, [item])
        return holder

    frames = [group("PlanePositionSequence", ImagePositionPatient=[1, 2, 30 - 4 * z]) for z in range(3)]
    shared = [group("PixelMeasuresSequence", PixelSpacing=[2, 3])]
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    write_dicom("enhanced", noise((3, 4, 5), "uint16"), **groups)
    assert centre(open_file(Path("enhanced"), Reading(1)).grid, 2, 1, 1) == pytest.approx([4, 4, 22])
    for elements in ({"PixelSpacing": [0, 0]}, {"PixelSpacing": 1}, {"ImageOrientationPatient": [0] * 6}):
        write_dicom("data/trainA/odd", noise((16, 16)), bits=8, **elements)
        assert loader("dataset.train_b=data/trainA", "dataset.channels=1").sample(0)["a"].shape == (16, 16, 1)


@pytest.mark.parametrize("axes", ["TZYX", "ZTYX"])
def test_a_stack_s_depth_is_not_its_time(axes):
    stack, sizes = noise((2, 3, 5, 6)), {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("a.ome.tif", stack, photometric="minisblack", metadata={"axes": axes, **sizes})
    reader = open_file(Path("a.ome.tif"), Reading(1))
    assert (reader.grid.spacing, reader.grid.unit) == ((2, 0.5, 0.25), "µm")
    np.testing.assert_array_equal(reader.read(reader.grid, 1).values[..., 0], stack.take(1, axes.index("T")))


def test_a_map_s_pixels_lie_where_rasterio_says():
    write_geotiff("a.tif", noise((1, 20, 30)))
    with rasterio.open("a.tif") as file:
        assert centre(open_file(Path("a.tif"), Reading(1)).grid, 7, 11)[:2] == pytest.approx(file.xy(7, 11), abs=1e-6)


@pytest.mark.parametrize("kind", ["JPEG", "MPO", "PNG", "WEBP", "TIFF"])
def test_a_turned_photo_s_grid_is_upright_even_if_it_is_decoded_smaller(kind):
    (exif := Image.Exif())[274] = 6
    image = Image.new("RGB", (1600, 800))
    image.save("a", kind, exif=exif, **({"save_all": True, "append_images": [image]} if kind == "MPO" else {}))
    picture = open_file(Path("a"), Reading(must_cover=(16, 16))).picture()
    assert picture.grid.shape == (1600, 800) and picture.values.shape[0] == 2 * picture.values.shape[1]


def test_skipped_formats_are_left_out_or_read_as_one_picture():
    first, *others = map(Image.fromarray, noise((3, 16, 16, 3)))
    first.save(at("data/trainA/loop.gif"), save_all=True, append_images=others)
    first.save("data/trainA/preview.png")
    write_video("data/trainA/film.mp4", noise((5, 16, 16, 3)), sound=None)
    Path("data/trainB").symlink_to("trainA")
    for skipped, count in (("", 9), ("video", 4), ("video, animation", 2), ("photo", 8)):
        assert loader(f"dataset.skip_formats=[{skipped}]").epoch_size == count
    with pytest.raises(UsageError, match=r"skip_formats has mp4\. The formats: .*video"):
        loader("dataset.skip_formats=[mp4]")
