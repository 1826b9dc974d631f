"""GeoTIFFs, slides, and OME's and ImageJ's files. Each field's own library writes the inputs and reads the results."""

import io
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageCms
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from support.files import display_p3, noise, write_geotiff, write_slide
from support.launch import shared

from cyclegan_runner import ImageError, UsageError
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
HOLE = np.zeros((300, 48), bool)
HOLE[240:272, :16] = True
LAYOUTS = [{}, {"compress": "lzw"}, {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}]
NAMES = ["DAPI", "α-tubulin", "CD8"]


def opened(path="a.tif", channels=1, **reading):
    return open_file(Path(path), Reading(channels, **reading))


def planes(reader):
    return np.stack([picture.values for picture in reader.pictures()])


def copy(reader, dtype=None, meaning=None, out="out.tif"):
    """Writes the file's own values as its result."""
    values = planes(reader).astype(dtype or reader.dtype)
    meaning = reader.meaning if meaning is None else meaning
    target = Intensity(values.shape[-1], values.dtype.name, data_channels=reader.has_data_channels, meaning=meaning)
    reader.write([Path(out)], iter(np.array_split(values[0], 3) if reader.is_scene else values), target)
    return out


def assert_hole_is_kept(reader, dtype=None):
    assert reader.read(reader.grid).foreground == pytest.approx(1 - HOLE.mean())
    with rasterio.open(copy(reader, dtype)) as result:
        np.testing.assert_array_equal(result.dataset_mask() == 0, HOLE)
        np.testing.assert_array_equal(np.dstack(result.read())[~HOLE], planes(reader)[0][~HOLE])
    assert [path.name for path in Path().glob("*out*")] == ["out.tif"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("inside", [True, False])
def test_a_mask_band(layout, inside):
    write_geotiff("a.tif", noise((3, *HOLE.shape), low=0), **layout)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inside), rasterio.open("a.tif", "r+") as file:
        file.write_mask(~HOLE)
        file.build_overviews([2])
    assert Path("a.tif.msk").exists() != inside
    assert_hole_is_kept(reader := opened(channels=3))
    assert reader.read(reader.grid.scaled(0.5)).foreground == pytest.approx(1 - HOLE.mean())


def test_a_palette_s_no_data_is_an_index():
    write_geotiff("a.tif", np.where(HOLE, 7, 1).astype("uint8")[None], nodata=7, photometric="palette")
    with rasterio.open("a.tif", "r+") as file:
        file.write_colormap(1, {1: (7, 7, 7), 7: (200, 0, 0)})
    assert_hole_is_kept(reader := opened(channels=3))
    assert planes(reader)[0, 0, 0].tolist() == [7, 7, 7]


@pytest.mark.parametrize("layout", [LAYOUTS[2], LAYOUTS[2] | {"compress": "none"}])
def test_sparse_tiles(layout):
    write_geotiff("a.tif", np.where(HOLE, -9999, 5).astype("int16")[None], nodata=-9999, sparse_ok=True, **layout)
    with tifffile.TiffFile("a.tif") as tiff:
        assert tiff.pages[0].databytecounts.count(0) == 2
    assert_hole_is_kept(opened())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_nan_without_a_tag(dtype):
    write_geotiff("a.tif", np.where(HOLE, np.nan, 5).astype("float32")[None])
    assert_hole_is_kept(opened(), dtype)


@pytest.mark.parametrize(
    ("sidecar", "text"),
    [
        ("a.tfw", "2\n0\n0\n-2\n101\n499\n"),  # It gives the first pixel's centre.
        ("a.tif.aux.xml", "<PAMDataset><GeoTransform>100, 2, 0, 500, 0, -2</GeoTransform></PAMDataset>"),
    ],
)
def test_a_file_beside_it_may_give_the_place(sidecar, text):
    tifffile.imwrite("a.tif", noise((8, 9)))
    Path("a.tif.aux.xml").write_text("<PAMDataset/>")
    assert opened().label == "TIFF"
    Path(sidecar).write_text(text)
    reader = opened()
    assert (reader.label, reader.grid.spacing, reader.grid.unit, reader.crs) == ("GeoTIFF", (2, 2), "m", "")
    assert reader.grid.is_placed and opened(calibrate=False).label == "TIFF"
    with rasterio.open(copy(reader)) as result:
        assert result.transform == rasterio.Affine(2, 0, 100, 0, -2, 500)


