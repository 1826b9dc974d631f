"""Writes metrics.jsonl and, when the run has finished, `models/final`."""

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.results.inference.saved import card_of, save_model
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.metrics import Row, append_metrics
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback


class Metrics(Callback):
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_log(self, trainer: BaseTrainer, row: Row) -> None:
        append_metrics(self._run, row)


class FinalModels(Callback):
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_end(self, trainer: BaseTrainer) -> None:
        if trainer.finished:
            with trainer.averaged_weights(), atomically(self._run.final_models) as folder:
                folder.mkdir()
                for name, network in trainer.model.exports.items():
                    save_model(network, card_of(trainer, name), folder / f"{name}.keras")
