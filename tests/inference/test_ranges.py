"""An input that a model would see next to nothing of is refused, by the command and in Python."""

import numpy as np
import pytest
import tifffile
from support.files import body, negating_model, noise, translate

import cyclegan_runner as cr
from cyclegan_runner._internal.services.pictures.intensity import Intensity

CT, FLOATS, BYTES = Intensity(1, "int16", (-1024, 3071)), Intensity(1, "float32"), Intensity(1)
SLICE = body()[..., 0]


@pytest.mark.parametrize(
    ("model", "pixels", "ranges"),
    [
        (BYTES, SLICE, "-1000 to 1000, and the model's from 0 to 255"),
        (BYTES, np.float32(SLICE), "the model's from 0 to 255, which is 0 to 1 in float32"),
        (FLOATS, np.float32(noise((16, 16))), "1 to 254, and the model's from 0 to 1"),
        (CT, np.float32(SLICE > 0), "0 to 1, and the model's from -1024 to 3071"),
    ],
)
def test_far_outside_the_range(model, pixels, ranges, capsys):
    negating_model(model)
    tifffile.imwrite("in.tif", pixels)
    translate("in.tif", status=1)
    assert ranges in capsys.readouterr().err
    for given in ("in.tif", pixels):
        with pytest.raises(cr.UsageError):
            cr.load("model.keras")(given)


@pytest.mark.parametrize(
    ("model", "pixels"),
    [
        (BYTES, noise((16, 16), high=5)),
        (CT, np.full((16, 16), -1000, "int16")),
        (CT, np.pad(SLICE, 16, constant_values=-3024)),
        (Intensity(1, "int16", (-160, 240)), SLICE),
    ],
    ids=["a dark photo", "air", "padding", "a narrow window"],
)
def test_what_only_looks_odd_is_translated(model, pixels):
    negating_model(model)
    low, high = model.limits
    np.testing.assert_array_equal(cr.load("model.keras")(pixels)[..., 0], low + high - pixels.clip(low, high))
