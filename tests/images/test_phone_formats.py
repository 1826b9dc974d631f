"""Video, HEIC, AVIF and cut-outs read as players and viewers show them, and come back in the same form."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence
from support.files import noise

from cyclegan_runner import read_image
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

BT709, BT2020, P3, SRGB_CURVE, PQ, HLG = 1, 9, 12, 13, 16, 18
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])  # BT.2087
HD, SD = (0.2126, 0.0722), (0.299, 0.114)  # The weights of red and blue in BT.709 and BT.601.
OPEN_GOP = {
    "libx265": {"x265-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=none"},
    "libx264": {"x264-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:scenecut=0:open-gop=1"},
}
ALPHA = noise((12, 20), seed=3)


def opened(name, channels=3):
    return open_file(Path(name), Reading(channels))


def write_unchanged(name, **target):
    """What `translate` writes with a model that returns its input. Returns the result's path."""
    reader, target = opened(name, target.get("channels", 3)), Intensity(**target)
    result = Path("result" + reader.result_suffix(target))
    planes = (target.from_network(Intensity().to_network(picture.values)) for picture in reader.pictures())
    reader.write([result], planes, target)
    return result


def write_clip(name, frames, codec="libx264", options=None, times=None, prepare=None, **tags):
    with av.open(name, "w") as file:
        stream = file.add_stream(codec, 25, options=options or {})
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.pix_fmt = frames[0].format.name.replace("rgb24", "yuv420p")
        for key, value in tags.items():
            setattr(stream.codec_context, key, value)
        if prepare:
            prepare(stream)
        for frame, time in zip(frames, times or range(len(frames)), strict=True):
            frame.pts, frame.time_base = time, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def greys(count):
    """Frame n is 8 × n."""
    return [av.VideoFrame.from_ndarray(np.full((64, 64, 3), 8 * n, np.uint8), "rgb24") for n in range(count)]


