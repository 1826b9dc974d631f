"""Scans in and out. The inputs are written, and the results checked, by other programs than ours."""

import gzip
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.nicom.dicomwrappers import MultiframeWrapper
from pydicom import uid
from pydicom.encaps import encapsulate
from support.files import at, negating_model, noise, write_dicom, write_nifti

import cyclegan_runner as cr
from cyclegan_runner._internal.entry.serve.translation import open_upload
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
CT = Intensity(1, "float32", (-1000, 2000), meaning={"modality": "CT"})
MR = Intensity(1, "uint16", (0, 900), meaning={"modality": "MR"})
GREY, WORDS, FLOATS = Intensity(1), Intensity(1, "uint16", (0, 4095)), Intensity(1, "float32", (0, 70))
ITK_SUFFIXES = [".mha", ".mhd", ".nrrd", ".nhdr"]


def opened(name, channels=1, **options):
    return open_file(Path(name), Reading(channels, **options))


def planes(reader):
    together = np.stack([picture.values for picture in reader.pictures()])
    np.testing.assert_array_equal([reader.picture(number).values for number in range(len(together))], together)
    return together


def write_flat(reader, name, target, value=40):
    plane = np.full((*reader.plane_shape, target.channels), value, target.dtype)
    reader.write([Path(name)], iter([plane] * reader.plane_count), target)


def write_itk(name, voxels, compressed=False, is_vector=False):
    """`voxels` is (z, y, x). A volume is tilted, and stored with other axes than the body's."""
    image = sitk.GetImageFromArray(voxels, is_vector)
    axes = image.GetDimension()
    direction = np.eye(4)
    direction[:3, :3] = [[0, 0.28, 0.96], [-1, 0, 0], [0, -0.96, 0.28]] if axes > 2 else np.eye(3)
    image.SetDirection(direction[:axes, :axes].ravel().tolist())
    image.SetSpacing([0.5, 0.75, 3, 2][:axes])
    image.SetOrigin([10, -20, 30, 0][:axes])
    sitk.WriteImage(image, at(name), compressed)
    return image


def write_nrrd(name, fields, data):
    Path(name).write_bytes(f"NRRD0004\ntype: uchar\nencoding: raw\n{fields}\n\n".encode() + data)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_a_nan_voxel_is_no_data(suffix):
    voxels = noise((3, 4, 5), "float32")
    voxels[0, 0, 0], voxels[2, 1, 3] = -7, np.nan
    if suffix == ".nii.gz":  # ITK's NIfTI reader turns NaN into 0.
        write_nifti(name := "a.nii.gz", voxels.T)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(voxels), name := f"a{suffix}")
    np.testing.assert_array_equal(planes(opened(name))[..., 0], np.nan_to_num(voxels, nan=-7))
    write_flat(opened(name), out := f"out{suffix}", WORDS)
    result = nibabel.load(out).get_fdata().T if suffix == ".nii.gz" else sitk.GetArrayFromImage(sitk.ReadImage(out))
    np.testing.assert_array_equal(result, 0 * voxels + 40)


def test_a_nifti_result_says_what_it_is():
    image = nibabel.Nifti1Image(noise((4, 4, 2)), np.eye(4))
    image.header["descrip"] = "TE=2.3"
    image.header.set_intent("label")
    image.to_filename("a.nii")
    write_flat(opened("a.nii"), "out.nii", CT)
    header = nibabel.load("out.nii").header
    assert header["descrip"].item().startswith(b"Synthetic CT") and header.get_intent()[0] == "none"


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", ITK_SUFFIXES)
def test_an_itk_volume_is_cut_as_its_nifti_twin_is(suffix, compressed):
    sitk.WriteImage(write_itk(f"in/a{suffix}", noise((3, 4, 5), "int16"), compressed), "twin.nii")
    listing = Listing().contents(Path("in"))
    assert (listing.images, listing.unsupported, listing.damaged) == ([f"a{suffix}"], [], [])
    for cut in ("auto", "coronal", 2):
        reader, twin = (opened(name, slice_axis=cut) for name in (f"in/a{suffix}", "twin.nii"))
        np.testing.assert_array_equal(planes(reader), planes(twin))
        np.testing.assert_allclose(reader.grid.affine, twin.grid.affine, atol=1e-4)
        assert (reader.stack, reader.axes, reader.grid.unit) == (twin.stack, twin.axes, "mm")


