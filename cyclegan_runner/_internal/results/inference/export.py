"""Writes a generator as `.keras` or `.onnx`, and keeps the file only if it gives the source model's outputs."""

import json
import logging
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.ground.system.stored import stamped
from cyclegan_runner._internal.results.inference.saved import Saved, save_model
from cyclegan_runner._internal.results.inference.tiling import Geometry
from cyclegan_runner.utils.errors import RunError, UsageError

TOLERANCE, OPSET = 1e-4, 17
Runner = Callable[[np.ndarray], np.ndarray]


def write_checked(saved: Saved, path: Path) -> float:
    """Exports the generator to `path`, and returns the largest difference between its outputs and the source's.

    After an error, the caller must discard the file.
    """
    written = (_write_onnx if path.suffix == ".onnx" else _write_keras)(saved, path)
    difference = max(float(np.abs(written(x) - np.asarray(saved.network(x))).max()) for x in _probes(saved))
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
    try:
        import onnxruntime
        import tf2onnx
    except ImportError:
        raise UsageError("ONNX needs the `onnx` extra: pip install onnx onnxruntime tf2onnx") from None
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    signature = [tf.TensorSpec(saved.network.input_shape, tf.float32, name="image")]
    function = tf.function(lambda image: {"output": saved.network(image)}, signature, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    model.metadata_props.add(key="cyclegan_runner", value=json.dumps(stamped(saved.card.document())))
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return lambda x: np.asarray(session.run(None, {"image": x})[0])
