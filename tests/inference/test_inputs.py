"""However a program holds a picture, it translates as its file does, or is refused."""

import keras
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.launch import FIXTURE_RUN

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.runs.model_card import Card

PICTURE = np.random.default_rng(0).integers(0, 256, (14, 18, 3), np.uint8)


@pytest.fixture(scope="module")
def translate():
    return cr.load(FIXTURE_RUN)


def unchanged(**intensity):
    """A model that returns its input."""
    x = keras.Input((None, None, 1))
    card = {side: {"channels": 1, **intensity} for side in ("source", "target")}
    return cr.ImageTranslator(Saved(keras.Model(x, keras.layers.Identity()(x)), Card.parse(card)))


@settings(max_examples=30)
@given(
    st.sampled_from(["uint8", "int16", "int32", "int64", "uint64", "float32", "float64"]),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.integers(0, 9),
)
def test_an_array_of_levels_equals_its_png(translate, dtype, channels, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (14, 18, *channels), np.uint8)
    Image.fromarray(pixels.squeeze()).save("picture.png")
    np.testing.assert_array_equal(translate(pixels.astype(dtype)), translate("picture.png"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK", "I;16", "I", "F"])
def test_a_pil_image_equals_its_file(translate, mode):
    grey = PICTURE[..., 0]
    special = {"I;16": grey.astype(np.uint16) * 257, "I": grey.astype(np.int32), "F": grey / np.float32(255)}
    image = Image.fromarray(special[mode]) if mode in special else Image.fromarray(PICTURE).convert(mode)
    (Image.fromarray(grey) if mode == "I" else image).save("picture", "TIFF" if mode in ("CMYK", "F") else "PNG")
    np.testing.assert_allclose(translate(image), translate("picture"), atol=1)


def test_a_pil_image_is_turned_upright(translate):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(PICTURE).save("turned.jpg", exif=exif)
    assert translate(Image.open("turned.jpg")).shape == (18, 14, 3)
    np.testing.assert_array_equal(translate(Image.open("turned.jpg")), translate("turned.jpg"))


def test_floats_from_0_to_1_and_masks(translate):
    tifffile.imwrite("float.tif", unit := (PICTURE / 240 - 0.03).astype(np.float32))
    np.testing.assert_array_equal(translate(unit), translate("float.tif"))
    np.testing.assert_array_equal(translate(PICTURE > 99), translate((PICTURE > 99) * np.uint8(255)))


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (PICTURE / 127.5 - 1, r"float64 values run from -1 to 1.*\(image \+ 1\) / 2"),
        (PICTURE / 210 - 0.22, "floats from 0 to 1"),
        (PICTURE * 0.999, "image / 255"),
        (PICTURE.astype(np.int64) * 16, "int64 values run from 0 to 4080"),
        (PICTURE.astype(np.int32) - 128, "Pass uint8"),
        (PICTURE * np.nan, "NaN"),
        (PICTURE.transpose(2, 0, 1), "channels come last"),
        (PICTURE[None, None], "channels come last"),
        (PICTURE[:0], "has no pixels"),
        (None, "Pass a path, a PIL image or an array"),
        ("nowhere.png", "nowhere.png: No such file"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_is_refused(translate, picture, message):
    with pytest.raises(cr.UsageError, match=message):
        translate(picture)


def test_a_model_s_own_range_decides():
    levels = np.arange(0, 4096, 64).reshape(8, 8, 1)
    twelve_bits, sixteen_bits = unchanged(dtype="uint16", value_range=(0, 4095)), unchanged(dtype="uint16")
    for same in (levels, levels.astype(np.float32), levels.astype(np.uint16)):
        np.testing.assert_array_equal(twelve_bits(same), levels)
        np.testing.assert_array_equal(sixteen_bits(same), levels)
    with pytest.raises(cr.UsageError, match="unclear which are black and white"):
        sixteen_bits(levels // 16)
