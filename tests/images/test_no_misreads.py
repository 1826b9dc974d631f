"""Files that are easy to misread, and the values that they really hold."""

import io
from pathlib import Path

import nibabel
import numpy as np
import pillow_heif
import pydicom
import pytest
import rasterio
import tifffile
from PIL import Image, ImageCms
from support.files import display_p3, noise, write_dicom, write_geotiff, write_nifti, write_slide, write_video
from support.launch import shared

from cyclegan_runner import ImageError, UsageError, read_image
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.reader import Reading

RAMP = np.tile(np.arange(256, dtype=np.uint8), (4, 1))
P3_TO_SRGB = np.array([[1.2249, -0.2247, 0], [-0.042, 1.0419, 0], [-0.0197, -0.0786, 1.0979]])


def planes(path, channels=1, **reading):
    return np.stack([picture.values for picture in open_file(Path(path), Reading(channels, **reading)).pictures()])


@pytest.mark.parametrize("imagej", [True, False])
def test_only_imagej_s_palettes_are_for_display(imagej):
    green = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite("a.tif", RAMP, imagej=imagej, photometric="palette", colormap=green)
    np.testing.assert_array_equal(
        read_image("a.tif"), RAMP[..., None] * (1 if imagej else np.array([0, 1, 0])) * [1, 1, 1]
    )


