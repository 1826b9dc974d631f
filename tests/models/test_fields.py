"""The blur of the faithful method and of the labeller, against SciPy's."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage
from support.seeded import seeded

from cyclegan_runner.models._fields import blurred


@pytest.mark.parametrize(("shape", "axes"), [((2, 4, 5, 2), (-3, -2)), ((1, 2, 3, 4, 1), (-2,)), ((1, 1, 2, 1), (-3,))])
def test_the_blur_and_its_gradient(shape, axes):
    def expected(x):
        return ndimage.uniform_filter(x, 3, mode="nearest", axes=axes)

    x, weights = tf.constant(seeded(shape, 0)), seeded(shape, 1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = blurred(x, axes)
        loss = tf.reduce_sum(y * weights)
    np.testing.assert_allclose(y, expected(x.numpy()), atol=1e-6)
    slopes = [np.sum(expected(one.reshape(shape)) * weights) for one in np.eye(weights.size)]
    np.testing.assert_allclose(np.ravel(tape.gradient(loss, x)), slopes, atol=1e-6)
