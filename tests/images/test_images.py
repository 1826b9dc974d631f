"""The image reader, on public test files and on files as instruments write them."""

import itertools
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.launch import CAPPED_PYTHON, ROOT, main, shared

from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.pictures.formats.photo_writer import write_image
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.single import ImageError, read_image

PICTURE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def levels(path, channels=3):
    return (Intensity().to_network(read_image(path, channels)) + 1) * 127.5


def test_pngsuite_matches_libpng():
    files = sorted(shared("formats/pngsuite").glob("*.png"))
    assert len(files) > 100
    for file in files:
        raw = np.atleast_3d(imagecodecs.png_decode(file.read_bytes()))
        unit = raw / np.iinfo(raw.dtype).max
        colour, alpha = (unit[..., :-1], unit[..., -1:]) if raw.shape[2] in (2, 4) else (unit, 1)
        on_white = np.broadcast_to(255 * (colour * alpha + 1 - alpha), (*raw.shape[:2], 3))
        np.testing.assert_allclose(levels(file), on_white, atol=0.51, err_msg=file.name)
        if file.name.startswith("basi"):
            np.testing.assert_array_equal(
                read_image(file), read_image(file.with_name(file.name.replace("basi", "basn")))
            )
        if file.name.endswith("16.png"):
            assert read_image(file).dtype == np.uint16


def test_exif_photos_come_out_upright():
    first, *others = (levels(file) for file in sorted(shared("formats/exif").glob("*.jpg")))
    assert len(others) == 7
    assert all(other.shape == (1800, 1200, 3) and np.abs(other - first).mean() < 3 for other in others)


def test_tiff_bmp_and_webp_equal_their_png():
    folder = shared("formats/tiff_bmp_webp")
    compared = 0
    for name in Listing().contents(folder).images:
        image, twin = levels(folder / name), folder / f"{name.split('.')[0]}.png"
        if twin.exists() and "lossy" not in name:
            np.testing.assert_allclose(image, levels(twin), atol=0.01, err_msg=name)
            compared += name != twin.name
    assert compared >= 8
    np.testing.assert_allclose(
        levels(folder / "video-001-gray-16bit.tiff"), levels(folder / "video-001-gray.tiff"), atol=1.01
    )
    for name in ("bw-deflate", "bw-packbits", "video-001-paletted", "video-001-tile-64x64", "video-001-strip-64"):
        np.testing.assert_array_equal(
            read_image(folder / f"{name}.tiff"), Image.open(folder / f"{name}.tiff").convert("RGB")
        )


@pytest.mark.parametrize(("orientation", "suffix"), list(itertools.product(range(1, 9), ["png", "tif"])))
def test_orientations(orientation, suffix):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(PICTURE).save("turned.png", exif=exif)
    tifffile.imwrite("turned.tif", PICTURE, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(read_image(f"turned.{suffix}"), ImageOps.exif_transpose(Image.open("turned.png")))


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("RGB", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF")])
def test_colours_survive_whatever_the_file_is_called(mode, kind):
    Image.new("RGB", (16, 16), (204, 51, 102)).convert(mode).save("phötö.PNG", kind, progressive=True)
    np.testing.assert_allclose(read_image("phötö.PNG")[8, 8], [204, 51, 102], atol=3)


def test_alpha_goes_on_white_unless_four_channels_are_wanted():
    Image.new("RGBA", (2, 2), (100, 0, 0, 51)).save("clear.png")
    assert read_image("clear.png")[0, 0].tolist() == [224, 204, 204]
    assert read_image("clear.png", 4)[0, 0].tolist() == [100, 0, 0, 51]
    assert read_image("clear.png", 1)[0, 0].tolist() == [210]


@settings(max_examples=40)
@given(
    st.sampled_from(["uint8", "uint16", "int16", "float32"]),
    st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(1, 7)),
    st.sampled_from(["ours", "planes", "pages", "appended"]),
)
def test_tiffs_keep_every_value(dtype, shape, layout):
    pixels = np.random.default_rng(0).uniform(0, 250, shape).astype(dtype)
    planes = pixels.transpose(2, 0, 1)
    if layout == "ours" or shape[2] == 1:
        write_image(Path("image.tif"), pixels)
    elif layout == "planes":
        tifffile.imwrite("image.tif", planes, photometric="minisblack", planarconfig="separate")
    else:
        with tifffile.TiffWriter("image.tif") as writer:
            for plane in planes:
                writer.write(plane, photometric="minisblack", contiguous=layout == "pages")
    result = read_image("image.tif", shape[2])
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, pixels)


@given(st.sampled_from([None, (0, 4095), (100, 60000)]))
def test_sixteen_bits_survive_the_network_s_range(value_range):
    pixels = np.arange(*(value_range or (0, 65536)), dtype=np.uint16).reshape(-1, 1, 1)
    intensity = Intensity(1, "uint16", value_range)
    np.testing.assert_array_equal(intensity.from_network(intensity.to_network(pixels)), pixels)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_truncated_files_are_refused(kind, kept):
    Image.fromarray(np.tile(PICTURE, (4, 4, 1))).save("whole", kind)
    data = Path("whole").read_bytes()
    Path("cut").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ImageError):
        read_image("cut")


def test_a_huge_image_is_refused_from_its_header():
    Image.new("L", (1, 1)).save("bomb.png")
    data = bytearray(Path("bomb.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("bomb.png").write_bytes(data)
    tifffile.imwrite("bomb.tif", shape=(60_000, 60_000), dtype="uint8")
    for name in ("bomb.png", "bomb.tif"):
        script = f"from cyclegan_runner import read_image; read_image({str(Path(name).absolute())!r})"
        assert "over the limit of 250 megapixels" in main("-c", script, program=CAPPED_PYTHON, cwd=ROOT, expected=1)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "PPM"])
@pytest.mark.filterwarnings("error")
def test_our_limit_applies_in_place_of_pillow_s_and_leaves_that_on(kind, monkeypatch):
    Image.fromarray(PICTURE).save("picture", kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image("picture").shape == PICTURE.shape
    with pytest.raises(Image.DecompressionBombError):
        Image.open("picture")


def test_what_a_folder_s_listing_holds():
    folder = Path("set")
    clutter = [".DS_Store", "._a.png", "Thumbs.db", ".ipynb_checkpoints/a.png", "notes.txt", "README"]
    for name in [*clutter, "a.JPG", "sub/b.png", "phone.heic", "art.jxl"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text")
    Image.fromarray(PICTURE).save(folder / "no-suffix", "PNG")
    (folder / "scan.raw").write_bytes(bytes(100))
    (folder / "linked").symlink_to("sub")
    (folder / "sub/up").symlink_to("..")
    listing = Listing().contents(folder)
    assert listing.images == ["a.JPG", "linked/b.png", "no-suffix", "phone.heic", "sub/b.png"]
    assert listing.unsupported == ["art.jxl", "scan.raw"]
