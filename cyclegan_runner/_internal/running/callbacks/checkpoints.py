"""Saving all of a run's state, and loading it back."""

import dataclasses
import json
import time
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import FILE_ONLY, log
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.run_errors import FinalError
from cyclegan_runner._internal.ground.system.atomic import discard, flush
from cyclegan_runner._internal.results.inference.saved import card_of
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.services.runs import state as named
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint, checkpoints_of
from cyclegan_runner._internal.services.runs.model_file import best_cards
from cyclegan_runner._internal.services.step.schedule import base_lr
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback, State


class Checkpoints(Callback):
    """Writes a checkpoint at each save, and deletes the older ones that need not be kept."""

    every_rank = True  # Each rank holds a part of the image pool.

    def __init__(self, launch: Launch, users: dict[str, Callback], fingerprint: str) -> None:
        """`users` are the user's callbacks, whose state is saved too. `fingerprint` is the data set's."""
        self._launch, self._run, self._users, self._fingerprint = launch, launch.run, users, fingerprint

    def on_start(self, trainer: BaseTrainer) -> None:
        # With the graphs, a checkpoint's models can be opened without the code that built them.
        self._graphs = {name: json.loads(network.to_json()) for name, network in trainer.model.exports.items()}
        if trainer.cluster.is_master:
            for name in self._graphs:
                card_of(trainer, name)  # The first call reads training files, which a save in an emergency could not.

    def on_save(self, trainer: BaseTrainer) -> None:
        state = trainer.state()
        if trainer.cluster.is_master:
            self._save(trainer, state)
            self._prune(trainer.config.trainer.keep_checkpoint_freq)

    def _save(self, trainer: BaseTrainer, state: State) -> None:
        began, progress = time.monotonic(), trainer.progress
        for key, array in state.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise FinalError(f"At step {progress.step}, {key} is not finite, so nothing was saved. Lower the lr.")
        for name, callback in self._users.items():
            state |= named.prefixed(f"callbacks/{name}", {k: np.asarray(v) for k, v in callback.state().items()})
        if progress.epoch_ended:
            checkpoint = Checkpoint.after_epoch(self._run, progress.epoch)
        else:
            checkpoint = Checkpoint.at_step(self._run, progress.step)
        documents = {
            "config": redact_all(self._launch.plan.config.model_dump(mode="json")),
            "launch": {
                "history": redact_all(self._launch.plan.history),
                "data": self._fingerprint,
                "split": trainer.data_loader.split_record(),
                "lr": base_lr(trainer.model),
            },
            "exports": {
                name: {"network": g, "card": card_of(trainer, name).document()} for name, g in self._graphs.items()
            },
        }
        if self._run.metrics.exists():
            flush(self._run.metrics)  # A power cut must not leave the log behind the checkpoint.
        checkpoint.write(dataclasses.asdict(progress), state, documents)
        log.info("Saved %s in %.1f s", checkpoint.path.name, time.monotonic() - began, extra=FILE_ONLY)

    def _prune(self, keep_every: int) -> None:
        saved = [checkpoint for checkpoint in checkpoints_of(self._run) if checkpoint.step is not None]
        of_epochs = [checkpoint for checkpoint in saved if checkpoint.ended_epoch]
        best_steps = {card.step for card in best_cards(self._run).values()}
        for checkpoint in saved[:-2]:
            is_milestone = checkpoint.ended_epoch and checkpoint.ended_epoch % keep_every == 0
            if not (is_milestone or checkpoint.step in best_steps or checkpoint in of_epochs[-1:]):
                discard(checkpoint.path)


def restore(trainer: BaseTrainer, checkpoint: Checkpoint, users: dict[str, Callback], fingerprint: str) -> None:
    """Loads a checkpoint into the trainer. The master reads and broadcasts it, so other ranks need no shared disk."""
    is_master = trainer.cluster.is_master
    stored: dict[str, Any] = checkpoint.arrays() if is_master else {}
    state = {key: trainer.cluster.broadcast(stored.pop(key, None)) for key in trainer.cluster.broadcast(list(stored))}
    trainer.load_state(state)
    for name, callback in users.items():
        if own := named.under(f"callbacks/{name}", state):
            callback.load_state(own)
    if is_master and checkpoint.document("launch")["data"] != fingerprint:
        log.warning("the training files have changed since %s, so the order of images differs.", checkpoint.path.name)
