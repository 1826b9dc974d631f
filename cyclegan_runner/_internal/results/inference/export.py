"""Writes a generator as `.keras` or `.onnx`, and keeps the file only if it gives the source model's outputs.

An export is made to be handed on, so its card is first cleared of text from the training files.
"""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.system.stored import Document, stamped
from cyclegan_runner._internal.results.inference.onnx_session import session_of
from cyclegan_runner._internal.results.inference.saved import Saved, save_model
from cyclegan_runner._internal.results.inference.tiling import Geometry
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.utils.errors import RunError

if TYPE_CHECKING:
    import onnx

TOLERANCE, OPSET = 1e-4, 17
Runner = Callable[[np.ndarray], np.ndarray]
_CODES = ("modality", "units", "colours", "stored_type")  # Entries of `meaning` whose words a standard defines.


def without_text_from_files(card: Card, keeps_patterns: bool) -> Card:
    """Returns the card without what the training files say in words, such as the names of their channels.

    The patterns of `dataset.match` tell `translate` which files make one input. Only a `.keras` file needs them.
    """
    document = card.document()
    if not keeps_patterns:
        document = {key: value for key, value in document.items() if key not in ("match", "data_layout")}
    for side in ("source", "target"):
        if isinstance(entry := document.get(side), dict) and "meaning" in entry:
            document[side] = entry | {"meaning": _codes_and_numbers(entry["meaning"])}
    return Card.parse(document)


def _codes_and_numbers(meaning: Document) -> Document:
    return {key: value for key, value in meaning.items() if key in _CODES or '"' not in json.dumps(value)}


def write_checked(saved: Saved, path: Path) -> float:
    """Exports the generator to `path`, and returns the largest difference between its outputs and the source's.

    After an error, the caller must discard the file.
    """
    written = (_write_onnx if path.suffix == ".onnx" else _write_keras)(saved, path)
    return checked(max(float(np.abs(written(x) - np.asarray(saved.network(x))).max()) for x in _probes(saved)))


def checked(difference: float) -> float:
    """Returns the difference between an export's outputs and the source's, or raises a RunError if it is too large."""
    if not difference <= TOLERANCE:
        raise RunError(f"the exported model is off by {difference:.2g}, over {TOLERANCE:g}. Nothing was written.")
    return difference


def _probes(saved: Saved) -> list[np.ndarray]:
    unit, depth = max(32, Geometry.of(saved.network).multiple), saved.card.view.depth
    _, *fixed, channels = saved.network.input_shape
    sizes = [
        [given or side for given, side in zip(fixed, (depth, *size) if depth else size, strict=False)]
        for size in ((unit, 2 * unit), (2 * unit, unit))
    ]
    return [np.random.default_rng(0).uniform(-1, 1, (1, *size, channels)).astype(np.float32) for size in sizes]


def _write_keras(saved: Saved, path: Path) -> Runner:
    save_model(saved.network, saved.card, path)
    reopened = keras.saving.load_model(path, compile=False)
    return lambda x: np.asarray(reopened(x))


def _write_onnx(saved: Saved, path: Path) -> Runner:
    model = to_onnx(saved.network, "image", "output")
    model.metadata_props.add(key="cyclegan_runner", value=json.dumps(stamped(saved.card.document())))
    path.write_bytes(model.SerializeToString())
    return onnx_runner(path.read_bytes())


def to_onnx(network: keras.Model, input_name: str, output_name: str) -> "onnx.ModelProto":
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    signature = [tf.TensorSpec(network.input_shape, tf.float32, name=input_name)]
    function = tf.function(lambda image: {output_name: network(image)}, signature, autograph=False)
    model: onnx.ModelProto = tf2onnx.convert.from_function(function, signature, opset=OPSET)[0]
    # If a Reshape comes last, tf2onnx 1.17 now and then leaves leading axes of length 1 that it has added itself.
    sides = model.graph.output[0].type.tensor_type.shape.dim
    if isinstance(network.output_shape, tuple) and (extra := len(sides) - len(network.output_shape)) > 0:
        [last] = (node for node in model.graph.node if output_name in node.output)
        last.output[0] = "unsqueezed"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(extra, dtype=np.int64), "extra_axes"))
        model.graph.node.append(onnx.helper.make_node("Squeeze", ["unsqueezed", "extra_axes"], [output_name]))
        del sides[:extra]
    return model


def onnx_runner(model: bytes) -> Runner:
    session = session_of(model)
    return lambda x: np.asarray(session.run(None, {"image": x})[0])
