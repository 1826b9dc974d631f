"""The step as a GPU gets it. XLA's front end and TensorFlow's lists of kernels are the same with no GPU."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.graphs import PROGRAM, ops_without_kernel, outline
from support.launch import PAIRS, PLUGINS, ROOT, TOY, assert_identical, build
from support.steps import losses_of_steps, traced_step, trainer_on
from tensorflow.python.framework.config import disable_op_determinism

from cyclegan_runner import Cluster, RunError, UsageError
from cyclegan_runner.base.rng import Rng, _use_xla_stream

MASKED = [f"dataset.masks_a={ROOT}/datasets/demo/trainA", "model.generator.keep_weight=1"]
METHODS = {
    "cyclegan": ["model.generator.dropout=true", "trainer.average=ema", "model.generator.clipnorm=1"],
    "cut": ["model.discriminator.spectral_norm=true", "model.diffaugment=[color, translation, cutout]"],
    "fastcut": ["model.generator.optimizer=rmsprop", "trainer.average=swa", "trainer.label_smoothing=true"],
    "pix2pix": [*PAIRS, "model.generator.blocks=3", "model.generator.optimizer=adamw", "trainer.dis_steps=2"],
    "projected": [*MASKED, "dataset.channels=4"],
    "painter": [*MASKED, "dataset.image_size=32"],
    "look": [
        *("model.structure=cyclegan", "model.generator.model=pretrained", "model.discriminator.model=pretrained"),
        *("model.generator.noise=2", "model.generator.jitter=true", "trainer.fake_pool_size=0"),
    ],
    "regression": [*PAIRS, "model.generator.filters=16"],
}
QUICK = [
    ("cyclegan", "mixed_float16", True),
    ("pix2pix", "mixed_bfloat16", False),
    ("look", "mixed_bfloat16", True),
]
CASES = itertools.product(METHODS, ("float32", "mixed_bfloat16", "mixed_float16"), (False, True))
AWKWARD = f"model.structure={PLUGINS.with_name('awkward.py')}:build"


class TwoRanks(Cluster):
    size = 2

    def _sum(self, buffer):
        return tf.raw_ops.CollectiveReduce(
            input=buffer, group_size=2, group_key=1, instance_key=1, merge_op="Add", final_op="Id", subdiv_offsets=[0]
        )


@pytest.fixture(autouse=True)
def _determinism_ends_with_the_test():
    yield
    disable_op_determinism()


@pytest.mark.parametrize(
    ("method", "precision", "deterministic"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
def test_the_step_is_one_xla_program_of_ops_that_a_gpu_has(method, precision, deterministic):
    settings = [f"model.structure={method}", f"trainer.precision={precision}", f"trainer.deterministic={deterministic}"]
    settings.append("trainer.fast_kernels=false")  # A real GPU turns them off, and this one is only claimed.
    graph = traced_step(trainer_on(Cluster(on_gpu=True), *settings, *METHODS[method])).graph
    assert outline(graph) == [PROGRAM]
    assert ops_without_kernel(graph, "XLA_GPU_JIT") == ops_without_kernel(graph, "GPU") == []


def test_an_op_that_a_gpu_lacks_would_be_noticed():
    graph = tf.function(lambda: tf.strings.as_string(tf.linalg.eigvals(tf.eye(2)))).get_concrete_function().graph
    assert ops_without_kernel(graph, "GPU") == ["AsString", "Eig"]


def test_on_several_devices_only_one_all_reduce_for_each_optimizer_is_outside_xla():
    trainer = trainer_on(TwoRanks(on_gpu=True), "trainer.average=ema", "model.generator.blocks=0")
    graph = traced_step(trainer).graph
    assert outline(graph) == [PROGRAM, "CollectiveReduce", PROGRAM, "CollectiveReduce", PROGRAM]
    sizes = [op.inputs[0].shape for op in graph.get_operations() if op.type == "CollectiveReduce"]
    weights = [sum(net.count_params() for net in nets) for _, nets in trainer.model.optimizer_groups.values()]
    assert sizes == [(weights[0] + 3 + 6,), (weights[1] + 1 + 4,)]  # The losses and the stats ride along.


@pytest.mark.parametrize(
    ("where", "line"),
    [
        ("step", "The step does not compile whole (XLA has no PyFunc op), so XLA compiles only its passes."),
        ("assertion", "The step does not compile whole (XLA would skip its Assert op), so XLA compiles only"),
        ("if", "so XLA compiles only its passes."),
        ("losses", "The losses do not compile (XLA has no PyFunc op), so the step runs without XLA."),
    ],
)
def test_a_plugin_that_will_not_compile_whole_says_so_once_and_trains_the_same(where, line, capsys):
    expected = losses_of_steps(build(config=TOY), 3)
    trainer = trainer_on(Cluster(on_gpu=True), AWKWARD, f"model.options.where={where}", config=TOY)
    capsys.readouterr()
    np.testing.assert_allclose(losses_of_steps(trainer, 3), expected, rtol=1e-5)
    [printed] = capsys.readouterr().out.splitlines()
    assert line in printed


def test_xla_that_was_asked_for_is_not_dropped():
    with pytest.raises(UsageError, match=r"Set trainer\.jit=false"):
        traced_step(build(AWKWARD, "model.options.where=losses", "trainer.jit=true", config=TOY))


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "rmsprop", "sgd"])
def test_a_bad_step_changes_no_state_and_takes_no_branch(optimizer):
    settings = [f"model.options.optimizer.optimizer={optimizer}", "dataset.data_loader.options.nan_at=1"]
    trainer = trainer_on(Cluster(on_gpu=True), *settings, config=TOY)
    losses_of_steps(trainer, 1)
    before = {key: array for key, array in trainer.state().items() if not key.startswith("progress/")}
    with pytest.raises(RunError, match="loss/fit is nan"):
        losses_of_steps(trainer, 1)
    assert_identical({key: trainer.state()[key] for key in before}, before)
    functions = traced_step(trainer).graph.as_graph_def().library.function
    assert not {node.op for function in functions for node in function.node_def} & {"If", "StatelessIf"}


@pytest.mark.parametrize("xla_stream", [False, True])
def test_compiling_changes_no_uniform_draw(xla_stream):
    """Each stream is TensorFlow's own: the one with XLA, or the one without."""

    def ours(keys):
        rng = Rng(keys)
        if xla_stream:
            _use_xla_stream(rng)
        return rng.uniform((5, 7))

    keys = np.random.default_rng(0).integers(2**31, size=(3, 2), dtype=np.int32)
    expected = tf.function(lambda keys: Rng(keys)._draw(tf.random.stateless_uniform, (5, 7)), jit_compile=xla_stream)
    for jit in (False, True):
        np.testing.assert_array_equal(tf.function(ours, jit_compile=jit)(keys), expected(keys))
