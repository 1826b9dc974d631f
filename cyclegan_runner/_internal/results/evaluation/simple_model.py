"""Turns the best simple method into a network, so that it can be saved and used as any model is."""

import functools
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.scores import BASELINES
from cyclegan_runner._internal.results.evaluation import baselines
from cyclegan_runner._internal.results.evaluation.case_rows import Row, best_of
from cyclegan_runner._internal.results.evaluation.training_sample import TrainingSample
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.services.pictures.scans import TISSUE
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.utils.errors import UsageError

_TABLE_STEPS = 4095
# A simple method sees each plane at its own size, and has learnt nothing else.
_NOT_OF_A_SIMPLE_METHOD = ("slab", "averages_flips", "trained_with")
_AS_A_SIMPLE_METHOD = {"size_rule": "native", "scale": 1, "pixel_size": None, "keeps_detail": False}


def simple_model(card: Card, scores: Row, sample: TrainingSample, is_of_scans: bool) -> Saved:
    """Returns the simple method that did best in a model's `scores`, fitted to that model's training data."""
    source, target = (replace(each, dtype="float32", value_range=(-1, 1)) for each in (card.source, card.target))
    methods = sample.as_networks_see_it(card.intensities()).methods(card.direction, source, target)
    rivals = {name: row for name, row in scores.get("baselines", {}).items() if name in _LAYERS.keys() & methods}
    wanted = scores.get("judged_by", ""), "mae", "texture"  # No simple method has a score by labels.
    score = next((each for each in wanted if any(each in row for row in rivals.values())), "")
    if card.target.is_labels or not (name := best_of(rivals, score)):
        raise UsageError("no simple method has been scored for this model, or suits its label maps.")
    log.info("The simple method is %s, whose %s is %.4g.", BASELINES[name].label, score, rivals[name][score])
    x = image = keras.Input((None, None, source.channels))
    if name != "linear" and source.channels != target.channels:
        x = _product(x, np.full((source.channels, target.channels), 1 / source.channels))
    build: Any = functools.partial(_reinhard_in_bodies, image) if name == "reinhard" and is_of_scans else _LAYERS[name]
    entries = {key: value for key, value in card.entries.items() if key not in _NOT_OF_A_SIMPLE_METHOD}
    return Saved(keras.Model(image, build(x, methods[name]), name=name), Card.parse(entries | _AS_A_SIMPLE_METHOD))


def _histogram(x: Any, method: baselines.Matching) -> Any:
    """Looks each value up in a table of its channel's curve, and interpolates."""
    assert method.known is not None
    low, high = method.known[0], np.maximum(method.known[-1], method.known[0] + 1e-6)
    curves = zip(np.linspace(low, high, _TABLE_STEPS + 1).T, method.known.T, method.wanted.T, strict=True)
    values = np.concatenate([np.interp(*curve) for curve in curves])
    steps = _TABLE_STEPS / (high - low)
    place = layers.ReLU(max_value=_TABLE_STEPS)(layers.Rescaling(steps.tolist(), (-low * steps).tolist())(x))
    below, table = ops.floor(place), layers.Embedding(len(values), 2, trainable=False)
    rows = table(ops.cast(layers.Rescaling(1, (np.arange(len(low)) * (_TABLE_STEPS + 1.0)).tolist())(below), "int32"))
    table.set_weights([np.column_stack([values, np.diff(values, append=values[-1])])])
    value, slope = ops.unstack(rows, 2, axis=4)
    return layers.Add()([value, layers.Multiply()([slope, layers.Subtract()([place, below])])])


def _reinhard(x: Any, method: baselines.Reinhard) -> Any:
    if method.are_colours:
        light = layers.ReLU(max_value=1)(layers.Rescaling(0.5, 0.5)(x))
        x = _product(ops.log(_product(light, baselines.TO_CONES, baselines.DARKEST)), baselines.TO_AXES)
    standard = layers.GroupNormalization(groups=-1, epsilon=1e-10, center=False, scale=False)(x)
    x = layers.Rescaling(method.deviation.tolist(), method.mean.tolist())(standard)
    if not method.are_colours:
        return x
    cones = layers.Rescaling(1, -baselines.DARKEST)(ops.exp(_product(x, baselines.TO_AXES.T)))
    return layers.Rescaling(2, -1)(layers.ReLU(max_value=1)(_product(cones, np.linalg.inv(baselines.TO_CONES))))


def _reinhard_in_bodies(image: Any, x: Any, method: baselines.Reinhard) -> Any:
    """Measures and changes only a slice's tissue. The air around it would swamp the mean."""
    inside = layers.ReLU(max_value=1)(layers.Rescaling(1e3, -1e3 * TISSUE)(ops.max(image, axis=3, keepdims=True)))
    share = layers.Rescaling(1, 1e-9)(layers.GlobalAveragePooling2D(keepdims=True)(inside))

    def mean(values: Any) -> Any:
        return layers.GlobalAveragePooling2D(keepdims=True)(inside * values) / share

    centred = x - mean(x)
    standard = centred / ops.sqrt(layers.Rescaling(1, 1e-6)(mean(ops.square(centred))))
    return x + inside * (layers.Rescaling(method.deviation.tolist(), method.mean.tolist())(standard) - x)


def _linear(x: Any, method: baselines.LinearFilter) -> Any:
    side = round((len(method.weights) / x.shape[-1]) ** 0.5)
    convolution = layers.Conv2D(len(method.offset), side, trainable=False)
    for _ in range(side // 2):  # One pixel at a time, mirroring repeats the edge.
        x = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="symmetric")
    y = convolution(x)
    convolution.set_weights([method.weights.reshape(convolution.kernel.shape), method.offset])
    return y


def _product(x: Any, matrix: np.ndarray, offset: float = 0) -> Any:
    mix = layers.Dense(matrix.shape[1], trainable=False)
    y = mix(x)
    mix.set_weights([matrix, np.full(matrix.shape[1], offset)])
    return y


_LAYERS: dict[str, Any] = {"histogram": _histogram, "reinhard": _reinhard, "linear": _linear}
