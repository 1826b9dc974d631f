"""Opens and runs a saved generator on the CPU without TensorFlow, in ONNX Runtime. So a translation starts at once."""

import functools
import io
import json
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from cyclegan_runner._internal.ground.system.stored import Document
from cyclegan_runner._internal.results.inference.onnx_graph import IMAGE, SECOND, Graph
from cyclegan_runner._internal.results.inference.onnx_session import session_of
from cyclegan_runner._internal.results.inference.saved import Parts, Saved, load_model, with_newest_verdict
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.cluster.driver import may_have_gpu
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.training.second_input import SecondInput, kind_named

if TYPE_CHECKING:
    import keras

_PIXELS_WORTH_TENSORFLOW = 2e6


class Quick(Saved):
    """A saved generator that runs in ONNX Runtime. Its `network` loads TensorFlow, for tiles and the like."""

    _parts: Parts
    _graph: Graph
    _session: Any
    _done: Counter[str]

    def __init__(self, parts: Parts) -> None:
        graph = Graph(json.loads(parts.layers), parts.weights)
        session = session_of(graph.model.SerializeToString())
        del graph.model
        # `Saved` is frozen.
        vars(self).update(card=Card.parse(parts.card), _parts=parts, _graph=graph, _session=session, _done=Counter())

    @functools.cached_property
    def network(self) -> "keras.Model":
        connect_if_free()
        return self._parts.built().network

    @property
    def multiple(self) -> int:
        return round(self._graph.multiple)

    @property
    def second(self) -> tuple[np.ndarray, ...]:
        return self._graph.second

    @property
    def second_input(self) -> SecondInput | None:
        if not self.second:
            return None
        generator = json.loads(self._parts.layers)["config"]["layers"][-1]["config"]
        return SecondInput(kind_named(generator["input_layers"][1][0]), self.second[0].shape)

    def is_best_for(self, pixels: int) -> bool:
        """Counts these further pixels. A wide network is twice as fast in TensorFlow, which in time repays its load."""
        self._done.update(pixels=pixels)
        return not self._graph.is_wide or self._done["pixels"] <= _PIXELS_WORTH_TENSORFLOW

    def parts(self) -> Parts:
        return self._parts

    def weights(self) -> Sequence[np.ndarray]:
        return self._parts.weights

    def run(self, images: np.ndarray, second: Sequence[np.ndarray]) -> np.ndarray:
        given = {SECOND: np.reshape(second, (1, -1, 1, 1))} if second else {}
        return np.concatenate([self._session.run(None, given | {IMAGE: each[None]})[0] for each in images])


def open_model(source: Source, name: str) -> Saved:
    """Opens a model to translate with. It is a `Quick` one if there is no GPU, and its layers allow it."""
    document = source.card_document(name)
    if not (source.members or may_have_gpu()) and document.keys() >= {"source", "target", "keeps_detail"}:
        try:
            card = with_newest_verdict(Card.parse(document), source, name).document()
            layers, weights = source.exported(name) if source.exports else _in_file(source)
            return Quick(Parts(layers, weights, card))
        except Exception:  # Keras knows more layers, and has the better words for a damaged file.
            pass
    connect_if_free()
    return load_model(source, name)


def reopened(parts: Parts, is_quick: bool) -> Saved:
    """Makes a model anew in another process."""
    if is_quick:
        return Quick(parts)
    connect_if_free()
    return parts.built()


def _in_file(source: Source) -> tuple[str, list[np.ndarray]]:
    with zipfile.ZipFile(source.path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as stored:
        layers = archive.read("config.json").decode()
        return layers, list(_weights_of(json.loads(layers), stored))


def _weights_of(layer: Document, stored: Any) -> Iterator[np.ndarray]:
    """Yields a layer's own weights, and then those of the layers in it, as Keras lists them."""
    yield from (stored["vars"][str(number)][()] for number in range(len(stored["vars"])))
    inner = {each["vars"].attrs["name"]: each for each in stored.get("layers", {}).values()}
    for each in layer["config"].get("layers", ()):
        if (name := each["config"].get("name")) in inner:  # An op has no entry.
            yield from _weights_of(each, inner[name])
