"""`conv_muon`, against an SVD and against Keras's Adam."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cyclegan_runner._internal.services.rewrites.optimizers import ConvMuon


def after_a_step(optimizer, gradient):
    variable = keras.Variable(np.zeros_like(gradient))
    optimizer.build([variable])
    optimizer.apply([tf.constant(gradient)], [variable])
    return variable.numpy()


@pytest.mark.parametrize("shape", [(3, 3, 16, 32), (2, 2, 2, 16, 24), (1, 1, 16, 64)])
def test_a_wide_kernel_moves_about_equally_along_strong_and_weak_directions(shape):
    gradient = np.float32(np.random.default_rng(0).normal(size=shape) * np.linspace(1, 8, shape[-1]))
    step = after_a_step(ConvMuon(0.01, 0.9), gradient).reshape(-1, shape[-1])
    left, _, right = np.linalg.svd(gradient.reshape(step.shape), full_matrices=False)
    assert np.corrcoef(step.ravel(), -(left @ right).ravel())[0, 1] > 0.97
    assert np.sqrt(np.square(step).mean()) == pytest.approx(0.005, rel=0.2)


@pytest.mark.parametrize("shape", [(3, 3, 5, 16), (32,)])
def test_thin_kernels_and_biases_follow_adam(shape):
    gradient = np.float32(np.random.default_rng(0).normal(size=shape))
    wanted = after_a_step(keras.optimizers.Adam(0.01, epsilon=1e-10), gradient)
    np.testing.assert_allclose(after_a_step(ConvMuon(0.01, 0.9), gradient), wanted, rtol=1e-3)


def test_a_skipped_update_changes_nothing():
    optimizer = ConvMuon(0.01, 0.9)
    optimizer.enabled = tf.constant(False)
    assert not after_a_step(optimizer, np.full((3, 3, 16, 16), np.nan, np.float32)).any()
    assert not any(variable.numpy().any() for variable in optimizer.variables if "rate" not in variable.name)
