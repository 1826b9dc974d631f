"""Mixed precision keeps a measurement's levels."""

import keras
import numpy as np
import pytest
from keras import layers

from cyclegan_runner._internal.services.rewrites.precision import in_half_precision
from cyclegan_runner._internal.services.rewrites.rewrite import Rewritten


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_level_of_soft_tissue_survives_the_first_and_the_last_layer(dtype):
    """The network copies its input over a skip, and its inner layer adds nothing."""
    image = keras.Input((None, None, 1))
    first = layers.Conv2D(1, 1, kernel_initializer="ones")(layers.Concatenate()([image, 0 * image]))
    joined = layers.Add()([first, layers.Conv2D(1, 1, kernel_initializer="zeros")(first)])
    network = keras.Model(image, layers.Rescaling(1)(layers.Conv2D(1, 1, kernel_initializer="ones")(joined)))
    units = np.arange(-100, 100.1, 0.25, dtype=np.float32).reshape(1, 1, -1, 1)
    result = Rewritten(network, [in_half_precision(dtype)])((units + 1024) / 2047.5 - 1)
    np.testing.assert_allclose((result + 1) * 2047.5 - 1024, units, atol=0.01)


@pytest.mark.parametrize("trainable", [True, False])
def test_many_bands_are_pixels_too(trainable):
    image = keras.Input((None, None, 80))
    copy = layers.Conv2D(80, 1, trainable=trainable)
    network = keras.Model(image, copy(image))
    copy.kernel.assign(np.eye(80, dtype=np.float32)[None, None])
    bands = np.linspace(0.5, 0.6, 80, dtype=np.float32).reshape(1, 1, 1, 80)
    np.testing.assert_allclose(Rewritten(network, [in_half_precision("bfloat16")])(bands), bands, atol=1e-6)
