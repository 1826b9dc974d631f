"""How a step's work is divided among a CPU's cores."""

import os
from unittest.mock import MagicMock

import numpy as np
import pytest
from support.launch import TINY, build
from support.scans import write_pairs

from cyclegan_runner._internal.ground.methods.table import METHODS
from cyclegan_runner._internal.services.cluster import cores
from cyclegan_runner.utils.schema import Config

CONFIG = TINY.with_name("tiny-regression.yml")


@pytest.mark.parametrize(
    ("method", "generator", "batch", "count", "shares", "ops_spread"),
    [
        ("cyclegan", "pretrained", 2, 2, 1, False),
        ("cyclegan", "pretrained", 2, 4, 2, False),
        ("cyclegan", "pretrained", 2, 64, 2, True),
        ("faithful", "plain_unet", 16, 16, 16, False),
        ("regression", "plain_unet", 8, 6, 4, True),
        ("regression", "plain_unet", 7, 2, 1, True),
        ("pix2pix", "unet", 8, 2, 1, True),
    ],
)
def test_lanes_fill_the_cores_or_else_ops_spread(method, generator, batch, count, shares, ops_spread, monkeypatch):
    tensorflow = MagicMock()
    threading = tensorflow.config.threading
    threading.get_inter_op_parallelism_threads.return_value = (
        threading.get_intra_op_parallelism_threads.return_value
    ) = 0
    monkeypatch.setattr(cores, "load_tensorflow", lambda: tensorflow)
    monkeypatch.setattr(cores, "_shares", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(count))
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    keys = {"model": {"generator": {"model": generator}}, "trainer": {"batch_size": batch}, "exp": {"name": "x"}}
    cores.divide_cores(Config.model_validate(keys), METHODS[method], 1)
    assert (cores.batch_shares(), not threading.set_intra_op_parallelism_threads.called) == (shares, ops_spread)


@pytest.mark.usefixtures("no_report")
def test_shares_of_the_batch_take_the_same_steps(monkeypatch):
    write_pairs()
    runs, products = [], []
    for shares in (1, 4):
        monkeypatch.setattr("cyclegan_runner.base._network.batch_shares", lambda shares=shares: shares)
        trainer = build(f"exp.name=in-{shares}", "trainer.batch_size=4", "trainer.num_epochs=1", config=CONFIG)
        trainer.train()
        [step] = trainer._compiled_step._function._list_all_concrete_functions()
        products.append(sum(op.type == "Conv2D" for op in step.graph.get_operations()))
        runs.append(trainer.losses())
    assert products[1] == 4 * products[0] > 0
    np.testing.assert_allclose(*(list(each.values()) for each in runs), rtol=1e-3)
