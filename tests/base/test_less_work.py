"""Joining passes in one batch, and computing activations again, both leave the losses as they are."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.launch import PAIRS, TOY, build
from support.seeded import seeded
from support.steps import first_inputs, losses_of_steps
from tensorflow.compiler.xla.service.hlo_pb2 import HloProto

import cyclegan_runner as cr
from cyclegan_runner._internal.services.step.update import run_together, training
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.utils.config import process_config, typed

slow = pytest.mark.slow
RANDOM = ["model.diffaugment=[cutout]", "trainer.label_smoothing=true", "model.generator.blocks=0"]


def convolutions(trainer):
    graph = trainer._compiled_step._function.get_concrete_function(first_inputs(trainer)).graph
    return sum(op.type.startswith("Conv2D") for op in graph.get_operations())


def runnable(*stack, overrides=()):
    network = keras.Sequential([keras.Input((4, 4, 3)), layers.Conv2D(3, 3, padding="same"), *stack])
    return cr.BaseModel(typed(process_config(TOY, overrides=overrides))).runnable(network)


@pytest.mark.parametrize("method", ["cyclegan", pytest.param("cut", marks=slow)])
@pytest.mark.slow
def test_joined_passes_give_the_same_losses_with_fewer_convolutions(method, monkeypatch):
    def trained(joined):
        monkeypatch.setattr("cyclegan_runner.base._network.batches_passes", lambda _: joined)
        trainer = build(f"model.structure={method}", "trainer.batch_size=2", *RANDOM)
        return losses_of_steps(trainer, 4), convolutions(trainer)

    (apart, many), (together, few) = trained(False), trained(True)
    np.testing.assert_allclose(together, apart, rtol=1e-4)
    assert few < 0.8 * many


class MinibatchDeviation(layers.Layer):
    def call(self, x):
        return x + keras.ops.std(x, axis=0)


@pytest.mark.parametrize(
    ("make", "joined"),
    [(layers.ReLU, True), (layers.BatchNormalization, False), (MinibatchDeviation, False), (layers.Dropout, False)],
)
def test_only_layers_that_keep_samples_apart_are_joined(make, joined):
    network = runnable(make(0.5) if make is layers.Dropout else make(), overrides=["trainer.jit=true"])
    inputs = [tf.constant(seeded((2, 4, 4, 3), seed)) for seed in range(2)]

    def outputs(announced):
        with training(Rng(np.int32([[1, 2], [3, 4]]))):
            run_together(network, *announced)
            return [network(x) for x in inputs]

    np.testing.assert_allclose(outputs(inputs), outputs([]), atol=1e-6)
    assert network.joins_passes == joined


@pytest.mark.parametrize(
    "settings",
    [
        ["model.structure=pix2pix", *PAIRS, "model.generator.model=resnet"],  # With dropout.
        pytest.param(["model.generator.dropout=true", "trainer.jit=true"], marks=slow),
        pytest.param(["dataset.image_size=48", "model.generator.filters=16"], marks=slow),  # The fast kernels.
        pytest.param(["model.structure=cut", "model.discriminator.spectral_norm=true"], marks=slow),
        pytest.param(["model.structure=pix2pix", *PAIRS, "model.generator.blocks=4"], marks=slow),
        pytest.param(["trainer.precision=mixed_float16"], marks=slow),
    ],
)
@pytest.mark.slow
def test_recompute_gives_the_same_losses(settings):
    kept, again = (build(*settings, f"trainer.recompute={on}") for on in (False, True))
    np.testing.assert_allclose(losses_of_steps(again, 3), losses_of_steps(kept, 3), rtol=1e-4)
    assert "trainer.jit=true" in settings or convolutions(again) > convolutions(kept)


@pytest.mark.slow
def test_recompute_updates_batch_norm_once():
    network = runnable(norm := layers.BatchNormalization(), layers.ReLU(), overrides=["trainer.recompute=true"])
    x = seeded((2, 4, 4, 3), 0)

    @tf.function
    def differentiate():
        with training(Rng(np.int32([[1, 2], [3, 4]]))), tf.GradientTape() as tape:
            y = network(x)
        return tape.gradient(y, network.model.trainable_weights)

    assert all(gradient is not None for gradient in differentiate())
    np.testing.assert_allclose(norm.moving_mean, 0.01 * np.mean(network.model.layers[0](x), (0, 1, 2)), atol=1e-7)


def peak_bytes(*settings):
    """XLA's own plan for the step: weights, optimizers and pool as well as activations."""
    trainer = build("dataset.image_size=512", "trainer.jit=true", *settings, config="paper.yml")
    step = trainer._compiled_step.traced(inputs := first_inputs(trainer))
    plan = tf.function(step, jit_compile=True).experimental_get_compiler_ir(inputs)(
        stage="optimized_hlo_proto_serialized"
    )
    return sum(buffer.size for buffer in HloProto.FromString(plan).buffer_assignment.buffer_allocations)


@slow
@pytest.mark.parametrize("method", ["cyclegan", "cut"])
def test_recompute_saves_two_fifths_of_the_memory_at_512_px(method, tmp_path):
    (tmp_path / "paper.yml").write_text(f"exp: {{name: x}}\ndataset: {{name: demo}}\nmodel: {{structure: {method}}}")
    kept, again = (peak_bytes(f"trainer.recompute={on}") for on in (False, True))
    print(f"{method}: {kept / 1e9:.1f} GB, and {again / 1e9:.1f} GB with recompute")
    assert again < 0.6 * kept
