"""Saved generators: writing them, and opening a run, a checkpoint or a `.keras` file.

Keras is imported late, since `quick.py` does without it.
"""

import hashlib
import json
import re
import statistics
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.project import VERSION
from cyclegan_runner._internal.ground.system.stored import NewerFormatError
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.model_card import Card, read_card
from cyclegan_runner._internal.services.runs.model_file import add_card
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner._internal.training.second_input import SecondInput
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    import keras

    from cyclegan_runner.base.base_trainer import BaseTrainer

_NOT_OF_THE_RESULTS = ("version", "metric", "score", "verdict")
# Arguments that later releases of Keras added, with the defaults at which leaving them out changes nothing.
_ADDED_LATER = {
    "input_axes": None,
    "output_axes": None,
    "optional": False,
    "quantization_config": None,
    "ragged": False,
}


@dataclass(frozen=True)
class Saved:
    """A trained network, and the card that says how its inputs and outputs are scaled."""

    network: "keras.Model"
    card: Card

    @property
    def second_input(self) -> SecondInput | None:
        return SecondInput.of(self.network)

    def sha256(self) -> str:
        """Returns a digest of all that decides the generator's results.

        It is the same in a checkpoint and in a file.
        """
        card = {key: value for key, value in self.card.document().items() if key not in _NOT_OF_THE_RESULTS}
        digest = hashlib.sha256(json.dumps(card, sort_keys=True).encode())
        for weight in self.weights():
            digest.update(weight.tobytes())
        return digest.hexdigest()

    def weights(self) -> Sequence[np.ndarray]:
        return list(self.network.get_weights())

    def parts(self) -> "Parts":
        import keras

        return Parts(
            json.dumps(keras.saving.serialize_keras_object(self.network)), self.weights(), self.card.document()
        )


class Parts(NamedTuple):
    """All that a model is made from. It holds no part of TensorFlow, and can be pickled."""

    layers: str  # Keras's JSON.
    weights: Sequence[np.ndarray]
    card: dict[str, Any]

    def built(self) -> Saved:
        import keras

        network = keras.saving.deserialize_keras_object(json.loads(self.layers))
        network.set_weights(self.weights)
        return Saved(network, Card.parse(self.card))


def card_of(trainer: "BaseTrainer[Any]", export: str) -> Card:
    """Makes the card for one of the trainer's exported networks, as of the current step."""
    own: dict[str, Any] = {"version": VERSION, "epoch": trainer.progress.epoch, "step": trainer.progress.step}
    own["uncertainty_scale"] = trainer.scores.get(f"{export}/uncertainty_scale")
    return Card.parse(own | trainer.data_loader.model_card(export))


def generators_of(trainer: "BaseTrainer[Any]") -> dict[str, Saved]:
    """Returns the networks in training, by direction. It is empty for a method that is no translator."""
    names = getattr(trainer.model, "generators", {})
    return {name: Saved(trainer.model.exports[name], card_of(trainer, name)) for name in names}


def save_model(network: "keras.Model", card: Card, path: Path) -> None:
    """Writes a `.keras` file that holds the card, and that older releases of Keras 3 can open too."""
    import keras

    with atomically(path) as partial, tempfile.TemporaryDirectory(prefix=partial.name, dir=path.parent) as folder:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            keras.saving.save_model(network, as_saved := Path(folder, "model.keras"))
        _copy_for_older_keras(as_saved, partial)
        add_card(partial, card.document())


def load_model(source: Source, name: str) -> Saved:
    """Loads a network and its card, with the newest verdict. `name` picks one of a checkpoint's exports."""
    if source.members:
        saved = _ensemble([load_model(member, name) for member in source.members])
    else:
        saved = _load_one(source, name)
    return Saved(saved.network, with_newest_verdict(saved.card, source, name))


def with_newest_verdict(card: Card, source: Source, name: str) -> Card:
    return replace(card, verdict=Verdict.parse(source.test_scores(name)) or card.verdict)


def _ensemble(members: list[Saved]) -> Saved:
    from cyclegan_runner._internal.results.inference.ensemble import ensemble_of

    first = members[0].card
    if any(each.card.reading_keys() != first.reading_keys() for each in members):
        raise UsageError("the folds read their files in different ways, so they make no ensemble. Name one fold.")
    scales = [each.card.uncertainty_scale or 0 for each in members]
    scale = statistics.geometric_mean(scales) if all(scales) else None
    card = replace(first, epoch=None, step=None, metric=None, score=None, verdict=None, uncertainty_scale=scale)
    return Saved(ensemble_of([each.network for each in members], first.target.is_labels), card)


def _load_one(source: Source, name: str) -> Saved:
    try:
        return _from_checkpoint(source, name) if source.exports else _from_file(source.path)
    except NewerFormatError:
        raise
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise UsageError(f"cannot open {source} as a model: {str(error).splitlines()[0][:300]}") from None


def _from_file(path: Path) -> Saved:
    import keras

    card = read_card(path)  # First, since Keras may fail on a newer release's file with a less helpful message.
    return Saved(keras.saving.load_model(path, compile=False), card)


def _from_checkpoint(source: Source, name: str) -> Saved:
    return Parts(*source.exported(name), source.card_document(name)).built()


def _copy_for_older_keras(source: Path, target: Path) -> None:
    """Copies a `.keras` file without the layer arguments that older releases of Keras 3 would refuse as unknown."""
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        for member in archive.infolist():
            content = archive.read(member)
            if member.filename == "config.json":
                content = json.dumps(json.loads(content, object_hook=_simplified)).encode()
            copy.writestr(member, content)


def _simplified(item: dict[str, Any]) -> dict[str, Any]:
    config = item.get("config")
    if not (str(item.get("module")).partition(".")[0] == "keras" and isinstance(config, dict)):
        return item
    for name, default in _ADDED_LATER.items():
        if name in config and config[name] is default:
            del config[name]
    # Ops took no name. Keras numbers them itself (pad, pad_1, …), which is safe unless a layer has such a name.
    layers = config.get("layers", ())
    if not any(layer["class_name"] != "Pad" and re.fullmatch(r"pad(_\d+)?", layer.get("name", "")) for layer in layers):
        for layer in layers:
            if layer["class_name"] == "Pad":
                layer["config"].pop("name", None)
    return item


def takes_any_size(saved: Saved) -> bool:
    """Whether the network maps one image, or one slab, of any height and width to another, as translating needs."""
    axes = 5 if saved.card.view.depth else 4
    return all(
        isinstance(shape, tuple) and len(shape) == axes and shape[-3:-1] == (None, None) for shape in shapes_of(saved)
    )


def shapes_of(saved: Saved) -> list[Any]:
    """Returns the network's input shape and output shape. Each is None if the network does not state it."""
    return [getattr(saved.network, name, None) for name in ("input_shape", "output_shape")]
