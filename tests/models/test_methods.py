"""The networks and losses, against the papers, PyTorch and NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import numpy_networks as nets
from support.launch import PAIRS, ROOT, build
from support.seeded import seeded, seeded_weights
from support.steps import step_on

from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._augment import diffaugment
from cyclegan_runner.models._layers import SpectralConv2D
from cyclegan_runner.models.networks import patchgan, resnet, unet
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DiscriminatorConfig, GeneratorConfig

A, B = seeded((1, 8, 8, 3), 1), seeded((1, 8, 8, 3), 2)


def rng(count=1, first=0):
    return Rng(np.arange(2 * first, 2 * (first + count), dtype=np.int32).reshape(count, 2))


def seed_weights(model):
    for seed, network in enumerate(model.networks.values()):
        weights = network.trainable_weights
        for weight, values in zip(weights, seeded_weights([w.shape for w in weights], seed), strict=True):
            weight.assign(values)
    return {name: network.get_weights() for name, network in model.networks.items()}


def losses_of(model, draws):
    batch = {"a": tf.constant(A), "b": tf.constant(B)}
    losses = model.generator_losses(batch, draws)[0] | model.discriminator_losses(batch, rng())[0]
    return {name: float(value) for name, value in losses.items()}


def test_parameter_counts_and_first_weights():
    assert resnet(GeneratorConfig(blocks=6), 3, 3).count_params() == 7_837_699
    generator, judge = resnet(GeneratorConfig(), 3, 3), patchgan(DiscriminatorConfig(), 3)
    assert (generator.count_params(), judge.count_params()) == (11_378_179, 2_764_737)
    assert judge(keras.KerasTensor((1, 256, 256, 3))).shape == (1, 30, 30, 1)
    first, _, second, _ = generator.get_weights()[6:10]
    assert first.std() == pytest.approx(0.02, rel=0.01) and not np.array_equal(first, second)
    assert round(unet(GeneratorConfig(blocks=8), 3, 3).count_params() / 1e5) == 544  # 54.4 M, in the official code.


@pytest.mark.parametrize(
    "how",
    [
        "trainer.fast_kernels=false",
        "trainer.fast_kernels=true",
        pytest.param("trainer.jit=true", marks=pytest.mark.slow),
    ],
)
def test_three_cyclegan_steps_match_pytorch(how):
    expected = np.load(ROOT / "tests/reference/cyclegan_steps.npz")
    trainer = build(how, "trainer.batch_size=2", "trainer.fake_pool_size=0", "model.discriminator.layers=2")
    seed_weights(trainer.model)
    batch = {"a": seeded((2, 16, 16, 3), 10), "b": seeded((2, 16, 16, 3), 11)}
    for step, losses in enumerate(expected["losses"]):
        step_on(trainer, batch)
        np.testing.assert_allclose(list(trainer.losses().values()), losses, rtol=1e-4 if step else 1e-5)
        if step == 0:  # Adam's first moment is now (1 − β₁) × the gradient.
            moments = [m.numpy() for group in trainer._groups.values() for m in group.optimizer._momentums]
            kernels = [moment for moment in moments if moment.ndim == 4]
            assert len(kernels) == len(expected) - 1
            for number, moment in enumerate(kernels):
                gradient = expected[f"arr_{number}"]
                np.testing.assert_allclose(2 * moment, gradient, atol=1e-4 * np.abs(gradient).max())


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_is_close_but_not_the_same(precision):
    models = [build(f"trainer.precision={each}").model for each in ("float32", precision)]
    full, half = (model.a2b(seeded((1, 16, 16, 3), 0)) for model in models)
    assert half.dtype == tf.float32 and 1e-6 < np.abs(full - half).max() < 0.05
    assert {layer.compute_dtype for layer in models[1].networks["a2b"].layers} == {"float32"}


@pytest.mark.parametrize("structure", ["cut", "fastcut"])
def test_cut_losses_match_numpy(structure):
    model = build(f"model.structure={structure}", "dataset.image_size=8", "model.generator.blocks=5").model
    weights = seed_weights(model)
    heads = [weights[f"head{number}"] for number in range(5)]

    def generate(x):
        return nets.cut_generator(x, weights["a2b"], blocks=5)

    def judge(x):
        return nets.patchgan(x, weights["judge"], blur=True)

    def nce(x, flip):
        fake = generate(x[:, ::flip])[0]
        return nets.patch_nce(generate(x)[1], [tap[:, ::flip] for tap in generate(fake)[1]], heads)

    flips = {-1 if rng(first=key).uniform((1, 1, 1)) < 0.5 else 1: key for key in range(8)}
    assert len(flips) == 2
    for flip, key in flips.items() if structure == "fastcut" else [(1, 0)]:
        expected = {
            "adversarial": np.mean((judge(generate(A[0, :, ::flip])[0]) - 1) ** 2),
            "discriminator": (np.mean((judge(B[0]) - 1) ** 2) + np.mean(judge(generate(A[0])[0]) ** 2)) / 2,
        }
        if structure == "cut":
            expected |= {"nce": nce(A[0], 1) / 2, "nce_identity": nce(B[0], 1) / 2}
        else:
            expected |= {"nce": 10 * nce(A[0], flip)}
        assert losses_of(model, rng(first=key)) == pytest.approx(expected, rel=1e-3)


def test_cut_s_heads_have_the_paper_s_size():
    model = build("model.structure=cut", "model.generator.filters=64", "model.generator.blocks=5").model
    assert sum(net.count_params() for name, net in model.networks.items() if name.startswith("head")) == 560_384


@pytest.mark.parametrize(
    ("gan_loss", "fooling", "on_real", "on_fake"),
    [
        (
            "cross_entropy",
            lambda s: np.log1p(np.exp(-s)),
            lambda s: np.log1p(np.exp(-s)),
            lambda s: np.log1p(np.exp(s)),
        ),
        ("lsgan", lambda s: (s - 1) ** 2, lambda s: (s - 1) ** 2, np.square),
        ("hinge", np.negative, lambda s: np.maximum(0, 1 - s), lambda s: np.maximum(0, 1 + s)),
    ],
)
def test_pix2pix_losses_match_numpy(gan_loss, fooling, on_real, on_fake):
    model = build(
        "model.structure=pix2pix",
        *PAIRS,
        "dataset={image_size: 8, channels: 3}",
        "model.generator.blocks=3",
        f"model.gan_loss={gan_loss}",
    ).model
    weights = seed_weights(model)
    fake = nets.unet(A[0], weights["a2b"])
    real_scores, fake_scores = (nets.patchgan(np.dstack([A[0], b]), weights["judge"]) for b in (B[0], fake))
    expected = {
        "adversarial": fooling(fake_scores).mean(),
        "l1": 100 * np.abs(fake - B[0]).mean(),
        "discriminator": (on_real(real_scores).mean() + on_fake(fake_scores).mean()) / 2,
    }
    assert losses_of(model, rng()) == pytest.approx(expected, rel=1e-4)


def test_label_smoothing_draws_its_targets_from_the_stated_ranges():
    model = build("trainer.label_smoothing=true").model
    scores = tf.zeros((1, 100, 100, 1))
    loss = model.judging_loss(lambda x: x, scores, scores, rng())
    assert float(loss) == pytest.approx(((1 - 0.8**3) / 0.6 + 0.2**2 / 3) / 2, rel=0.01)


def test_spectral_norm_gives_a_largest_singular_value_of_one():
    layer = SpectralConv2D(6, 4)
    layer.build((1, 8, 8, 5))
    for _ in range(100):
        layer.follow_update()
    assert np.linalg.norm(np.reshape(layer.kernel, (-1, 6)), 2) == pytest.approx(1, abs=1e-2)


def test_diffaugment():
    images = np.abs(seeded((6, 16, 16, 3), 3)) + 0.1
    for image, moved in zip(images, np.asarray(diffaugment(images, ["translation"], rng(6))), strict=True):
        canvas = nets.pad(image, 2)
        assert any(np.allclose(canvas[i : i + 16, j : j + 16], moved) for i, j in np.ndindex(5, 5))
    holes = (np.asarray(diffaugment(images, ["cutout"], rng(6))) == 0).mean(axis=(1, 2, 3))
    assert holes.min() >= 1 / 16 and holes.max() == 1 / 4
    together = diffaugment(images, ["color", "translation", "cutout"], rng(6))
    alone = diffaugment(images[4:5], ["color", "translation", "cutout"], rng(first=4))
    np.testing.assert_allclose(together[4], alone[0], atol=1e-5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataset.image_size=18", "multiple of 4"),
        ("model.discriminator.layers=4", "too small for the discriminator"),
        ("model.generator.optimizer=adamm", "Did you mean adam"),
        ("model.generator.model=resnt", "Did you mean resnet"),
        ("model.structure=pix2pix", "no partner of a like name"),
        ("model.generator.model=nowhere.py:build", "there is no file nowhere.py"),
    ],
)
def test_settings_that_cannot_work(override, message):
    with pytest.raises(UsageError, match=message):
        build(override)
