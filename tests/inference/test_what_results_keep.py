"""A result keeps its input's precision and its target's form, and nothing that names a person or a place."""

import io
from pathlib import Path

import av
import imagecodecs
import keras
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageSequence, IptcImagePlugin, PngImagePlugin
from support.files import at, loader, negating_model, noise, translate, write_video

import cyclegan_runner as cr
from cyclegan_runner._internal.entry.serve.translation import translate as on_the_page
from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card

pillow_heif.register_heif_opener()
Tag, IFD = ExifTags.Base, ExifTags.IFD
PIXELS = noise((24, 48, 3))
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" xmlns:dc="http://purl.org/dc/elements/1.1/"'
    b' xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="1" GPano:ProjectionType="equirectangular">'
    b"<GPano:PoseRollDegrees>2.5</GPano:PoseRollDegrees><GPano:CaptureSoftware>Secret</GPano:CaptureSoftware>"
    b"<dc:creator>Secret creator</dc:creator></rdf:Description></rdf:RDF></x:xmpmeta>"
)
MASKS = Intensity(1, classes=((0,), (255,)))


def write_personal(name):
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({Tag.Model: "Camera", Tag.Artist: "Secret artist", 0xC7F0: "Secret tag", IFD.GPSInfo: {1: "N"}})
    exif[IFD.Exif] = {Tag.BodySerialNumber: "Secret serial", Tag.MakerNote: b"Secret note"}
    texts.add_text("Author", "Secret author")
    texts.add_itxt("XML:com.adobe.xmp", XMP.decode())
    iptc = b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x10\x1c\x02\x5a\0\x0bSecret city"
    options = {
        "xmp": XMP,
        "pnginfo": texts,
        "comment": "Secret",
        "extra": b"\xff\xed\0" + bytes([len(iptc) + 2]) + iptc,
    }
    if name.endswith(".tif"):
        exif[Tag.XMLPacket] = XMP
    if "moving" in name:
        options |= {"save_all": True, "append_images": [Image.fromarray(255 - PIXELS)]}
    Image.fromarray(PIXELS).save(at(name), exif=exif.tobytes(), **options)


def test_metadata_is_dropped_unless_it_is_asked_for():
    names = ["a.jpg", "b.png", "c.webp", "d.avif", "e.heic", "f.tif", "moving.webp", "moving2.png"]
    for name in names:
        write_personal(f"in/{name}")
    negating_model()
    translate("in")
    for name in names:
        stored = Path("out", name).read_bytes()
        assert b"Secret" not in stored and not Image.open(f"out/{name}").getexif().get_ifd(IFD.GPSInfo), name
        assert b'GPano:ProjectionType="equirectangular"' in stored and b'PoseRollDegrees="2.5"' in stored, name
    translate("in", "--keep-metadata")
    for name in names:
        result = Image.open(f"out/{name}")
        exif = result.getexif()
        assert (exif[Tag.Artist], exif.get_ifd(IFD.GPSInfo)[1]) == ("Secret artist", "N"), name
        assert exif.get_ifd(IFD.Exif)[Tag.BodySerialNumber] == "Secret serial"
        assert b"<dc:creator>Secret" in result.info["xmp"] and b"Orientation" not in result.info["xmp"], name
    assert Image.open("out/b.png").text["Author"] == "Secret author"
    assert IptcImagePlugin.getiptcinfo(Image.open("out/a.jpg"))[2, 90] == b"Secret city"
    np.testing.assert_array_equal(tifffile.imread("out/f.tif"), 255 - PIXELS)


def test_the_page_and_python_drop_it_too():
    write_personal("a.jpg")
    negating_model()
    translator = cr.load("model.keras")
    assert b"Secret" not in on_the_page([Path("a.jpg")], translator.saved, Path("page")).file.read_bytes()
    assert b"Secret" not in translator.save("a.jpg", "out")[0].read_bytes()
    assert translator.save("a.jpg", "kept", keep_metadata=True, format="png") == [Path("kept/a.png")]
    assert Image.open("kept/a.png").getexif()[Tag.Artist] == "Secret artist"
    with pytest.raises(cr.UsageError, match="would be overwritten"):
        translator.save("a.jpg", ".")