def flat_frame(rgb, red, blue, size=(32, 32), bits=10):
    """A signal of 0 to 1 as video's Y, Cb and Cr, with these weights of red and blue in Y."""
    y = np.dot(rgb, [red, 1 - red - blue, blue])
    levels = np.array([16 + 219 * y, 128 + 112 * (rgb[2] - y) / (1 - blue), 128 + 112 * (rgb[0] - y) / (1 - red)])
    frame = av.VideoFrame(*size, "yuv420p10le" if bits == 10 else "yuv420p")
    for plane, level in zip(frame.planes, np.rint(levels * 2 ** (bits - 8)), strict=True):
        plane.update(np.full(plane.buffer_size // (1 + (bits > 8)), level, "<u2" if bits > 8 else "u1").tobytes())
    return frame


def read_bt2020(signal, curve):
    tags = {"color_primaries": BT2020, "color_trc": curve, "colorspace": BT2020, "color_range": 1}
    write_clip("hdr.mp4", [flat_frame(np.broadcast_to(signal, 3), 0.2627, 0.0593)], options={"qp": "0"}, **tags)
    return read_image("hdr.mp4")[16, 16].astype(int)


def signal_of(colour, curve):
    """An sRGB colour in BT.2020, with white at 203 nits. These are BT.2100's formulas for the camera's side."""
    light = BT709_TO_BT2020 @ ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    if curve == PQ:
        power = (light * 0.0203) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if curve == HLG:
        scene = light * 0.203 * (0.203 * light @ [0.2627, 0.678, 0.0593]) ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return 1.055 * light ** (1 / 2.4) - 0.055


def test_hdr_whites_are_alike_and_highlights_stay_apart():
    assert np.abs(read_bt2020(0.58, PQ) - read_bt2020(0.75, HLG)).max() <= 2
    for curve, signals in ((PQ, (0, 0.58, 0.65, 0.75, 1)), (HLG, (0, 0.75, 0.85, 1))):
        black, white, *highlights = (read_bt2020(signal, curve)[1] for signal in signals)
        assert black == 0 and white > 200 and np.diff([white, *highlights]).min() > 2 and highlights[-1] > 245


@pytest.mark.parametrize("curve", [PQ, HLG, BT709])
@pytest.mark.parametrize("colour", [(170, 80, 50), (60, 150, 90), (118, 118, 118)])
def test_a_mid_tone_in_bt2020_keeps_its_colour(colour, curve):
    np.testing.assert_allclose(read_bt2020(signal_of(colour, curve), curve), colour, atol=4)
    assert read_image("hdr.mp4").dtype == np.uint8
    np.testing.assert_allclose(read_image(write_unchanged("hdr.mp4"))[16, 16], colour, atol=6)


@pytest.mark.parametrize(
    ("size", "tag", "weights"),
    [((1280, 16), 2, HD), ((16, 720), 2, HD), ((720, 16), 2, SD), ((1280, 16), 6, SD)],
)
def test_untagged_hd_is_bt709(size, tag, weights):
    write_clip("a.mp4", [flat_frame(np.array([40, 200, 60]) / 255, *weights, size, bits=8)], colorspace=tag)
    np.testing.assert_allclose(read_image("a.mp4")[8, 8], (40, 200, 60), atol=4)


def stored_matrix(name):
    """The a, b, c and d in an MP4's track header."""
    content = Path(name).read_bytes()
    return struct.unpack_from(">2i4x2i", content, content.index(b"tkhd") + 44)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_each_display_matrix_is_applied_and_kept(turns, is_mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    frames = [av.VideoFrame.from_ndarray(stored, "rgb24")]
    write_clip("a.mp4", frames, prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=is_mirrored))
    shown = np.rot90(stored, turns)[:, :: -1 if is_mirrored else 1]
    assert opened("a.mp4").grid.shape == shown.shape[:2]
    np.testing.assert_array_equal(read_image("a.mp4") > 127, shown > 127)
    with av.open(result := write_unchanged("a.mp4")) as file:
        np.testing.assert_array_equal(next(file.decode(video=0)).to_ndarray(format="rgb24") > 127, stored > 127)
    assert stored_matrix(result) == stored_matrix("a.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("codec", OPEN_GOP)
def test_each_frame_of_an_open_gop_can_be_read_alone(codec, name):
    write_clip(name, greys(26), codec, OPEN_GOP[codec])
    reader = opened(name)
    assert [round(reader.picture(n).values.mean() / 8) for n in range(reader.plane_count)] == list(range(26))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_clip_cut_at_an_open_gop_starts_at_its_keyframe(name):
    write_clip("whole.mp4", greys(26), "libx265", OPEN_GOP["libx265"])
    with av.open("whole.mp4") as whole, av.open(name, "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0])
        packets = [packet for packet in whole.demux() if packet.size]
        packets = packets[[number for number, packet in enumerate(packets) if packet.is_keyframe][1] :]
        assert packets[1].pts < packets[0].pts
        for packet in packets:
            packet.stream = stream
            cut.mux(packet)
    for path in (name, write_unchanged(name)):
        assert [round(picture.values.mean() / 8) for picture in opened(path).pictures()] == list(range(8, 26))


@pytest.mark.parametrize(("codec", "options"), [("mpeg4", {"qmax": "2"}), ("libx264", {"bf": "0"})])
@pytest.mark.parametrize("slots", [[0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 10, 20, 30, 40, 49]])
def test_an_avi_keeps_its_gaps(codec, options, slots):
    write_clip("a.avi", greys(8), codec, options, slots)
    with av.open("a.avi") as source, av.open(write_unchanged("a.avi")) as result:
        frames = list(result.decode(video=0))
        assert result.duration == pytest.approx(source.duration, abs=50_000)
    assert [round(frame.to_ndarray(format="rgb24").mean() / 8) for frame in frames] == list(range(8))
    assert [round(25 * frame.time) for frame in frames] == slots


@pytest.mark.parametrize(("is_streamed", "seconds"), [(False, 2), (True, 0.2)])
def test_an_avi_s_last_frame_stays_for_the_slots_that_are_left(is_streamed, seconds):
    write_clip("a.avi", greys(5), "mpeg4")
    content = bytearray(Path("a.avi").read_bytes())
    struct.pack_into("<I", content, content.index(b"strh") + 40, 2**30 if is_streamed else 50)
    Path("a.avi").write_bytes(content)
    with av.open(write_unchanged("a.avi")) as result:
        assert result.duration / 1e6 == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.avi", "pcm_u8", 11024),
        ("a.mov", "pcm_s16le", 192_000),
        ("a.mkv", "flac", 5512),
        ("a.avi", "libmp3lame", 11025),
        ("a.mov", "alac", 192_000),
    ],
)
def test_sound_at_any_rate_keeps_its_pitch_and_length(name, codec, rate):
    with av.open(name, "w") as file:
        video, audio = file.add_stream("mpeg4", 25, width=64, height=64), file.add_stream(codec, rate, layout="mono")
        wave = np.sin(2 * np.pi * 440 * np.arange(rate // 2, dtype=np.float32) / rate)[None] / 2
        tone = av.AudioFrame.from_ndarray(wave, "flt", "mono")
        tone.sample_rate, tone.pts = rate, 0
        file.mux([packet for frame in [*greys(12), None] for packet in video.encode(frame)])
        file.mux([*audio.encode(tone), *audio.encode()])
    with av.open(write_unchanged(name)) as result:
        heard = np.hstack([frame.to_ndarray()[0] for frame in result.decode(audio=0)])
        seconds = len(heard) / result.streams.audio[0].rate
    assert 0.49 < seconds < 0.8
    assert np.abs(np.fft.rfft(heard)).argmax() / seconds == pytest.approx(440, abs=3)


def write_heif(kind, levels, bits, primaries=BT709, curve=SRGB_CURVE):
    """Without loss, as `photo`."""
    levels = np.ascontiguousarray(levels, np.uint8 if bits == 8 else np.uint16)
    if kind == "AVIF":
        options = {"bitspersample": bits, "primaries": primaries, "transfer": curve, "speed": 10}
        Path("photo").write_bytes(imagecodecs.avif_encode(levels.squeeze(), 100, **options))
        return
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[levels.shape[2]] + ("" if bits == 8 else f";{bits}")
    options = {"color_primaries": primaries, "transfer_characteristics": curve, "matrix_coefficients": 0}
    if levels.shape[2] == 1:
        options = {}
    pillow_heif.encode(mode, levels.shape[1::-1], levels.tobytes(), "photo", quality=-1, chroma=444, **options)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
def test_a_p3_tag_counts_as_a_p3_profile(kind, bits):
    for primaries, expected in ((P3, (215, 93, 31)), (BT709, (200, 100, 50))):
        write_heif(kind, np.full((16, 16, 3), np.rint(np.array([200, 100, 50]) / 255 * (2**bits - 1))), bits, primaries)
        np.testing.assert_allclose(read_image("photo")[8, 8] / (1 if bits == 8 else 257), expected, atol=1)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
def test_deep_photos_keep_every_level(kind, bits, channels):
    levels = noise((18, 22, channels), "uint16", high=2**bits - 1)
    levels[0, 0], levels[0, 1] = 0, 2**bits - 1
    write_heif(kind, levels, bits)
    expected = np.rint(levels / (2**bits - 1) * 65535).astype(np.uint16)
    np.testing.assert_array_equal(read_image("photo", channels), expected, strict=True)


@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
def test_an_hdr_photo_is_tone_mapped(kind):
    write_heif(kind, np.full((16, 16, 3), np.rint(1023 * signal_of((170, 80, 50), PQ))), 10, BT2020, PQ)
    np.testing.assert_allclose(read_image("photo")[8, 8] / 257, (170, 80, 50), atol=2)


def test_a_deep_avif_sequence_gives_its_first_frame():
    write_heif("AVIF", np.stack([np.full((64, 64, 3), level) for level in (1023, 0, 0)]), 10)
    assert read_image("photo").shape == (64, 64, 3) and read_image("photo").min() == 255


def write_cut_out(name="a.png", alpha=ALPHA, **options):
    Image.fromarray(np.dstack([noise((*alpha.shape, 3)), alpha])).save(name, **options)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_a_result_has_its_input_s_alpha(channels, dtype, white):
    (exif := Image.Exif())[274] = 6
    write_cut_out(exif=exif)
    result = write_unchanged("a.png", channels=channels, dtype=dtype)
    pixels = imagecodecs.imread(result)
    assert pixels.shape == (20, 12, channels + 1) and pixels.dtype == dtype
    upright = ImageOps.exif_transpose(Image.open("a.png"))
    np.testing.assert_allclose(pixels[..., -1], np.asarray(upright)[..., 3] / 255 * white, atol=1e-6)
    if dtype == "float32":
        with tifffile.TiffFile(result) as tiff:
            assert tiff.pages[0].extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)


def test_a_palette_s_transparency_counts():
    Image.fromarray(ALPHA // 128).convert("P").save("a.png", transparency=0)
    assert opened("a.png").meaning["transparent"]
    np.testing.assert_array_equal(np.asarray(Image.open(write_unchanged("a.png")))[..., 3], ALPHA // 128 * 255)


def test_an_opaque_alpha_is_no_transparency():
    write_cut_out(alpha=np.full_like(ALPHA, 255))
    assert opened("a.png").meaning == {} and Image.open(write_unchanged("a.png")).mode == "RGB"


@pytest.mark.parametrize("target", [{"meaning": {"transparent": True}}, {"classes": ((0, 0, 0), (255, 0, 0))}])
def test_label_maps_and_models_of_cut_outs_take_no_alpha(target):
    write_cut_out()
    assert Image.open(write_unchanged("a.png", **target)).mode == "RGB"


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_each_frame_of_an_animation_keeps_its_alpha(name):
    alphas = [noise((12, 20), seed=seed) // 128 * 255 for seed in range(3)]
    first, *others = (Image.fromarray(np.dstack([noise((12, 20, 3)), alpha])) for alpha in alphas)
    first.save(name, save_all=True, append_images=others, duration=50, disposal=2 if name == "a.gif" else 0)
    frames = ImageSequence.Iterator(Image.open(write_unchanged(name)))
    np.testing.assert_array_equal([np.asarray(frame.convert("RGBA"))[..., 3] for frame in frames], alphas)