def write_placed(name="a.tif", **place):
    with rasterio.open(name, "w", "GTiff", 9, 8, 1, dtype="uint8", **place) as file:
        file.write(noise((1, 8, 9)))


@pytest.mark.parametrize(
    ("crs", "side", "unit"), [("EPSG:2263", 12000 / 3937, "m"), ("EPSG:2222", 3.048, "m"), ("EPSG:4326", 10, "°")]
)
def test_feet_and_degrees(crs, side, unit):
    write_placed(crs=crs, transform=(transform := rasterio.Affine(6, 8, 20, 8, -6, 50)))
    reader = opened()
    assert (reader.grid.spacing, reader.grid.unit, reader.crs) == (pytest.approx((side, side)), unit, crs)
    with rasterio.open(copy(reader)) as result:
        assert (result.crs, result.transform) == (crs, transform)


@pytest.mark.parametrize("title", ["Réseau".encode(), "Réseau ".encode("latin-1")])
def test_a_crs_with_an_accent(title):
    wkt = rasterio.CRS.from_proj4("+proj=tmerc +lon_0=3.21 +ellps=GRS80").to_wkt()
    for name, called in (("a.tif", "Réseau"), ("b.tif", "Other")):
        write_placed(name, crs=wkt.replace("unknown", called, 1), transform=rasterio.Affine(2, 0, 0, 0, -2, 0))
    Path("a.tif").write_bytes(Path("a.tif").read_bytes().replace("Réseau".encode(), title))
    assert opened().crs == opened("b.tif").crs != ""
    with rasterio.open(copy(opened())) as result:
        assert "seau" in result.crs.to_wkt() and result.crs.to_dict()["lon_0"] == 3.21


def test_control_points_and_rpcs_are_kept():
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in [(0, 0), (0, 9), (8, 0)]]
    numbers = {f"{name}_{kind}": 2 for name in ("height", "lat", "long", "line", "samp") for kind in ("off", "scale")}
    numbers |= {f"{name}_{kind}_coeff": list(range(1, 21)) for name in ("line", "samp") for kind in ("num", "den")}
    write_placed(gcps=points, crs="EPSG:4326", rpcs=RPC(**numbers))
    with rasterio.open("a.tif") as before, rasterio.open(copy(opened())) as after:
        assert after.rpcs.to_dict() == before.rpcs.to_dict() and after.gcps[1] == "EPSG:4326"
        assert [(point.x, point.y) for point in after.gcps[0]] == [(10, 50), (19, 50), (10, 42)]


