"""Training again and again in one process."""

import subprocess
import sys

from support.launch import ROOT, TINY

PROGRAM = """
import gc, sys, time, weakref
import cyclegan_runner as cr

cr.BaseTrainer  # Loads TensorFlow. What exists while a launch does that is never collected.
kept = []

class Watches(cr.Callback):
    def on_end(self, trainer):
        [step] = trainer._compiled_step._function._list_all_concrete_functions()
        assert any("_gradient_op_type" in op.node_def.attr for op in step.graph.get_operations())
        kept.extend(map(weakref.ref, (trainer, step.graph, trainer.model.networks["a2b"].weights[0].value)))

wide = {"dataset.image_size": 32, "model.generator.filters": 16, "trainer.num_epochs": 1}
cr.train(sys.argv[1], wide, cpu=True, callbacks=[Watches()])
for _ in range(100):  # The run's threads may take a moment to end.
    gc.collect()
    if [each() for each in kept] == [None] * 3:
        sys.exit(0)
    time.sleep(0.1)
sys.exit(f"still there: {[type(each()) for each in kept]}")
"""


def test_a_finished_run_leaves_no_weights_and_no_graph_behind(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = subprocess.run([sys.executable, "-c", PROGRAM, TINY], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
