"""The same run on one device, on several in one process, and on Horovod's ranks."""

import shutil
import sys

import numpy as np
import pytest
from support.launch import PLUGINS, ROOT, TINY, Run, assert_identical, main, train

# One step an epoch, so that each step leaves a checkpoint. Dropout, smoothing and the pool all draw at random.
EACH_STEP = [
    *("trainer.steps_per_epoch=1", "trainer.num_epochs=7", "trainer.predict_freq=7"),
    *("model.generator.dropout=true", "trainer.label_smoothing=true", "trainer.average=ema"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("devices")


@pytest.fixture(scope="module")
def four_ranks(folder):
    hashes = f"trainer.callbacks.hash.use={PLUGINS}:WeightsHash"
    output = main("--config", TINY, *EACH_STEP, hashes, "exp.name=four", ranks=4, cwd=folder)
    return Run(folder / "experiments/four"), output


@pytest.fixture(scope="module")
def one_device(folder):
    return train(*EACH_STEP, "trainer.batch_size=4", f"exp.experiment_dir={folder}")


def assert_same_losses(run, reference, steps):
    np.testing.assert_allclose([run.losses[s] for s in steps], [reference.losses[s] for s in steps], rtol=1e-3)


def assert_same_first_gradients(run, reference):
    """After one step Adam's first moment is half of the gradient, so this catches a missing division too."""
    ours, theirs = run.arrays("epoch-0001"), reference.arrays("epoch-0001")
    moments = [key for key in theirs if key.startswith("optimizers/") and theirs[key].ndim == 4]
    assert len(moments) == 2 * (2 * 8 + 2 * 3)
    for key in moments:
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-3 * np.abs(theirs[key]).max(), err_msg=key)


def test_four_ranks_match_one_device(four_ranks, one_device):
    assert_same_losses(four_ranks[0], one_device, [1, 2, 3])
    assert_same_first_gradients(four_ranks[0], one_device)


@pytest.mark.slow
def test_four_mirrored_devices_match_one_device(one_device):
    main("--config", TINY, "--gpus", 4, "--cpu", *EACH_STEP, "trainer.max_steps=3")
    assert_same_losses(Run("experiments/tiny"), one_device, [1, 2, 3])
    assert_same_first_gradients(Run("experiments/tiny"), one_device)


def test_ranks_end_with_identical_weights_and_only_the_master_prints(four_ranks, folder):
    run, output = four_ranks
    assert len({(folder / f"weights-{rank}.txt").read_text() for rank in range(4)}) == 1
    assert all(line.startswith("[0]<stdout>") for line in output.splitlines()), output
    assert [rank["rank"] for rank in run.status["ranks"]] == [0, 1, 2, 3]
    assert sorted(path.name for path in run.path.glob("logs/*")) == [f"rank-{rank}.log" for rank in range(4)]


@pytest.mark.slow
def test_a_run_continues_on_two_ranks_exactly_and_then_on_one(four_ranks):
    reference, run = four_ranks[0], Run("experiments/moved")
    shutil.copytree(reference.path, run.path)
    resume = ["--config", TINY, "exp.name=moved", "trainer.batch_size=2"]
    main(*resume, "--chkpt", 1, ranks=2)
    assert_same_losses(run, reference, [2, 3, 4])

    unbroken, losses = run.arrays("epoch-0007"), run.losses
    main(*resume, "--chkpt", 2, ranks=2)
    assert_identical(run.arrays("epoch-0007"), unbroken)
    assert run.losses == losses

    train("exp.name=moved", "trainer.batch_size=4", checkpoint=3)
    np.testing.assert_allclose([run.losses[s] for s in (4, 5, 6)], [losses[s] for s in (4, 5, 6)], rtol=1e-3)


UNUSED_AVERAGE = """
from cyclegan_runner._internal.services.cluster.connect import connect

cluster = connect(False, 2, True)
import tensorflow as tf

step = tf.function(lambda: cluster.run(lambda: cluster.average([tf.ones(3)])), autograph=False)
kept = step.get_concrete_function().graph.control_outputs
print(sorted(op.device[-5:] for op in kept if "Collective" not in op.type))  # Unlike NCCL's, that op keeps itself.
"""


def test_every_replica_takes_part_in_an_all_reduce_that_only_the_first_one_reads():
    assert "['CPU:0', 'CPU:1']" in main("-c", UNUSED_AVERAGE, program=[sys.executable], env={"PYTHONPATH": str(ROOT)})