@pytest.mark.parametrize("suffix", ITK_SUFFIXES)
@pytest.mark.parametrize(
    ("shape", "channels", "pages"),
    [
        ((4, 5), 1, "auto"),
        ((3, 4, 5), 1, "auto"),
        ((3, 4, 5, 3), 3, "auto"),
        ((2, 3, 4, 5), 1, "auto"),
        ((2, 3, 4, 5), 2, "channels"),
    ],
)
def test_an_itk_result_has_its_input_s_form(suffix, shape, channels, pages):
    image = write_itk(f"a{suffix}", voxels := noise(shape), is_vector=channels == 3)
    reader = opened(f"a{suffix}", channels, pages=pages)
    reader.write([Path(f"out/a{suffix}")], iter(255 - planes(reader)), Intensity(channels))
    assert os.listdir("out") == [f"a{suffix}"]
    result = sitk.ReadImage(f"out/a{suffix}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(result), 255 - voxels)
    for geometry in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        np.testing.assert_allclose(geometry(result), geometry(image), atol=1e-9)
    assert b"Synthetic" in Path(f"out/a{suffix}").read_bytes()


@pytest.mark.parametrize(("pages", "channels", "times"), [("auto", 1, 2), ("channels", 2, 1)])
def test_a_nrrd_sequence_in_microns(pages, channels, times):
    voxels = noise((2, 5, 4, 3))
    fields = "dimension: 4\nspace: LPS\nsizes: 3 4 5 2\nspace directions: (1,0,0) (0,1,0) (0,0,3) none\n"
    fields += 'kinds: domain domain domain list\nspace units: "microns" "microns" "microns"'
    write_nrrd("a.nrrd", fields, voxels.tobytes())
    reader = opened("a.nrrd", channels, pages=pages)
    reader.write([Path("out.nrrd")], iter(planes(reader)), Intensity(channels))
    expected = voxels.reshape(10, 4, 3, 1) if times == 2 else np.moveaxis(voxels, 0, -1)
    for each in (reader, opened("out.nrrd", channels, pages=pages)):
        assert (each.stack, each.grid.unit) == ([("time point", times), ("slice", 5)], "µm")
        np.testing.assert_array_equal(planes(each), expected)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", ITK_SUFFIXES)
def test_a_damaged_or_oversized_itk_volume_is_refused(suffix, compressed):
    write_itk(name := f"in/a{suffix}", noise((8, 32, 32)), compressed)
    with pytest.raises(ImageError, match="over the limit"):
        opened(name, max_megapixels=0.001)
    data = max(Path("in").iterdir(), key=os.path.getsize)
    whole = data.read_bytes()
    spoilt = [whole[:-2000] + bytes(100) + whole[-1900:]] if compressed else []
    for content in (whole[:90], whole[:5000], *spoilt):
        data.write_bytes(content)
        with pytest.raises(ImageError):
            list(opened(name).pictures())


def test_a_name_that_itk_cannot_take_is_refused():
    write_itk("a.mha", noise((2, 4, 4)))
    os.rename("a.mha", name := os.fsdecode(b"\xe9.mha"))
    with pytest.raises(ImageError, match="UTF-8"):
        opened(name)


META = "ObjectType = Image\nNDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\n"
NRRD = "NRRD0004\ntype: uchar\nencoding: raw\ndimension: 3\nsizes: 2 2 2\n"


@pytest.mark.parametrize(
    ("suffix", "header"),
    [
        (".mha", META + "ElementDataFile = {}\n"),
        (".mha", META + "ElementDataFile: {}\nElementDataFile = LOCAL\n"),
        (".mha", META + "Comment =\nElementDataFile = LOCAL\nElementDataFile = {}\n"),
        (".mha", META + "x ElementDataFile = {}\n"),
        (".mha", META + "Comment = ElementDataFile\n= {}\n"),
        (".mhd", META + "ElementDataFile = LIST 3\n{}\n"),
        (".nrrd", NRRD + "data file: {}\n\n"),
        (".nrrd", NRRD + "# a comment\rDataFile: {}\n\n"),
        (".nhdr", NRRD + "data file: LIST 3\n{}\n"),
    ],
)
def test_a_header_cannot_reach_outside_its_folder(suffix, header):
    Path("outside").write_bytes(bytes(8))
    for name in ("../outside", os.path.abspath("outside")):
        Path(at(f"in/a{suffix}")).write_text(header.format(name))
        with pytest.raises(ImageError):
            opened(f"in/a{suffix}").picture()


@pytest.mark.parametrize("suffix", ITK_SUFFIXES)
def test_the_page_takes_no_header_for_another_file(suffix):
    write_itk(f"whole{suffix}", noise((2, 2, 2)))
    negating_model(Intensity(1))
    translator = cr.load("model.keras")
    if suffix in (".mha", ".nrrd"):
        assert open_upload([Path(f"whole{suffix}")], translator).plane_count == 2
    Path("b.raw").write_bytes(bytes(8))
    Path(f"a{suffix}").write_text(f"{META}ElementDataFile = b.raw" if "m" in suffix else f"{NRRD}data file: b.raw\n")
    assert opened(f"a{suffix}").picture().values.shape == (2, 2, 1)
    with pytest.raises(ImageError, match="header for another file"):
        open_upload([Path(f"a{suffix}")], translator)


def write_dose(name):
    dose = {"SOPClassUID": uid.RTDoseStorage, "Modality": "RTDOSE", "DoseGridScaling": 0.001, "DoseUnits": "GY"}
    write_dicom(name, np.full((2, 4, 4), 2500, "uint16"), "1.2.5", GridFrameOffsetVector=[0, 3], **dose)


def test_doses_and_scouts_are_left_out_only_among_other_images(capsys):
    for z in range(2):
        write_dicom(f"p/{z}.dcm", noise((4, 4), "uint16"), z=z)
    write_dose("p/plan/dose.dcm")
    write_dicom("p/scout.dcm", noise((4, 4), "uint16"), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom("p/mr.dcm", noise((4, 4), "uint16"), "1.2.6", Modality="MR", SeriesDescription="AAHead_Scout")
    [reader] = open_all(sorted(Path("p").rglob("*.dcm")), Reading(1)).values()
    [warning] = capsys.readouterr().err.splitlines()
    assert reader.plane_count == 2 and all(name in warning for name in ("dose.dcm", "scout.dcm", "mr.dcm"))
    [dose] = open_all([Path("p/plan/dose.dcm")], Reading(1)).values()
    assert (planes(dose) == 2.5).all() and dose.has_absolute_units and not capsys.readouterr().err


def test_a_dose_s_result_has_no_stale_scaling():
    write_dose("dose.dcm")
    write_flat(opened("dose.dcm"), "out.dcm", FLOATS, 12.5)
    result = pydicom.dcmread("out.dcm")
    np.testing.assert_allclose(result.pixel_array * result.DoseGridScaling, 12.5, atol=0.001)
    write_flat(opened("dose.dcm"), "out.dcm", CT)
    assert not {"DoseGridScaling", "DoseUnits"} & set(pydicom.dcmread("out.dcm").dir())


@pytest.mark.parametrize(("units", "is_absolute"), [("BQML", True), ("GML", True), ("CNTS", False)])
def test_pet_units(units, is_absolute):
    write_dicom("pet", noise((4, 4), "uint16"), Modality="PT", Units=units)
    assert opened("pet").has_absolute_units == is_absolute
    assert opened("pet").meaning == {"modality": "PT", "units": units}


def item(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def scan(kind):
    """Writes in.dcm: a sample of pydicom's or nibabel's, with what another class needs if there is no such sample."""
    files = {"MR": "MR_small", "NM": "JPEG-lossy", "cine": "examples_ybr_color", "US": "examples_palette"}
    file = pydicom.dcmread(SAMPLES / f"{files.get(kind, 'CT_small')}.dcm")
    if kind.startswith("enhanced"):
        with gzip.open(Path(nibabel.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz") as unpacked:
            file = pydicom.dcmread(unpacked)
        del file.PerFrameFunctionalGroupsSequence[3:]
        file.set_pixel_data(noise((3, 8, 8), "uint16"), "MONOCHROME2", 12)
        file.Manufacturer = "Any"
    if kind == "enhanced CT":
        file.SOPClassUID, file.Modality = uid.EnhancedCTImageStorage, "CT"
    elif kind in ("US", "cine"):
        file.set_pixel_data(*((noise((8, 8)), "MONOCHROME2") if kind == "US" else (noise((3, 8, 8, 3)), "RGB")), 8)
    elif kind == "NM":
        windows = {"EnergyWindowVector": [1], "NumberOfEnergyWindows": 1, "EnergyWindowInformationSequence": []}
        file.update(item(SOPClassUID=uid.NuclearMedicineImageStorage, **windows))
        file.ImageType = ["ORIGINAL", "PRIMARY", "STATIC", "EMISSION"]
    elif kind == "PET":
        file.update(item(SOPClassUID=uid.PositronEmissionTomographyImageStorage, Modality="PT", RescaleIntercept=0))
    elif kind == "DX":
        file.set_pixel_data(noise((8, 8), "uint16"), "MONOCHROME1", 12)
        file.update(item(SOPClassUID=uid.DigitalXRayImageStorageForPresentation, Modality="DX", RescaleIntercept=0))
        file.update(item(RescaleType="US", PresentationLUTShape="INVERSE", WindowCenter=9, WindowWidth=9))
        file.update(item(PresentationIntentType="FOR PRESENTATION", PixelIntensityRelationshipSign=1))
        file.ImageType = ["ORIGINAL", "PRIMARY", ""]
    file.save_as("in.dcm", enforce_file_format=True)
    return opened("in.dcm")


def test_a_ct_made_from_mr_is_ct():
    write_flat(scan("MR"), "out.dcm", CT)
    before, after = pydicom.dcmread("in.dcm"), pydicom.dcmread("out.dcm")
    assert (after.Modality, after.SOPClassUID.name, after.RescaleType) == ("CT", "CT Image Storage", "HU")
    assert not {"EchoTime", "RepetitionTime", "ScanningSequence", "ImagingFrequency"} & set(after.dir())
    for same in ("PatientName", "StudyInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "PixelSpacing"):
        assert after[same] == before[same]
    assert (sitk.GetArrayFromImage(sitk.ReadImage("out.dcm")) == 40).all()


@pytest.mark.parametrize("kind", ["enhanced CT", "enhanced MR"])
def test_an_enhanced_result_has_its_rescale_and_place(kind):
    write_flat(reader := scan(kind), "out.dcm", CT)
    result, place = sitk.ReadImage("out.dcm"), sitk.ReadImage("in.dcm")
    assert (sitk.GetArrayFromImage(result) == 40).all() and opened("out.dcm").grid.matches(reader.grid)
    np.testing.assert_allclose([result.GetOrigin(), result.GetSpacing()], [place.GetOrigin(), place.GetSpacing()])
    if kind == "enhanced CT":
        assert (MultiframeWrapper(pydicom.dcmread("out.dcm")).get_data() == 40).all()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize(
    ("kind", "target", "storage"),
    [
        ("CT", MR, "MR"),
        ("CT", Intensity(3), "Secondary Capture"),
        ("MR", CT, "CT"),
        (
            "enhanced CT",
            replace(FLOATS, meaning={"is_uncertainty": True}),
            "Multi-frame Grayscale Word Secondary Capture",
        ),
        ("MR", replace(FLOATS, meaning={"modality": "PT"}), "Secondary Capture"),
        ("PET", replace(FLOATS, value_range=(3, 70)), "Positron Emission Tomography"),
        ("enhanced CT", CT, "Enhanced CT"),
        ("enhanced CT", MR, "Legacy Converted Enhanced MR"),
        ("enhanced MR", FLOATS, "Enhanced MR"),
        ("enhanced MR", CT, "Legacy Converted Enhanced CT"),
        ("US", GREY, "Ultrasound"),
        ("US", WORDS, "Secondary Capture"),
        ("cine", Intensity(3), "Ultrasound Multi-frame"),
        ("cine", Intensity(1, "int16", (-50, 50)), "Multi-frame Grayscale Word Secondary Capture"),
        ("cine", Intensity(3, meaning={"modality": "XC"}), "Multi-frame True Color Secondary Capture"),
        ("DX", WORDS, "Digital X-Ray"),
        ("DX", FLOATS, "Secondary Capture"),
        ("NM", WORDS, "Nuclear Medicine"),
    ],
)
def test_a_result_breaks_no_rule_that_its_input_keeps(kind, target, storage):
    def errors(name):
        said = subprocess.run(["dciodvfy", name], capture_output=True, text=True, errors="replace").stderr
        return {line for line in said.splitlines() if line.startswith(("Error", "Abort"))}

    write_flat(scan(kind), "out.dcm", target)
    assert pydicom.dcmread("out.dcm").SOPClassUID.name.startswith(f"{storage} Image Storage")
    assert not errors("out.dcm") - errors("in.dcm")
    np.testing.assert_allclose(opened("out.dcm", target.channels).picture().values, 40, atol=0.01)


@pytest.mark.parametrize(
    "name", ["JPGExtended", "MR_small_jpeg_ls_lossless", "SC_rgb_jls_lossy_line", "SC_rgb_jpeg_gdcm"]
)
def test_compressed_samples_read_as_in_gdcm(name):
    expected = np.atleast_3d(sitk.GetArrayFromImage(sitk.ReadImage(SAMPLES / f"{name}.dcm"))[0])
    np.testing.assert_allclose(opened(SAMPLES / f"{name}.dcm", expected.shape[2]).picture().values, expected, atol=1)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda v: imagecodecs.jpeg8_encode(v.view("u2") & 4095, lossless=True, bitspersample=12)),
        (uid.JPEGLSLossless, lambda v: imagecodecs.jpegls_encode(v.view("u2"))),
        (uid.HTJ2KLossless, lambda v: imagecodecs.htj2k_encode(v, reversible=True)),
    ],
)
def test_lossless_compression_of_signed_values(syntax, encode):
    def write(frame):
        file = pydicom.dcmread("plain")
        file.file_meta.TransferSyntaxUID, file.PixelData = syntax, encapsulate([bytes(frame)])
        file.save_as("packed")

    write_dicom("plain", values := noise((32, 48), "int16", -1000, 2000))
    write(frame := encode(values))
    np.testing.assert_array_equal(opened("packed").picture().values[..., 0], values)
    for bad in (frame[:-500], encode(np.tile(values, 2))):
        write(bad)
        with pytest.raises(ImageError, match="cannot be decoded"):
            opened("packed").picture()
