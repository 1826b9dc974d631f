"""Saved generators: writing them, and opening a run, a checkpoint or a `.keras` file."""

import hashlib
import json
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from cyclegan_runner._internal.ground.system.atomic import PARTIAL_PREFIX, atomically
from cyclegan_runner._internal.ground.system.project import VERSION
from cyclegan_runner._internal.ground.system.stored import NewerFormatError
from cyclegan_runner._internal.results.inference.older_keras import copy_for_older_keras
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.model_card import Card, add_card, read_card
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer


@dataclass(frozen=True)
class Saved:
    network: keras.Model
    card: Card

    def sha256(self) -> str:
        """A digest of all that decides the generator's results. It is the same in a checkpoint and in a file."""
        card = {key: value for key, value in self.card.document().items() if key not in ("version", "metric", "score")}
        digest = hashlib.sha256(json.dumps(card, sort_keys=True).encode())
        for weight in self.network.weights:
            digest.update(np.asarray(weight).tobytes())
        return digest.hexdigest()


def card_of(trainer: "BaseTrainer[Any]", export: str) -> Card:
    own = {"version": VERSION, "epoch": trainer.progress.epoch, "step": trainer.progress.step}
    return Card.parse(own | trainer.data_loader.model_card(export))


def save_model(network: keras.Model, card: Card, path: Path) -> None:
    with atomically(path) as partial, tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as folder:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            keras.saving.save_model(network, as_saved := Path(folder, "model.keras"))
        copy_for_older_keras(as_saved, partial)
        add_card(partial, card)


def load_model(source: Source, name: str) -> Saved:
    """`name` picks one of a checkpoint's exports."""
    try:
        return _from_checkpoint(source, name) if source.exports else _from_file(source.path)
    except NewerFormatError:
        raise
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise UsageError(f"cannot open {source} as a model: {str(error).splitlines()[0][:300]}") from None


def _from_file(path: Path) -> Saved:
    card = read_card(path)  # First, since Keras may fail on a newer release's file with a less helpful message.
    return Saved(keras.saving.load_model(path, compile=False), card)


def _from_checkpoint(source: Source, name: str) -> Saved:
    export, arrays = source.exports[name], source.arrays
    network = keras.saving.deserialize_keras_object(export["network"])
    for index, weight in enumerate(network.weights):
        key = f"{name}/{index:03d}"
        weight.assign(arrays.get(f"average/{key}", arrays[f"weights/{key}"]))
    return Saved(network, Card.parse(export["card"]))
