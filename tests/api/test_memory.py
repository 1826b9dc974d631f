"""Training again and again in one process."""

import gc
import weakref

import pytest
from support.launch import TINY

import cyclegan_runner as cr
from cyclegan_runner._internal.services.cluster.devices import load_tensorflow

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_finished_run_leaves_no_weights_and_no_graph_behind():
    kept = []

    class Watches(cr.Callback):
        def on_end(self, trainer):
            [step] = trainer._compiled_step._function._list_all_concrete_functions()
            assert any("_gradient_op_type" in op.node_def.attr for op in step.graph.get_operations())
            kept.extend(map(weakref.ref, (trainer, step.graph, trainer.model.networks["a2b"].weights[0].value)))

    wide = {"dataset.image_size": 32, "model.generator.filters": 16, "trainer.num_epochs": 1}
    load_tensorflow()  # What exists while it loads is exempt from collection.
    cr.train(TINY, wide, cpu=True, callbacks=[Watches()])
    gc.collect()
    assert [each() for each in kept] == [None] * 3