def test_a_video_s_tags():
    write_video("plain.mp4", noise((3, 16, 16, 3)))
    with av.open("plain.mp4") as plain, av.open("a.mov", "w") as file:
        file.metadata.update(location="+48.8583+002.2945/", title="Secret title")
        streams = [file.add_stream_from_template(stream) for stream in plain.streams]
        for stream in streams:
            stream.metadata["handler_name"] = "Secret phone"
        for packet in (packet for packet in plain.demux() if packet.size):
            packet.stream = streams[packet.stream.index]
            file.mux(packet)
    negating_model()
    translate("a.mov")
    with av.open("out/a.mp4") as result:
        assert "location" not in result.metadata and b"Secret" not in Path("out/a.mp4").read_bytes()
    translate("a.mov", "--keep-metadata")
    with av.open("out/a.mp4") as result:
        assert result.metadata["location"].startswith("+48.8583") and result.metadata["title"] == "Secret title"


def test_lossless_stays_lossless():
    image = Image.fromarray(PIXELS)
    image.save(at("in/a.webp"), lossless=True)
    image.save("in/b.heic", quality=-1, chroma=444, matrix_coefficients=0)
    Path("in/c.avif").write_bytes(imagecodecs.avif_encode(PIXELS, 100))
    image.save("in/d.webp", lossless=True, save_all=True, append_images=[Image.fromarray(255 - PIXELS)])
    image.save("in/lossy.webp")
    with av.open("in/e.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=48, height=24, pix_fmt="bgr0")
        file.mux([*stream.encode(av.VideoFrame.from_image(image)), *stream.encode()])
    negating_model()
    translate("in")
    for name in "a.webp", "b.heic", "c.avif", "d.webp":
        np.testing.assert_array_equal(Image.open(f"out/{name}").convert("RGB"), 255 - PIXELS, name)
    np.testing.assert_array_equal(frames_of("out/e.mkv", "rgb24"), [255 - PIXELS])
    assert Path("out/lossy.webp").read_bytes()[12:16] == b"VP8 "


def test_deep_photos_keep_their_depth_through_a_model_of_8_bits():
    deep = noise((24, 48, 3), "uint16", 0, 65535)
    tifffile.imwrite(at("in/a.tif"), deep)
    imagecodecs.imwrite("in/b.png", deep)
    tifffile.imwrite("in/c.tif", unit := (deep / 65535).astype("float32"))
    pillow_heif.encode("RGB;16", (48, 24), deep.tobytes(), "in/d.heic", quality=-1, chroma=444, matrix_coefficients=0)
    Path("in/e.avif").write_bytes(imagecodecs.avif_encode(deep >> 4, 100, bitspersample=12))
    Image.fromarray(PIXELS).save("in/f.png")
    negating_model()
    translate("in")
    for name in "a.tif", "b.png":
        np.testing.assert_array_equal(imagecodecs.imread(f"out/{name}"), 65535 - deep)
    np.testing.assert_allclose(tifffile.imread("out/c.tif"), 1 - unit, atol=1e-6)
    levels = [np.asarray(pillow_heif.open_heif(f"{at}/d.heic", False, hdr_to_16bit=False)) for at in ("in", "out")]
    np.testing.assert_array_equal(levels[1], 1023 - levels[0])
    np.testing.assert_array_equal(imagecodecs.imread("out/e.avif"), 4095 - (deep >> 4))
    assert imagecodecs.imread("out/f.png").dtype == np.uint8
    translate("in/b.png", "--format", "bmp")
    np.testing.assert_allclose(Image.open("out/b.bmp"), 255 - deep / 257, atol=0.51)
    negating_model(Intensity(), MASKS)
    translate("in/b.png")
    np.testing.assert_array_equal(Image.open("out/b.png"), 255 * (deep[..., 0] < 32768))


def frames_of(name, layout):
    with av.open(name) as file:
        return np.array([frame.to_ndarray(format=layout) for frame in file.decode(video=0)])


@pytest.mark.parametrize("options", [{}, {"transparency": 2}])
def test_palette_maps_come_back_with_their_indices(options):
    palette, indices = [0, 0, 0, 9, 9, 9, 128, 0, 0, 0, 128, 0], np.uint8([0, 2, 3])[noise((24, 48), high=3, low=0)]
    (labels := Image.fromarray(indices)).putpalette(palette)
    for name in "trainA/0", "trainA/1", "trainB/0", "trainB/1":
        labels.save(at(f"data/{name}.png"), **options)
    target = Intensity(**loader("dataset.labels=[b]").model_card("a2b")["target"])
    negating_model(Intensity(), target, mix=np.eye(3))
    colours = Image.fromarray(cr.read_image("data/trainB/0.png"))
    colours.save(at("in/a.jpg"), quality=100, subsampling=0)
    colours.save("in/b.tif")
    colours.save("in/c.gif", save_all=True, append_images=[colours.rotate(180)])
    translate("in")
    for name in "abc":
        result = Image.open(f"out/{name}.png")
        assert (result.mode, result.getpalette(), result.has_transparency_data) == ("P", palette, bool(options))
        np.testing.assert_array_equal(result, indices)


@pytest.mark.parametrize(
    ("target", "layout", "animation"),
    [
        (MASKS, "gray", "b.png"),
        (Intensity(4), "rgba", "b.png"),
        (Intensity(1, "uint16"), "gray16le", "b.tif"),
        (Intensity(3, "uint16"), "rgb48le", "b.tif"),
        (Intensity(2, "float32", (0, 9)), None, "b.tif"),
    ],
)
def test_frames_that_are_no_pictures_are_stored_exactly(target, layout, animation):
    shades = np.stack([np.full((16, 32, 3), shade, np.uint8) for shade in (20, 230, 90)])
    write_video("in/a.mp4", shades, rotation=90)
    first, *others = map(Image.fromarray, shades)
    first.save("in/b.webp", save_all=True, append_images=others)
    negating_model(Intensity(), target)
    translate("in")
    video = frames_of("out/a.mkv", layout) if layout else tifffile.imread("out/a.tif")
    if animation == "b.png":
        frames = np.array([np.asarray(frame) for frame in ImageSequence.Iterator(Image.open("out/b.png"))])
    else:
        frames = tifffile.imread("out/b.tif")
    for found, name in (video, "in/a.mp4"), (frames, "in/b.webp"):
        light = 1 - np.array([cr.read_image(name, plane=plane)[0, 0, 0] for plane in range(3)]) / 255
        expected = target.limits[1] * (light.round() if target.is_labels else light)
        assert found.dtype == target.dtype and found.size == 3 * 16 * 32 * target.channels
        np.testing.assert_allclose(found.reshape(3, -1).T, np.tile(expected, (found.size // 3, 1)), rtol=1e-5)
    assert not layout or cr.read_image("out/a.mkv", plane=0).shape[:2] == (32, 16)


@pytest.mark.parametrize(("channels", "mode"), [(4, "RGBA"), (2, "LA")])
def test_a_learnt_transparency_makes_a_png(channels, mode):
    Image.fromarray(PIXELS).save("a.jpg")
    negating_model(Intensity(), Intensity(channels, meaning={"transparent": True}))
    translate("a.jpg")
    assert Image.open("out/a.png").mode == mode
    np.testing.assert_array_equal(
        Image.open("out/a.png").getchannel("A"), 255 - np.asarray(Image.open("a.jpg"))[..., 0]
    )


def test_a_sphere_gets_no_seam():
    wave = np.uint8(127 + 100 * np.cos(np.arange(128) * np.pi / 64))
    for name, xmp in ("sphere.jpg", XMP), ("flat.jpg", b""):
        Image.fromarray(np.tile(wave, (64, 1))).save(name, xmp=xmp, quality=100)
    image, blur = keras.Input((None, None, 1)), keras.layers.Conv2D(1, 5, padding="same", use_bias=False)
    network = keras.Model(image, blur(image))
    blur.set_weights([np.full((5, 5, 1, 1), -1 / 25)])
    save_model(network, Card(), Path("model.keras"))
    translate("sphere.jpg", "flat.jpg")
    sphere, flat = (
        np.abs(np.asarray(Image.open(f"out/{name}.jpg"))[32] - (255.0 - wave)) for name in ("sphere", "flat")
    )
    assert sphere.max() <= 2 and flat[0] > 30


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
@pytest.mark.parametrize("cut", ["half", "header", "open-ended"])
def test_a_truncated_heic_or_avif_is_refused(kind, cut):
    Image.fromarray(noise((128, 128, 3))).save(whole := io.BytesIO(), kind)
    stored = bytearray(whole.getvalue())
    data = stored.index(b"mdat") - 4
    if cut == "open-ended":  # A length of 0 stands for the rest of the file.
        stored[data : data + 4] = bytes(4)
    Path("a.heic").write_bytes(stored[: data if cut == "header" else len(stored) // 2])
    with pytest.raises(cr.ImageError, match=r"truncated|damaged"):
        cr.read_image("a.heic")
