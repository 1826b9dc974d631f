"""A photo comes back in its own format, with its EXIF."""

import io
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from support.files import at, display_p3, negating_model, noise, translate, write_nifti
from support.launch import shared

import cyclegan_runner as cr
from cyclegan_runner._internal.services.pictures.intensity import Intensity

pillow_heif.register_heif_opener()
Tag = ExifTags.Base
PHOTO = Image.fromarray(noise((3, 4, 3))).resize((64, 48), Image.BICUBIC)


def results():
    return sorted(file.name for file in Path("out").glob("[!.]*"))


@pytest.mark.parametrize("name", ["a.jpg", "a.JPEG", "a.webp", "a.avif", "a.heic", "a.png"])
def test_it_keeps_its_format_and_exif_and_is_upright(name):
    exif = Image.Exif()
    exif.update({Tag.Model: "Camera", Tag.Orientation: 6})
    exif.get_ifd(ExifTags.IFD.Exif).update({Tag.FNumber: 2.5, Tag.ExifImageWidth: 64, Tag.MakerNote: b"preview"})
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    PHOTO.save(name, exif=exif.tobytes(), icc_profile=display_p3())
    negating_model()
    translate(name)
    result, given = Image.open(f"out/{name}"), cr.read_image(name)
    tags, details = result.getexif(), result.getexif().get_ifd(ExifTags.IFD.Exif)
    assert (result.format, tags[Tag.Model], details[Tag.FNumber]) == (Image.open(name).format, "Camera", 2.5)
    assert Tag.MakerNote not in details and details[Tag.ExifImageWidth] == 48 and ExifTags.IFD.GPSInfo not in tags
    assert not result.info.get("icc_profile") and np.abs(ImageOps.exif_transpose(result) - (255.0 - given)).mean() < 2.5


def test_the_thumbnail_of_the_input_is_gone():
    PHOTO.resize((8, 6)).save(thumbnail := io.BytesIO(), "JPEG")
    # A TIFF header, a directory with the camera's name, and a second one that points to the thumbnail.
    first = b"II*\0\x08\0\0\0" + b"\x01\0" + b"\x10\x01\x02\0\x04\0\0\0Cam\0" + (26).to_bytes(4, "little")
    second = b"\x02\0" + b"\x01\x02\x04\0\x01\0\0\0" + (56).to_bytes(4, "little") + b"\x02\x02\x04\0\x01\0\0\0"
    second += len(thumbnail.getvalue()).to_bytes(4, "little") + bytes(4)
    PHOTO.save("a.jpg", exif=b"Exif\0\0" + first + second + thumbnail.getvalue())
    assert Image.open("a.jpg").getexif().get_ifd(ExifTags.IFD.IFD1)
    negating_model()
    translate("a.jpg")
    assert Path("out/a.jpg").read_bytes().count(b"\xff\xd8\xff") == 1
    assert Image.open("out/a.jpg").getexif()[Tag.Model] == "Cam"


def test_a_phone_s_jpeg_with_a_gain_map():
    negating_model()
    translate(shared("real-files/phone/paris-display-p3.jpg"))
    assert Image.open("out/paris-display-p3.jpg").getexif()[Tag.Model] == "Pixel 4a"


@pytest.mark.parametrize(("name", "options"), [("a.webp", []), ("a.png", ["--format", "jpg"])])
def test_transparency_stays_or_goes_on_white(name, options):
    cut_out = PHOTO.convert("RGBA")
    cut_out.paste((0, 0, 0, 0), (0, 0, 32, 48))
    cut_out.save(name)
    negating_model()
    translate(name, *options)
    corner = Image.open(*Path("out").glob("a.*")).getpixel((2, 2))
    assert corner == (255, 255, 255) if options else corner[3] == 0


@pytest.mark.parametrize(
    ("target", "name"), [(Intensity(3, "uint16"), "a.png"), (Intensity(classes=((0, 0, 0), (9, 9, 9))), "a.png")]
)
def test_what_jpeg_would_spoil_is_not_written_as_one(target, name, capsys):
    PHOTO.save("a.jpg")
    negating_model(Intensity(), target)
    translate("a.jpg", "--format", "jpg", status=2)
    assert "--format jpg cannot hold" in capsys.readouterr().err
    translate("a.jpg")
    assert results() == [name]


def test_format_converts_single_pictures_and_names_the_others(capsys):
    PHOTO.save(at("in/a.jpg"))
    PHOTO.save("in/a.png")
    tifffile.imwrite("in/b.tif", np.asarray(PHOTO))
    write_nifti("in/c.nii", noise((8, 8, 2)))
    negating_model()
    translate("in")
    assert results() == ["a.jpg", "a.png", "b.tif", "c.nii"]
    translate("in", "--format", "png")
    assert results() == ["a.jpg", "a.jpg.png", "a.png", "b.png", "b.tif", "c.nii"]
    assert "c.nii" in capsys.readouterr().err
    np.testing.assert_array_equal(Image.open("out/b.png"), 255 - np.asarray(PHOTO))
