"""translate gives each kind of file back in its own form. The field's own library reads the results."""

from pathlib import Path

import av
import keras
import nibabel
import numpy as np
import openslide
import pydicom
import pytest
import rasterio
import tifffile
from PIL import Image, ImageSequence
from support.files import (
    PATIENT,
    at,
    negating_model,
    noise,
    translate,
    write_dicom,
    write_geotiff,
    write_nifti,
    write_slide,
    write_video,
)
from support.launch import command
from support.seeded import blocks, seeded_weights

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.models.networks import resnet
from cyclegan_runner.utils.schema import GeneratorConfig

TWELVE_BITS = Intensity(1, "uint16", (0, 4095))


@pytest.mark.parametrize("shape", [(9, 10, 11), (9, 10, 4, 2), (9, 10)])
def test_nifti(shape):
    affine = np.array([[0, 0.1, 2, 5], [-0.9, 0, 0, -7], [0, -1.1, 0.2, 3], [0, 0, 0, 1]])
    write_nifti("in/brain.v2.nii.gz", voxels := noise(shape, "int16", high=4095), affine)
    negating_model(TWELVE_BITS)
    translate("in")
    result = nibabel.load("out/brain.v2.nii.gz")
    np.testing.assert_array_equal(result.dataobj, 4095 - voxels)
    np.testing.assert_array_equal(result.affine, nibabel.load("in/brain.v2.nii.gz").affine)


def test_an_automatic_range_is_the_volume_s_own_and_results_take_the_target_s():
    write_nifti("a.nii", voxels := noise((8, 8, 20), "float32") * np.arange(1, 21, dtype=np.float32))
    negating_model(Intensity(1, "float32", (0, 1), own_range=True), Intensity(1, "float32", (100, 300), True))
    translate("a.nii")
    low, high = np.percentile(voxels, [0.5, 99.5])
    expected = 300 - 200 * np.clip((voxels - low) / (high - low), 0, 1)
    np.testing.assert_allclose(nibabel.load("out/a.nii").get_fdata(), expected, atol=0.01)


def test_a_dicom_series_is_derived_and_its_patient_is_never_printed(capsys, recwarn):
    stored = noise((3, 8, 9), "int16", high=2000)
    with pydicom.config.disable_value_validation():
        for name, z, pixels in zip(("7", "3.dcm", "1.2.840.5"), (2.5, -2.5, 0), stored, strict=True):
            odd = {"PatientBirthDate": PATIENT, "PatientID": PATIENT * 9}
            write_dicom(f"in/ct/{name}", pixels, z=z, RescaleIntercept=-1024, RescaleSlope=1, WindowCenter=40, **odd)
    write_dicom("in/ct/cine", stored, series="1.2.4")
    Path("in/cut").write_bytes(Path("in/ct/7").read_bytes()[:-20])
    negating_model(Intensity(1, "float32", (-1024, 3072)))
    translate("in", status=1)
    said = "".join([*capsys.readouterr(), *(str(warning.message) for warning in recwarn)])
    assert "Zzyzx" not in said and "in/cut" in said
    pairs = [
        [pydicom.dcmread(f"{folder}/ct/{name}") for folder in ("in", "out")]
        for name in ("7", "3.dcm", "1.2.840.5", "cine")
    ]
    for before, after in pairs:
        real = [pydicom.pixels.apply_modality_lut(file.pixel_array, file) for file in (before, after)]
        np.testing.assert_array_equal(real[1], 2048 - real[0])
        for same in (
            "ImagePositionPatient",
            "ImageOrientationPatient",
            "PixelSpacing",
            "StudyInstanceUID",
            "PatientName",
        ):
            assert after[same] == before[same]
        assert after.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
        assert after.file_meta.MediaStorageSOPInstanceUID == after.SOPInstanceUID != before.SOPInstanceUID
    series = [after.SeriesInstanceUID for _, after in pairs]
    assert len({*series[:3]}) == 1 and len({*series, "1.2.3", "1.2.4"}) == 4


@pytest.mark.parametrize(
    ("axes", "shape", "channels"), [("ZYX", (3,), 1), ("TZCYX", (2, 3, 2), 2), ("CYX", (5,), 5), ("CYX", (3,), 3)]
)
@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_stacks_keep_their_axes_and_pixel_size(name, axes, shape, channels):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeZ": 2.0} if "ome" in name else {"unit": "um", "spacing": 2.0}
    stack = noise((*shape, 8, 9), "uint16", high=4095)
    options = {"imagej": "ome" not in name, "resolution": (4, 4), "photometric": "minisblack"}
    tifffile.imwrite(name, stack, metadata={"axes": axes, **sizes}, **options)
    negating_model(Intensity(channels, "uint16", (0, 4095)))
    translate(name)
    with tifffile.TiffFile(f"out/{name}") as result:
        assert result.series[0].axes == axes and result.pages[0].resolution == (4, 4)
        stated = result.imagej_metadata or tifffile.xml2dict(result.ome_metadata)["OME"]["Image"]["Pixels"]
        assert sizes.items() <= stated.items()
        np.testing.assert_array_equal(result.asarray(), 4095 - stack)


