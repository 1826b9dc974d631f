"""The fast kernels compute what the plain layers do: outputs and gradients, over random shapes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import layers
from support.launch import TINY, Run, assert_identical, main, train
from support.seeded import seeded, seeded_weights

from cyclegan_runner._internal.services.rewrites import deep, enlarging, fast, thin, winograd
from cyclegan_runner._internal.services.rewrites.rewrite import Rewritten
from cyclegan_runner._internal.services.rewrites.small_layers import Padding, max_pool_by_slices
from cyclegan_runner._internal.services.rewrites.windows import Windows
from cyclegan_runner.models._layers import reflect_pad
from cyclegan_runner.models.networks import light, patchgan, resnet
from cyclegan_runner.utils.schema import DiscriminatorConfig, GeneratorConfig

shapes = st.tuples(st.integers(1, 3), st.integers(7, 23), st.integers(7, 23), st.integers(1, 9))
paddings = st.builds(Padding, st.integers(0, 2), st.booleans())
CONVOLUTIONS = {
    "winograd": (lambda x, k, padding: winograd.convolve(x, k, winograd.transform_kernel(k), padding), [3, 4]),
    "to few": (thin.convolve_to_few, [3, 4, 7]),
    "from few": (thin.convolve_from_few, [3, 4, 7]),
}


def assert_same(quick, plain, x, variables):
    """Within 1e-4 of the largest value. A bias before a norm has no true gradient, so biases share a scale."""
    x, results = tf.constant(x), []
    for function in (quick, plain):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        sources = [x, *variables]
        results.append([y, *tape.gradient(y, sources, tf.constant(seeded(y.shape, 9)), unconnected_gradients="zero")])
    largest = max(np.abs(each).max() for each in results[1])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * (largest if theirs.ndim == 1 else np.abs(theirs).max()))


@pytest.fixture
def always_fast(monkeypatch):
    for name in ("MIN_VALUES", "MIN_WINOGRAD_CHANNELS", "MIN_WINOGRAD_PIXELS"):
        monkeypatch.setattr(fast, name, 0)


@settings(max_examples=40)
@given(shape=shapes, size=st.integers(1, 6), overlap=st.integers(0, 3), width=st.integers(0, 3), reflect=st.booleans())
def test_windows_are_cut_as_numpy_slices_them_and_added_up_by_the_transpose(shape, size, overlap, width, reflect):
    x, stride = seeded(shape, 0), max(1, size - overlap)
    padded = np.pad(x, [(0, 0), (width, width), (width, width), (0, 0)], "reflect" if reflect else "constant")
    tops, lefts = (range(0, side - size + stride, stride) for side in padded.shape[1:3])
    padded = np.pad(padded, [(0, 0), (0, size), (0, size), (0, 0)])
    expected = np.array([image[i : i + size, j : j + size] for image in padded for i in tops for j in lefts])
    windows = Windows(shape[:3], size, stride, Padding(width, reflect))
    cut = windows.cut(x).numpy()
    np.testing.assert_array_equal(cut.swapaxes(0, 1).reshape(expected.shape), expected)
    other = seeded(cut.shape, 1)
    assert np.vdot(x, windows.add_up(other)) == pytest.approx(np.vdot(cut, other), abs=1e-4 * cut.size**0.5)


@pytest.mark.parametrize("name", CONVOLUTIONS)
@settings(max_examples=5)
@given(shape=shapes, filters=st.integers(1, 9), width=st.integers(0, 3), reflect=st.booleans(), data=st.data())
def test_convolutions(name, shape, filters, width, reflect, data):
    convolve, sizes = CONVOLUTIONS[name]
    size = data.draw(st.sampled_from(sizes))
    kernel = tf.Variable(seeded((size, size, shape[3], filters), 1))
    sides = [[0, 0], [width, width], [width, width], [0, 0]]

    def plain(x):
        return keras.ops.conv(keras.ops.pad(x, sides, "reflect" if reflect else "constant"), kernel)

    assert_same(lambda x: convolve(x, kernel.value(), Padding(width, reflect)), plain, seeded(shape, 0), [kernel])


@settings(max_examples=12)
@given(shape=shapes, size=st.integers(3, 4), stride=st.integers(1, 2), width=st.integers(0, 1), reflect=st.booleans())
def test_deep_convolutions(shape, size, stride, width, reflect):
    kernel, padding = tf.Variable(seeded((size, size, shape[3], 5), 1)), Padding(width, reflect)
    assert_same(
        lambda x: deep.convolve(x, kernel.value(), stride, padding),
        lambda x: keras.ops.conv(padding.apply(x), kernel, stride),
        seeded(shape, 0),
        [kernel],
    )


@settings(max_examples=25)
@given(shape=shapes, depth=st.integers(1, 6), size=st.integers(1, 4), step=st.integers(1, 2), enlarges=st.booleans())
def test_3d_convolutions(shape, depth, size, step, enlarges):
    volume, strides = keras.Input((None, None, None, shape[3] + 3)), (step, 2, 2)
    layer = layers.Conv3DTranspose(3, strides, strides) if enlarges else layers.Conv3D(3, size, strides, "same")
    network, x = keras.Model(volume, layer(volume)), seeded((shape[0], depth, *shape[1:3], shape[3] + 3), 0)
    quick = Rewritten(network, fast.rules())
    assert_same(quick, network, x, [weight.value for weight in network.weights])
    kinds = {
        operation.type
        for operation in tf.function(quick, autograph=False).get_concrete_function(x).graph.get_operations()
    }
    assert any("Conv3D" in kind for kind in kinds) == (size < step and not enlarges)


@settings(max_examples=30)
@example(shape=(1, 20, 8, 4), size=1, stride=2, padding=Padding(1), learns=True)
@example(shape=(1, 20, 8, 4), size=1, stride=2, padding=Padding(1, reflect=True), learns=True)
@given(shape=shapes, size=st.integers(1, 4), stride=st.integers(1, 2), padding=paddings, learns=st.booleans())
def test_any_padded_convolution(always_fast, shape, size, stride, padding, learns):
    image, layer = keras.Input((None, None, shape[3] + 2)), layers.Conv2D(6, size, stride, trainable=learns)
    padded = reflect_pad(image, padding.width) if padding.reflect else layers.ZeroPadding2D(padding.width)(image)
    network, x = keras.Model(image, layer(padded)), seeded((*shape[:3], shape[3] + 2), 0)

    def plain(x):  # Keras's own layer would crash in oneDNN, for a strided 1×1 kernel.
        x = tf.pad(x, padding.sides, "REFLECT" if padding.reflect else "CONSTANT")
        return tf.nn.conv2d(x, layer.kernel.value, stride, Padding().sides) + layer.bias

    assert_same(Rewritten(network, fast.rules()), plain, x, [weight.value for weight in network.trainable_weights])


def test_winograd_at_the_paper_s_width():
    kernel, padding = tf.Variable(seeded((3, 3, 256, 256), 1) * 0.02), Padding(1, reflect=True)
    assert_same(
        lambda x: CONVOLUTIONS["winograd"][0](x, kernel.value(), padding),
        lambda x: keras.ops.conv(padding.apply(x), kernel),
        np.maximum(seeded((1, 64, 64, 256), 0), 0),
        [kernel],
    )


@settings(max_examples=6)
@given(shape=shapes, slope=st.sampled_from([0, 0.2, 1]))
def test_norms(always_fast, shape, slope):
    x = keras.Input((None, None, shape[3]))
    y = layers.GroupNormalization(groups=-1, epsilon=1e-5, center=False, scale=False)(x)
    network = keras.Model(x, y if slope == 1 else layers.ReLU(negative_slope=slope)(y))
    assert_same(Rewritten(network, fast.rules()), network, seeded(shape, 0) * 3 + 1, [])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: resnet(GeneratorConfig(filters=5, blocks=1), 3, 2), (2, 12, 20, 3)),
        (lambda: light(GeneratorConfig(filters=5, blocks=0, upsample="resize"), 1, 1), (1, 12, 8, 1)),
        (lambda: patchgan(DiscriminatorConfig(filters=5, layers=1), 3), (1, 13, 18, 3)),
    ],
)
def test_whole_networks(always_fast, make, shape):
    network = make()
    network.set_weights(seeded_weights([weight.shape for weight in network.weights], 0))
    rewritten = Rewritten(network, fast.rules())
    assert_same(rewritten, network, seeded(shape, 0), [weight.value for weight in network.weights])
    [(_, steps)] = rewritten._plans.values()
    assert all(swap for node, swap in steps if isinstance(node.op, layers.Conv2D | layers.GroupNormalization))


def test_nested_models_are_rewritten_too(always_fast):
    x = keras.Input((None, None, 3))
    block = keras.Model(x, layers.Conv2D(3, 3)(layers.ZeroPadding2D()(x)))
    network = keras.Model(x, keras.Sequential([layers.Conv2D(2, 1), layers.Dropout(0.5)])(block(block(x))))
    assert_same(Rewritten(network, fast.rules()), network, seeded((1, 9, 9, 3), 0), [w.value for w in network.weights])


@pytest.mark.slow
def test_resume_is_exact_on_the_fast_path_and_checkpoints_move_between_paths(always_fast):
    run = train("model.generator.identity_weight=0", "model.generator.filters=5")
    arrays, losses = run.arrays("epoch-0002"), run.losses
    train(checkpoint=1)
    assert_identical(run.arrays("epoch-0002"), arrays)
    train("trainer.fast_kernels=false", checkpoint=1)
    np.testing.assert_allclose(run.losses[4], losses[4], rtol=1e-4)


@pytest.mark.parametrize("flags", [["--gpus", 2, "--cpu"], ["--horovod"]])
@pytest.mark.slow
def test_two_devices_on_the_fast_path_take_the_plain_path_s_steps(flags):
    wide = ["dataset.image_size=96", "model.generator.filters=12", "model.generator.blocks=1", "trainer.max_steps=2"]
    plain = train(*wide, "trainer.fast_kernels=false", "trainer.batch_size=2", "exp.name=plain")
    main("--config", TINY, *wide, *flags, ranks=2 * ("--horovod" in flags))
    np.testing.assert_allclose(list(Run("experiments/tiny").losses.values()), list(plain.losses.values()), rtol=2e-3)


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (2, None), ((2, 3), 1)])
def test_max_pooling_by_slices(size, stride):
    x = keras.Input((None, None, 3))
    network = keras.Model(x, layers.MaxPooling2D(size, stride)(x))
    assert_same(Rewritten(network, [max_pool_by_slices]), network, seeded((2, 9, 10, 3), 0), [])


ENLARGING = {
    "twice": lambda x: layers.UpSampling2D(interpolation="bilinear")(x),
    "three times": lambda x: layers.UpSampling2D(3, interpolation="bilinear")(x),
    "in place": lambda x: layers.AveragePooling2D(2, 1, padding="same")(layers.UpSampling2D()(x)),
}
SMALL = {
    "rms norm": lambda x: layers.RMSNormalization(epsilon=0.1)(x),
    "stem": lambda x: layers.Conv2D(5, 7, 2)(layers.ZeroPadding2D(3)(x)),
    "even stem": lambda x: layers.Conv2D(5, 6, 2)(reflect_pad(x, 2)),
}


@pytest.mark.parametrize("name", ENLARGING | SMALL)
@pytest.mark.parametrize("shape", [(2, 8, 6, 3), pytest.param((1, 9, 6, 1), marks=pytest.mark.slow)])
def test_enlarging_rms_norm_and_a_strided_stem(name, shape, always_fast):
    image = keras.Input((None, None, shape[3]))
    network = keras.Model(image, (ENLARGING | SMALL)[name](image))
    weights = [weight.value for weight in network.weights]
    assert_same(Rewritten(network, fast.rules()), network, seeded(shape, 0), weights)
    if name in ENLARGING:
        repeatable = Rewritten(network, [enlarging.by_neighbours])
        assert_same(repeatable, network, seeded(shape, 0), weights)
        graph = tf.function(repeatable, autograph=False).get_concrete_function(tf.TensorSpec(shape)).graph
        assert not {"ResizeBilinear", "AvgPool"} & {op.type for op in graph.get_operations()}