def test_a_place_given_for_pixels_centres_does_not_move():
    write_geotiff("a.tif", noise((1, 8, 9)))
    with rasterio.open("a.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    with rasterio.open("a.tif") as before, rasterio.open(copy(opened())) as after:
        assert (after.transform, after.tags()) == (before.transform, before.tags())


@pytest.mark.parametrize("meaning", [None, {}])
@pytest.mark.parametrize(("alpha", "fourth"), [("UNSPECIFIED", ColorInterp.undefined), ("YES", ColorInterp.alpha)])
def test_near_infrared_is_not_alpha(meaning, alpha, fourth):
    write_geotiff("a.tif", noise((4, 8, 9)), photometric="RGB", alpha=alpha)
    reader = opened(channels=4)
    assert reader.has_data_channels == (alpha != "YES")
    reader.write(
        [Path("out.tif")], iter(planes(reader)), Intensity(4, meaning=reader.meaning if meaning is None else {})
    )
    with rasterio.open("out.tif") as result:
        assert result.colorinterp == (ColorInterp.red, ColorInterp.green, ColorInterp.blue, fourth)
        assert (result.dataset_mask() == 255).all() == (alpha != "YES")


def test_offsets_are_applied_and_results_get_the_target_s():
    for name, stored, offset in (("old.tif", [500, 3], 0), ("new.tif", [1500, 900], -0.1)):
        write_geotiff(name, np.tile(np.uint16([*stored, 0]), (2, 4, 1)), nodata=0)
        with rasterio.open(name, "r+") as file:
            file.scales, file.offsets, file.descriptions = [1e-4] * 2, [offset] * 2, ["B04", "B08"]
    old, new = opened("old.tif", 2), opened("new.tif", 2)
    assert [planes(each)[0, 0, :2, 0].tolist() for each in (old, new)] == [[500, 3], [500, -100]]
    assert old.dtype == new.dtype and new.has_absolute_units
    with rasterio.open(copy(old, meaning=new.meaning)) as result:
        assert (result.scales, result.offsets, result.descriptions) == ((1e-4,) * 2, (-0.1,) * 2, ("B04", "B08"))
        np.testing.assert_array_equal(result.read(1)[0], np.uint16([1500, 1003, 0]), strict=True)
    with rasterio.open(copy(opened("new.tif", 2, calibrate=False), meaning={})) as result:
        np.testing.assert_array_equal(result.read(1)[0], np.uint16([1500, 900, 0]), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_read_windows_at_once(layout):
    write_geotiff("a.tif", bands := noise((2, 200, 200)), **layout)
    reader = opened(channels=2, cache=Cache(0.04))
    regions = [Region.of((40, 40), corner) for corner in noise((40, 2), high=160).tolist()]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda region: reader.read(reader.grid.part(region)).values, regions))
    np.testing.assert_array_equal(found, [np.dstack(bands)[region.slices] for region in regions])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 8, 9), {"photometric": "minisblack"}),
        ((8, 9, 4), {"photometric": "separated"}),
        ((8, 9), {"photometric": 0}),
    ],
)
def test_pages_inks_and_inverted_grey_read_as_in_any_tiff(shape, options):
    tifffile.imwrite("plain.tif", noise(shape), **options)
    tifffile.imwrite("a.tif", noise(shape), extratags=[(33550, "d", 3, (2, 2, 0))], **options)
    channels = 5 if shape[0] == 5 else 3
    assert opened(channels=channels).label == "GeoTIFF"
    np.testing.assert_array_equal(planes(opened(channels=channels)), planes(opened("plain.tif", channels)))


@pytest.mark.parametrize("name", ["zip:a.tif", "a?b!#.tif", "é.tif", "caf\udce9/\udce9.tif"])
def test_a_geotiff_s_name_is_only_a_name(name):
    write_geotiff("a.tif", bands := noise((1, 8, 9)))
    Path(name).parent.mkdir(exist_ok=True)
    Path("a.tif").rename(name)
    np.testing.assert_array_equal(tifffile.imread(Path(copy(opened(name), out=f"{name}f"))), bands[0])


def test_no_other_driver_is_used_and_no_named_file_is_followed():
    """A virtual raster can name any source, also a remote one."""
    write_geotiff("a.tif", noise((1, 8, 8)))
    virtual = '<VRTDataset rasterXSize="4" rasterYSize="4"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    Path("a.tif.ovr").write_text(virtual)
    with rasterio.open("a.tif") as file:
        assert file.overviews(1) == [2]
    assert opened().levels == [(8, 8)]
    Path("a.tif.ovr").rename("a.tif.msk")
    with pytest.raises(ImageError, match=r"a\.tif\.msk"):
        planes(opened())
    write_geotiff("b.tif", noise((1, 8, 8)))
    with rasterio.open("b.tif", "r+") as file:
        file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE="a.tif")
    with pytest.raises(ImageError, match="names another file"):
        opened("b.tif")


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_full_disk_leaves_no_geotiff(share):
    write_geotiff("a.tif", np.where(HOLE, np.nan, noise((1, *HOLE.shape))).astype("float32"))
    size = Path(copy(reader := opened(), "uint8", out="whole.tif")).stat().st_size
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(OSError):
            copy(reader, "uint8")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(Path().glob("*out*"))


