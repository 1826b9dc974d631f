"""The share of a run that goes on waiting for data and on callbacks.

python main.py trainer.callbacks.overhead.use=benchmarks/overhead.py:Overhead
"""

import time
from typing import Any

from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class Overhead(Callback):
    """From the end of the first step on. For a CPU only: a GPU's steps return before they are done."""

    def on_start(self, trainer: Any) -> None:
        self.steps: list[tuple[float, float]] = []
        take_step = trainer._take_step  # noqa: SLF001 No hook runs just before the step.

        def timed(batch: Any) -> None:
            began = time.perf_counter()
            take_step(batch)
            self.steps.append((began, time.perf_counter()))

        trainer._take_step = timed  # noqa: SLF001

    def on_end(self, trainer: BaseTrainer) -> None:
        in_steps = sum(end - began for began, end in self.steps[1:])
        print(f"Outside the steps: {1 - in_steps / (time.perf_counter() - self.steps[0][1]):.1%} of the time")