def test_data_channels_are_not_written_as_colours():
    tifffile.imwrite(at("in/cells.tif"), noise((5, 8, 8)), imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite("in/plain.tif", noise((8, 8, 5)), photometric="minisblack", planarconfig="contig")
    negating_model(Intensity(5), Intensity(4, data_channels=True))
    translate("in")
    for name, axes in (("cells", "CYX"), ("plain", "YXS")):
        with tifffile.TiffFile(f"out/{name}.tif") as result:
            page = result.pages[0]
            assert (result.series[0].axes, page.photometric.name, any(page.extrasamples)) == (axes, "MINISBLACK", False)


def test_grey_slices_and_frames_through_a_colour_model_and_dpi():
    frames = np.stack([np.full((8, 8), shade, np.uint8) for shade in (10, 100, 200)])
    tifffile.imwrite(at("in/z.tif"), frames, imagej=True, metadata={"axes": "ZYX"})
    first, *others = map(Image.fromarray, frames)
    first.save("in/loop.gif", save_all=True, append_images=others, duration=[50, 100, 200], loop=0)
    first.save("in/print.jpg", dpi=(300, 300))
    negating_model()
    translate("in")
    np.testing.assert_array_equal(tifffile.imread("out/z.tif"), np.stack([255 - frames] * 3, axis=3))
    found = [
        (frame.convert("L").getpixel((0, 0)), frame.info["duration"])
        for frame in ImageSequence.Iterator(Image.open("out/loop.gif"))
    ]
    assert found == [(245, 50), (155, 100), (55, 200)]
    assert Image.open("out/print.jpg").info["dpi"] == pytest.approx((300, 300), abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"compress": "lzw"}, {"tiled": True, "compress": "deflate", "interleave": "band"}]
)
@pytest.mark.parametrize(
    ("dtype", "no_data"), [("float32", np.finfo("float32").min), ("float32", np.nan), ("int16", -9999), ("uint16", 0)]
)
def test_a_geotiff_keeps_its_place_and_no_data(options, dtype, no_data):
    bands = noise((2, 300, 70), "uint16", high=4095).astype(dtype)
    bands[:, 250:270, :8], bands[:, 0, 0] = no_data, 4095
    write_geotiff("a.tif", bands, nodata=no_data, **options)
    negating_model(Intensity(2, "uint16", (0, 4095)))
    translate("a.tif", *(["--tile", 32] if options else []))
    with rasterio.open("a.tif") as before, rasterio.open("out/a.tif") as after:
        assert (after.crs, after.transform, repr(after.nodata)) == (before.crs, before.transform, repr(before.nodata))
        np.testing.assert_array_equal(after.read_masks(), before.read_masks())
        assert np.abs(after.read(masked=True) + before.read(masked=True).astype(float) - 4095).max() <= (no_data == 0)


@pytest.mark.parametrize(
    ("name", "trained_at"), [("a.svs", 0.5), ("a.tif", 0.8), pytest.param("a.tif", 0.35, marks=pytest.mark.slow)]
)
def test_a_slide_is_a_seamless_pyramid_seen_at_the_trained_pixel_size(name, trained_at):
    write_slide(name, pixels := blocks(560, 410, 0))
    network = resnet(GeneratorConfig(filters=2, blocks=0), 3, 3)
    network.set_weights(seeded_weights([weight.shape for weight in network.weights], 0))
    card = Card.parse({"pixel_size": [trained_at, "µm"], "size_rule": "cover", "crop": [16, 16]})
    save_model(network, card, Path("model.keras"))
    translate(name, "--tile", 100, "--max-megapixels", 1, "--scale", "trained")
    result = openslide.OpenSlide("out/a.tif")
    assert result.level_dimensions == ((410, 560), (103, 140)) and float(result.properties["openslide.mpp-x"]) == 0.5
    found, small = (
        np.asarray(result.read_region((0, 0), level, size))[..., :3]
        for level, size in enumerate(result.level_dimensions)
    )
    assert np.abs(small - np.asarray(Image.fromarray(found).reduce(4), float))[:, :-1].max() <= 1
    seen = Image.fromarray(pixels).resize([round(side * 0.5 / trained_at) for side in (410, 560)], Image.BICUBIC)
    whole = np.asarray(Image.fromarray(cr.load("model.keras")(seen, "native")).resize((410, 560), Image.BICUBIC), float)
    error = np.abs(found - whole)
    assert whole.std() > 10 and max(error.mean(axis=(1, 2)).max(), error.mean(axis=(0, 2)).max()) < (
        0.1 if trained_at == 0.5 else 3
    )