def test_the_extra_for_geotiffs_is_named(monkeypatch):
    write_geotiff("a.tif", noise((1, 8, 8)))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"scripts/setup geo"):
        opened()


@pytest.mark.parametrize(
    ("name", "channels"),
    [("RGB.byte", 3), ("RGBA.uint16", 3), ("L7_ETMs", 6), ("float_raster_with_nodata", 1), ("float_nan", 1)],
)
def test_public_geotiffs_keep_their_place_and_no_data(name, channels):
    path = shared("real-files") / f"geotiff/{name}.tif"
    with rasterio.open(path) as before, rasterio.open(copy(opened(path, channels))) as after:
        assert (after.crs, after.transform) == (before.crs, before.transform)
        assert after.colorinterp == before.colorinterp[:channels]
        np.testing.assert_array_equal(after.dataset_mask() > 0, before.dataset_mask() > 0)


@pytest.mark.parametrize("name", ["a.tif", "a.svs"])
@pytest.mark.parametrize(("dpi", "unit"), [(72, ""), (96, ""), (300, ""), (12700, "µm")])
def test_a_default_dpi_is_no_pixel_size(name, dpi, unit):
    write_slide(name, noise((128, 128, 3)), microns=25400 / dpi)
    assert opened(name, 3).grid.unit == unit


def test_a_slide_s_colour_profile_is_applied():
    image = Image.new("RGB", (64, 64), colour := (200, 90, 70))
    tags = {"description": "Aperio Image Library\n|MPP = 0.5", "tile": (64, 64), "metadata": None}
    tifffile.imwrite("a.svs", np.asarray(image), iccprofile=display_p3(), **tags)
    expected = ImageCms.profileToProfile(image, io.BytesIO(display_p3()), ImageCms.createProfile("sRGB"))
    assert np.abs(np.subtract(expected.getpixel((0, 0)), colour)).max() > 10
    np.testing.assert_allclose(planes(opened("a.svs", 3))[0], expected, atol=1)
    np.testing.assert_array_equal(planes(opened("a.svs", 3, calibrate=False))[0], image)


