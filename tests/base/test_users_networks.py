"""Layers in users' own networks behave as Keras documents them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.launch import TOY
from support.seeded import seeded

import cyclegan_runner as cr
from cyclegan_runner._internal.services.step.update import training
from cyclegan_runner.base._group import Group
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.networks import patchgan
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.schema import DiscriminatorConfig, OptimizerConfig


def in_training(layer, x, *overrides):
    given = keras.Input(x.shape[1:])
    network = cr.BaseModel(typed(process_config(TOY, overrides=overrides))).runnable(keras.Model(given, layer(given)))
    with training(Rng(np.arange(2 * len(x), dtype=np.int32).reshape(-1, 2))):
        return np.asarray(network(x))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layers.Dropout(0.5), (2, 6, 6, 20)),
        (lambda: layers.Dropout(0.5, noise_shape=(None, 1, None, 1)), (2, 6, 20, 6)),
        (lambda: layers.Dropout(0.5, noise_shape=(20,)), (1, 6, 6, 20)),
        (lambda: layers.SpatialDropout1D(0.5), (2, 6, 20)),
        (lambda: layers.SpatialDropout2D(0.5), (2, 6, 6, 20)),
        (lambda: layers.SpatialDropout2D(0.5, data_format="channels_first"), (2, 20, 6, 6)),
        (lambda: layers.SpatialDropout3D(0.5), (2, 4, 4, 4, 20)),
    ],
)
def test_dropout_drops_along_the_same_axes_as_keras_and_repeats(make, shape):
    def constant_axes(y):
        return [axis for axis in range(1, y.ndim) if not np.diff(y, axis=axis).any()]

    ones = np.ones(shape, np.float32)
    ours = in_training(make(), ones)
    assert constant_axes(ours) == constant_axes(np.asarray(make()(ones, training=True)))
    assert set(np.unique(ours)) == {0, 2} and np.array_equal(ours, in_training(make(), ones))


@pytest.mark.parametrize("kind", [layers.Dropout, layers.Dense])
def test_a_subclass_keeps_its_own_call(kind):
    class Constant(kind):
        def call(self, inputs, training=False):
            return inputs * 0 + 7

    assert (in_training(Constant(1), seeded((1, 1), 0), "trainer.precision=mixed_bfloat16") == 7).all()


def update_once(network, x, cluster, jit=False):
    group = Group("all", OptimizerConfig(), [network], cluster, scale_loss=False)
    step = tf.function(lambda: group.update(lambda: ({"x": network(x, training=True) ** 2}, None), jit).losses)
    step()
    return step


def test_spectral_norm_follows_the_weights_however_deep_it_is():
    inner = patchgan(DiscriminatorConfig(filters=3, layers=1, spectral_norm=True), 3)
    x = keras.Input((8, 8, 3))
    network, conv = keras.Model(x, keras.Sequential([inner])(x)), inner.layers[2]
    conv._kernel.assign(np.outer(seeded(48, 0), [1, -2, 3]).reshape(4, 4, 3, 3))
    update_once(network, seeded((1, 8, 8, 3), 1), cr.Cluster())
    assert np.abs(conv.direction.numpy()[:, 0] @ [1, -2, 3]) == pytest.approx(np.sqrt(14), rel=1e-3)


class TwoRanks(cr.Cluster):
    size = 2

    def _sum(self, buffer):
        return buffer + 1  # The other rank has 1 everywhere.


def test_a_plugin_can_average_its_own_variables():
    TwoRanks().average_variables([variable := keras.Variable(np.float32([3, 5]))])
    assert variable.numpy().tolist() == [2, 3]


@pytest.mark.parametrize("jit", [False, True])
def test_ranks_average_running_statistics_and_no_frozen_weight(jit):
    live = layers.BatchNormalization()
    frozen = [layers.Dense(4, trainable=False), layers.BatchNormalization(trainable=False)]
    network = keras.Sequential(
        [keras.Input((4,)), *frozen, layers.Normalization(mean=0, variance=1), layers.Dense(4), live]
    )
    network.layers[-2].kernel.trainable = False
    before = [weight.numpy() for weight in network.non_trainable_weights]
    batch_mean = np.mean(keras.Model(network.inputs[0], live.input)(x := seeded((2, 4), 0)), axis=0)
    update_once(network, x, TwoRanks(), jit)
    np.testing.assert_allclose(live.moving_mean, (0.01 * batch_mean + 1) / 2, rtol=1e-5)
    changed = [w for w, old in zip(network.non_trainable_weights, before, strict=True) if not np.array_equal(w, old)]
    assert list(map(id, changed)) == [id(live.moving_mean), id(live.moving_variance)]