@pytest.mark.parametrize(
    "kind", [{"imagej": True}, {"ome": True}, {"compression": "zlib"}, {"imagej": True, "byteorder": ">"}]
)
@pytest.mark.parametrize("axes", ["ZYX", "TYX", "TZCYX"])
def test_z_and_time_are_slices_unless_pages_says_otherwise(kind, axes):
    stack = noise((3, 5, 6) if len(axes) == 3 else (2, 3, 2, 5, 6), "uint16")
    tifffile.imwrite("a.tif", stack, metadata={"axes": axes}, photometric="minisblack", **kind)
    channels = 2 if "C" in axes else 1
    np.testing.assert_array_equal(planes("a.tif", channels), np.moveaxis(stack.reshape(-1, channels, 5, 6), 1, 3))
    as_channels = planes("a.tif", stack.size // 30, pages="channels")
    np.testing.assert_array_equal(as_channels[0], np.moveaxis(stack.reshape(-1, 5, 6), 0, 2))
    with pytest.raises(ImageError, match=r"dataset\.pages is channels"):
        planes("a.tif", 12)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_unnamed_pages_are_channels_and_the_message_names_the_key(one_by_one):
    with tifffile.TiffWriter("a.tif") as writer:
        for page in (stack := noise((3, 5, 6))):
            writer.write(page, contiguous=not one_by_one)
    np.testing.assert_array_equal(read_image("a.tif"), np.moveaxis(stack, 0, 2))
    with pytest.raises(ImageError, match=r"set dataset\.pages: slices"):
        planes("a.tif")
    np.testing.assert_array_equal(planes("a.tif", pages="slices")[..., 0], stack)


def test_read_image_gives_the_slice_that_is_asked_for_or_all_as_channels():
    for count in (3, 5):
        tifffile.imwrite(f"{count}.tif", noise((count, 5, 6)), imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(ImageError, match="from plane=0 to plane=2"):
        read_image("3.tif")
    np.testing.assert_array_equal(read_image("3.tif", plane=2), np.dstack([noise((3, 5, 6))[2]] * 3))
    np.testing.assert_array_equal(read_image("5.tif", 5), np.moveaxis(noise((5, 5, 6)), 0, 2))


def test_an_ome_set_is_one_volume_and_an_incomplete_one_is_refused():
    ids = [f"urn:uuid:00000000-0000-4000-8000-00000000000{z}" for z in range(3)]
    parts = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">{ids[z]}</UUID></TiffData>'
        for z in range(3)
    )
    for z in range(3):
        sizes = 'SizeX="6" SizeY="5" SizeZ="3" SizeC="1" SizeT="1"'
        pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" {sizes}>'
        xml = f'<?xml version="1.0"?><OME UUID="{ids[z]}"><Image ID="Image:0">{pixels}{parts}</Pixels></Image></OME>'
        tifffile.imwrite(f"{z}.ome.tif", np.full((5, 6), 50 * z, np.uint8), description=xml, metadata=None)
    [reader] = open_all(sorted(Path().glob("*.tif")), Reading(1)).values()
    assert [picture.values.mean() for picture in reader.pictures()] == [0, 50, 100]
    Path("1.ome.tif").unlink()
    with pytest.raises(ImageError, match="Keep all files of the set"):
        planes("0.ome.tif")


@pytest.mark.parametrize("opaque", [255, 65535])
def test_alpha_of_either_depth_in_sixteen_bits(opaque):
    colours = noise((4, 4, 3), "uint16")
    tifffile.imwrite("a.tif", np.dstack([colours, np.full((4, 4), opaque, "uint16")]), photometric="rgb")
    np.testing.assert_array_equal(read_image("a.tif"), colours)


@pytest.mark.parametrize("white", [65535, 1023])
def test_a_deep_ppm_keeps_its_bits(white):
    values = noise((4, 5, 3), ">u2", high=white)
    Path("binary.ppm").write_bytes(f"P6\n# made here\n5 4 {white}\n".encode() + values.tobytes())
    Path("plain.ppm").write_text(f"P3 5 4 {white}\n" + " ".join(map(str, values.ravel())))
    for name in ("binary.ppm", "plain.ppm"):
        np.testing.assert_array_equal(
            read_image(name), np.rint(values * (65535 / white)).astype(np.uint16), strict=True
        )


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_colours_are_converted_to_srgb_whatever_the_file_is_called(kind):
    image = Image.new("RGB", (64, 48), colour := (200, 90, 70))
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save("photo.jpg", icc_profile=display_p3(), quality=95)
    else:
        image.save("photo.jpg", kind, icc_profile=display_p3(), **({} if kind == "TIFF" else {"quality": 95}))
    expected = 255 * (1.055 * (P3_TO_SRGB @ (np.array(colour) / 255) ** 2.2) ** (1 / 2.4) - 0.055)
    assert np.abs(expected - colour).max() > 10
    np.testing.assert_allclose(read_image("photo.jpg")[20, 20], expected, atol=3)


def test_dicom_is_in_real_units_and_white_is_high():
    stored = noise((6, 7), "int16", high=2000)
    write_dicom("ct", stored, RescaleSlope=2, RescaleIntercept=-1024)
    Path("IM0001").write_bytes(b"II*\0" + Path("ct").read_bytes()[4:])
    np.testing.assert_array_equal(read_image("IM0001", 1)[..., 0], stored * 2 - 1024)
    write_dicom("x-ray", stored.astype(np.uint16), photometric="MONOCHROME1")
    np.testing.assert_array_equal(read_image("x-ray", 1)[..., 0], 4095 - stored)
    shared_group, transform = pydicom.Dataset(), pydicom.Dataset()
    transform.RescaleSlope, transform.RescaleIntercept = 0.5, 3
    shared_group.PixelValueTransformationSequence = [transform]
    write_dicom("enhanced", frames := np.stack([stored, stored + 1]), SharedFunctionalGroupsSequence=[shared_group])
    np.testing.assert_array_equal(planes("enhanced")[..., 0], frames / 2 + 3)


@pytest.mark.parametrize("seed", range(6))
def test_a_nifti_s_slices_are_the_same_however_it_is_stored(seed):
    draw, voxels = np.random.default_rng(seed), noise((5, 6, 7), "int16")
    turn = np.stack([draw.permutation(3), draw.choice([-1, 1], 3)], axis=1)
    nibabel.Nifti1Image(voxels, np.diag([-1.0, -1, 3, 1])).as_reoriented(turn).to_filename("a.nii.gz")
    np.testing.assert_array_equal(planes("a.nii.gz")[..., 0], voxels.transpose(2, 1, 0))
    np.testing.assert_array_equal(planes("a.nii.gz", slice_axis="coronal")[..., 0], voxels.transpose(1, 2, 0)[:, ::-1])
    reader = open_file(Path("a.nii.gz"), Reading(1, slice_axis=seed % 3))
    assert reader.plane_count == nibabel.load("a.nii.gz").shape[seed % 3]
    alone = [reader.picture(number).values for number in range(reader.plane_count)]
    np.testing.assert_array_equal(alone, [picture.values for picture in reader.pictures()])


WRITERS = {
    "a.nii": lambda name: write_nifti(name, noise((64, 64, 8))),
    "a.nii.gz": lambda name: write_nifti(name, noise((64, 64, 8))),
    "a.dcm": lambda name: write_dicom(name, noise((64, 64), "uint16")),
    "geo.tif": lambda name: write_geotiff(name, noise((1, 64, 64)), compress="deflate"),
    "stack.tif": lambda name: tifffile.imwrite(name, noise((5, 64, 64)), imagej=True, metadata={"axes": "ZYX"}),
    "stack.ome.tif": lambda name: tifffile.imwrite(name, noise((5, 64, 64)), metadata={"axes": "ZYX"}),
    "a.svs": lambda name: write_slide(name, noise((256, 256, 3))),
    "a.mp4": lambda name: write_video(name, noise((9, 64, 64, 3)), sound=None),
    "a.mkv": lambda name: write_video(name, noise((9, 64, 64, 3)), sound=None),
    "a.heic": lambda name: pillow_heif.from_pillow(Image.fromarray(noise((64, 64, 3)))).save(name),
    "a.avif": lambda name: Image.fromarray(noise((64, 64, 3))).save(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_and_oversized_files_of_every_kind_are_refused(name):
    WRITERS[name](name)
    assert planes(name).size
    with pytest.raises(ImageError, match="over the limit"):
        planes(name, max_megapixels=0.001)
    whole = Path(name).read_bytes()
    for kept in (0, 0.02, 0.6):
        Path(name).write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(ImageError):
            planes(name)


def test_a_missing_extra_is_named(monkeypatch):
    write_nifti("a.nii", noise((4, 4, 4)))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"scripts/setup medical"):
        read_image("a.nii")
    Path("setup").write_text('#!/bin/sh\necho "$@" > asked')
    Path("setup").chmod(0o755)
    monkeypatch.setenv("CYCLEGAN_RUNNER_SETUP", "./setup")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: Path("asked").exists())
    assert read_image("a.nii", plane=0).shape == (4, 4, 3) and Path("asked").read_text() == "medical\n"


@pytest.mark.parametrize(
    ("name", "shape", "low", "high", "pixel_size"),
    [
        ("imagej/xyzc_16bit__spots.tif", (17, 88, 89, 2), 208, 54004, 0.0941),
        ("imagej/xyc_8bit__cyto_nuclei.tif", (1, 254, 182, 2), 0, 57, ...),
        ("imagej/xy_8bit_distmap__glialcell.tif", (1, 131, 151, 1), 0, 10, 0.758),
        ("imagej/xyt_8bit_polyp.tif", (3, 313, 313, 1), 3, 239, 0),
        ("ome/multi-channel.ome.tif", (1, 167, 439, 3), -1, 96, 0),
        ("ome/multifile/multifile-Z1.ome.tiff", (5, 24, 18, 1), 0, 255, ...),
        ("geotiff/L7_ETMs.tif", (1, 352, 349, 6), 1, 255, 28.5),
        ("geotiff/float_raster_with_nodata.tif", (1, 12, 13, 1), 0, 0.25, 500),
        ("nifti/anatomical.nii", (25, 41, 33, 1), -610, 30393, 2),
        ("dicom/CT_small.dcm", (1, 128, 128, 1), 128 - 1024, 2191 - 1024, 0.661468),
        ("dicom/emri_small.dcm", (10, 64, 64, 1), 0, 467, 0),
        ("dicom/MR2_J2KI.dcm", (1, 1024, 1024, 1), 0, 600 * 3.774114, 0.195313),
        ("slides/CMU-1-Small-Region.svs", (1, 2967, 2220, 3), 0, 255, 0.499),
        ("phone/sofa_grid1x5_420.avif", (1, 770, 1024, 3), 0, 255, 0),
    ],
)
def test_public_files(name, shape, low, high, pixel_size):
    reader = open_file(shared("real-files") / name, Reading(shape[-1]))
    found = np.stack([picture.values for picture in reader.pictures()])
    assert found.shape == shape and [found.min(), found.max()] == pytest.approx([low, high], abs=1e-3)
    assert pixel_size is ... or (reader.grid.spacing[-1] if reader.grid.unit else 0) == pytest.approx(
        pixel_size, rel=2e-3
    )


def test_public_files_that_other_libraries_read():
    folder = shared("real-files")
    with rasterio.open(folder / "geotiff/RGBA.uint16.tif") as file:
        *colours, alpha = file.read()
    np.testing.assert_array_equal(
        read_image(folder / "geotiff/RGBA.uint16.tif")[alpha > 0], np.dstack(colours)[alpha > 0]
    )
    assert read_image(folder / "phone/arrow.heic").shape == (4032, 3024, 3)
    with Image.open(photo := folder / "phone/paris-display-p3.jpg") as image:
        expected = ImageCms.profileToProfile(
            image, io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        )
    np.testing.assert_allclose(read_image(photo), expected, atol=1)