@pytest.mark.parametrize(("axes", "shape"), [("CYX", (3, 600, 40)), ("YXS", (600, 40, 3)), ("YX", (600, 40))])
def test_an_ome_pyramid_stays_one(axes, shape):
    pixels, names = noise(shape), {"CYX": NAMES, "YX": NAMES[:1]}.get(axes)
    options = {"tile": (32, 32), "photometric": "rgb" if "S" in axes else "minisblack"}
    metadata = {"axes": axes, "PhysicalSizeX": 0.325} | ({"Channel": {"Name": names}} if names else {})
    with tifffile.TiffWriter("a.ome.tif") as writer:
        writer.write(pixels, subifds=1, metadata=metadata, **options)
        writer.write(pixels[:, ::2, ::2] if "C" in axes else pixels[::2, ::2], subfiletype=1, **options)
        writer.write(noise((8, 8, 3)), metadata={"Name": "label image"})
    reader = opened("a.ome.tif", 1 if axes == "YX" else 3)
    with tifffile.TiffFile(copy(reader)) as result:
        assert reader.is_scene and result.series[0].axes == axes and 'PhysicalSizeX="0.325"' in result.ome_metadata
        assert all(f'Name="{name}"' in result.ome_metadata for name in names or ())
        full, small = (level.asarray() for level in result.series[0].levels)
    np.testing.assert_array_equal(full, pixels)
    last, small = (pixels[-1], small[-1]) if "C" in axes else (pixels, small)
    np.testing.assert_allclose(small, Image.fromarray(last).reduce(4), atol=1)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_a_stack_s_result_has_the_target_s_channel_names(name):
    stated = {"Channel": {"Name": NAMES}} if "ome" in name else {"Labels": NAMES * 2}
    options = {"imagej": "ome" not in name, "photometric": "minisblack"}
    tifffile.imwrite(name, noise((2, 3, 8, 9)), metadata={"axes": "ZCYX", **stated}, **options)
    assert opened(name, 3).meaning == {"channel_names": NAMES}
    with tifffile.TiffFile(copy(opened(name, 3), meaning={"channel_names": NAMES[::-1]})) as result:
        if result.is_ome:
            channels = tifffile.xml2dict(result.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
            assert [channel["Name"] for channel in channels] == NAMES[::-1]
        else:
            assert result.imagej_metadata["Labels"] == NAMES[::-1] * 2


@pytest.mark.parametrize("label", ["Roe.tif", "c:1/2 - Roe", "IM1\n0010,0010 Patient's Name: Roe"])
def test_labels_that_may_name_a_person_are_no_channel_names(label):
    tifffile.imwrite("a.tif", noise((2, 8, 9)), imagej=True, metadata={"axes": "CYX", "Labels": [label] * 2})
    assert not opened(channels=2).meaning


@pytest.mark.parametrize(
    ("curve", "values"),
    [
        ({"cf": 0, "c0": -32768, "c1": 1}, np.int16([-32758, 40])),
        ({"cf": 0, "c0": -6, "c1": 0.5, "zeroclip": "true"}, np.float32([0, 16398])),
        ({"cf": 1, "c0": 1, "c1": 0, "c2": 2}, np.float32([201, 1 + 2 * 32808**2])),
    ],
)
def test_imagej_s_calibration(curve, values):
    stored = np.tile(np.uint16([10, 32808]), (2, 4, 1))
    tifffile.imwrite("a.tif", stored, imagej=True, metadata={"axes": "ZYX", **curve})
    np.testing.assert_array_equal(planes(opened())[1, 0, :, 0], values, strict=True)
    np.testing.assert_array_equal(planes(opened(calibrate=False))[..., 0], stored, strict=True)
    assert opened().has_absolute_units and not opened(calibrate=False).has_absolute_units
    with tifffile.TiffFile(copy(opened())) as result:
        np.testing.assert_array_equal(result.asarray()[1, 0] + float(result.imagej_metadata.get("c0", 0)), values)


def write_images(images, axes, **options):
    with tifffile.TiffWriter("a.ome.tif") as writer:
        for image in images:
            writer.write(image, photometric="minisblack", metadata={"axes": axes}, **options)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
@pytest.mark.parametrize(("axes", "shape"), [("YX", ()), ("CYX", (2,)), ("TZYX", (2, 3))])
def test_all_images_of_an_ome_file_are_used_or_none(axes, shape, options):
    write_images(images := noise((3, *shape, 8, 9)), axes, **options)
    channels = 2 if "C" in axes else 1
    with pytest.raises(ImageError, match=r"holds 3 images.*dataset\.pages: slices"):
        opened("a.ome.tif", channels)
    for pages in ("slices", "fitting"):
        with tifffile.TiffFile(copy(opened("a.ome.tif", channels, pages=pages))) as result:
            assert [series.axes for series in result.series] == [axes] * 3
            np.testing.assert_array_equal([series.asarray() for series in result.series], images)


@pytest.mark.parametrize("reading", [{}, {"pages": "slices"}, {"pages": "fitting"}, {"max_megapixels": 0.001}])
def test_ome_images_of_different_sizes_are_refused(reading):
    write_images([noise((64, 64)), noise((48, 80))], "YX", tile=(16, 16))
    with pytest.raises(ImageError, match=r"holds 2 images of different sizes.*bfconvert -series"):
        opened("a.ome.tif", **reading)
