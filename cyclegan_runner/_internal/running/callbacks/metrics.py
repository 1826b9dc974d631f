"""Appends losses and scores to metrics.jsonl."""

from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, append_metrics
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class Metrics(Callback):
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        append_metrics(self._run, row)