@pytest.mark.parametrize(
    ("name", "rotation", "sound", "width"),
    [("a.mov", 90, "aac", 48), ("a.mkv", 0, "pcm_s16le", 47), ("a.avi", 0, None, 48)],
)
def test_video_keeps_its_rate_length_rotation_and_sound(name, rotation, sound, width):
    frames = np.zeros((20, 32, width, 3), np.uint8) + np.uint8([200, 40, 90])
    frames[:, :16, :16] = np.arange(0, 200, 10)[:, None, None, None]
    write_video(name, frames, rotation, sound)
    negating_model()
    translate(name)
    with av.open("out/a.mp4") as result, av.open(name) as source:
        found = list(result.decode(video=0))
        assert float(result.streams.video[0].average_rate) == pytest.approx(29.97, abs=0.1)
        assert result.duration == pytest.approx(source.duration, abs=150_000) and found[0].rotation == rotation
    errors = np.abs(np.stack([frame.to_ndarray(format="rgb24") for frame in found]) - (255.0 - frames))
    assert errors[:, 4:12, 4:12].max() < 8 and errors[:, 24:].max() < 8
    with av.open("out/a.mp4") as result:
        assert len(result.streams.audio) == bool(sound)
        assert not sound or np.hstack([frame.to_ndarray() for frame in result.decode(audio=0)]).std() > 0.2


def test_skip_existing_and_what_may_be_replaced(capsys):
    for name in ("a", "b", "c"):
        write_nifti(f"in/{name}.nii", noise((4, 4, 3), "uint16", high=4095))
    negating_model(TWELVE_BITS)
    translate("in")
    Path("out/b.nii").unlink()
    Path("out/c.nii").write_text("mine")
    translate("in", "--skip-existing")
    assert "Skipping 1" in capsys.readouterr().out
    assert len({Path(f"out/{name}.nii").read_bytes() for name in "abc"}) == 1
    translate("in")
    assert [path.read_text() for path in Path("out/superseded").glob("*/*")] == ["mine"]


def test_warnings_of_shrinking_come_first_and_files_out_of_range_are_refused(capsys):
    tifffile.imwrite(at("in/fits.tif"), noise((200, 200), "uint16", high=4095))
    tifffile.imwrite("in/above.tif", noise((16, 16), "uint16", 20000, 60000))
    write_nifti("in/sliver.nii", noise((16, 16, 2), "float32", 0, 1))
    negating_model(TWELVE_BITS, size_rule="cover", crop=[16, 16])
    translate("in", status=1)
    assert [file.name for file in Path("out").glob("[!.]*")] == ["fits.tif"]
    shrinking, above, sliver = capsys.readouterr().err.splitlines()
    assert "fits.tif" in shrinking and "--scale native" in shrinking
    assert "above.tif" in above and "sliver.nii" in sliver and "from 0 to 4095" in sliver


def test_results_keep_to_the_classes():
    Image.fromarray(shades := noise((40, 40))).save("a.png")
    negating_model(Intensity(1), Intensity(1, classes=((0,), (101,), (200,))))
    translate("a.png")
    np.testing.assert_array_equal(
        Image.open("out/a.png"), np.array([0, 101, 200])[np.digitize(255 - shades, [50.5, 150.5])]
    )


def test_pages_that_the_file_does_not_name_need_the_flag(capsys):
    tifffile.imwrite("a.tif", stack := noise((5, 8, 9), "uint16", high=4095))
    negating_model(TWELVE_BITS, reading={"pages": "auto"})
    translate("a.tif", status=1)
    assert "--pages" in capsys.readouterr().err
    translate("a.tif", "--pages", "slices")
    np.testing.assert_array_equal(tifffile.imread("out/a.tif"), 4095 - stack)


def test_glass_does_not_tint_a_slide_s_tissue():
    slide = np.full((1152, 1152, 3), 240, np.uint8)
    slide[:384, :384] = tissue = noise((384, 384, 3), high=200)
    write_slide("a.svs", slide)
    image = keras.Input((None, None, 3))
    keras.Model(image, keras.layers.GroupNormalization(-1)(image) / 2).save("model.keras")
    translate("a.svs")
    assert np.abs(tifffile.imread("out/a.tif")[:384, :384] - cr.load("model.keras")(tissue).astype(float)).mean() < 1


def test_the_way_back_for_a_series():
    for z in range(2):
        write_dicom(f"in/{z}.dcm", noise((8, 8), "uint16", high=4095, seed=z), z=z)
    for direction in ("a2b", "b2a"):
        negating_model(TWELVE_BITS, name=f"models/{direction}.keras", direction=direction)
    assert command("translate", "models/a2b.keras", "in", "--cycle", "--out", "out") == 0
    np.testing.assert_array_equal(
        pydicom.dcmread("out/1_cycle.dcm").pixel_array, pydicom.dcmread("in/1.dcm").pixel_array
    )


def test_a_float_dicom_result_keeps_values_above_its_typical_range():
    write_dicom("in/1.dcm", np.full((8, 8), 4095, "uint16"), Modality="MR", SOPClassUID=pydicom.uid.MRImageStorage)
    negating_model(TWELVE_BITS, Intensity(1, "float32", (0, 10), True, open_ended=True), mix=np.array([[4.0]]))
    translate("in")
    result = pydicom.dcmread("out/1.dcm")
    np.testing.assert_allclose(result.pixel_array * result.RescaleSlope + result.RescaleIntercept, 25, atol=0.01)
