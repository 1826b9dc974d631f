"""What is still in a video stays still, and a part of one can be translated."""

from fractions import Fraction

import av
import keras
import numpy as np
import pytest
from PIL import Image, ImageSequence
from scipy.ndimage import maximum_filter
from support.files import negating_model, noise, translate, write_video
from support.seeded import blocks

from cyclegan_runner._internal.results.inference.steady import Steadier

WALL = np.float32(blocks(48, 96, 0) / 400 - 0.2)


def with_a_hand(column):
    frame = WALL.copy()
    frame[16:32, max(0, column) : max(0, column + 12)] = -1
    return frame


def network(image):
    """Instance norm, and a glow of five pixels around what is black."""
    return np.float32((image - image.mean()) / image.std() / 4 + maximum_filter(image == -1, (11, 11, 1)) / 2)


def steadied(frames):
    steadier = Steadier()
    return [steadier(frame, network(frame))[1] for frame in frames]


def test_a_hand_changes_only_its_surroundings_and_leaves_no_ghost():
    frames = [WALL, *(with_a_hand(column) for column in (-6, 0, 6, 12, 18, 12, 6, 0)), WALL]
    results = steadied(frames)
    assert np.abs(network(frames[5]) - network(WALL))[:, 60:].mean() > 0.03
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result[:, 60:], results[0][:, 60:])
        np.testing.assert_allclose(result[frame == -1], network(frame)[frame == -1], atol=1e-6)
    np.testing.assert_array_equal(results[-1], results[0])


def test_what_is_taken_away_takes_its_glow_along():
    for result in steadied([with_a_hand(20), *[WALL] * 40])[1:]:
        np.testing.assert_allclose(result[11:37, 15:37], network(WALL)[11:37, 15:37], atol=0.02)


@pytest.mark.parametrize("step", [0.004, 0.03])
def test_a_fade_follows_the_model(step):
    steadier = Steadier()
    for number in range(round(0.6 / step)):
        frame = WALL - np.float32(step * number)
        np.testing.assert_allclose(steadier(frame, -frame / 2)[1], -frame / 2, atol=0.04)


def test_a_cut_starts_afresh():
    other = np.float32(blocks(48, 96, 1) / 200 - 0.6)
    np.testing.assert_array_equal(steadied([WALL, with_a_hand(3), other, other])[2:], steadied([other, other]))


def test_the_command_steadies_a_model_with_instance_norm():
    image = keras.Input((None, None, 3))
    keras.Model(image, keras.layers.Rescaling(0.3)(keras.layers.GroupNormalization(-1)(image))).save("model.keras")
    frames = np.uint8(127.5 * np.stack([WALL, with_a_hand(0), with_a_hand(9)]) + 127.5)
    first, *others = map(Image.fromarray, frames)
    first.save("in.webp", save_all=True, append_images=others, lossless=True)
    translate("in.webp")
    frames = np.stack([np.asarray(frame, int) for frame in ImageSequence.Iterator(Image.open("out/in.webp"))])
    assert np.abs(frames - frames[0])[:, :, 60:].mean() < 1 and np.abs(frames - frames[0])[2, 24, 15, :3].min() > 30


@pytest.mark.parametrize(("name", "sound"), [("in.mp4", "aac"), ("in.avi", "pcm_s16le")])
def test_a_range_of_seconds(name, sound, capsys):
    ramp = 8 * np.arange(30, dtype="uint8").repeat(16 * 16 * 3).reshape(30, 16, 16, 3)
    write_video(name, ramp, sound=sound, rate=10)
    negating_model()
    translate(name, "--seconds", 1.1, 2)
    with av.open("out/in.mp4") as file:
        frames = list(file.decode(video=0))
        assert [frame.pts * frame.time_base for frame in frames] == [Fraction(n, 10) for n in range(9)]
        shades = [frame.to_ndarray(format="rgb24").mean() for frame in frames]
        np.testing.assert_allclose(shades, 255 - 8 * np.arange(11, 20), atol=3.5)
        assert float(file.streams.audio[0].duration * file.streams.audio[0].time_base) == pytest.approx(0.9, abs=0.15)
    translate(name, "--seconds", 5, 6, status=1)
    translate(name, "--seconds", 2, 1, status=2)
    Image.fromarray(noise((8, 8, 3))).save("a.png")
    translate("a.png", "--seconds", 1, 2, status=2)
    said = capsys.readouterr().err
    assert all(cause in said for cause in ("3 s long", "later end", "none among"))
