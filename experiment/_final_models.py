"""The models that a finished run hands back."""

from base.base_trainer import BaseTrainer
from base.callback import Callback
from inference._saved import card_of, save_model
from storage._atomic import atomically
from storage._run_folder import RunFolder


class FinalModels(Callback):
    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_end(self, trainer: BaseTrainer) -> None:
        if trainer.finished:
            with trainer.averaged_weights(), atomically(self._run.final_models) as folder:
                folder.mkdir()
                for name, network in trainer.model.exports.items():
                    save_model(network, card_of(trainer, name), folder / f"{name}.keras")
