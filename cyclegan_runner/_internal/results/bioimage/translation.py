"""Puts what `translate` does around a network into one ONNX graph: scaling, edges, windows, flips and rounding.

The tools differ in how they scale, pad and tile. Given this graph, they have none of that left to do.
"""

import functools
from collections.abc import Callable

import numpy as np

from cyclegan_runner._internal.results.bioimage.graph import DOUBLE, FLOAT, INT, Graph, Value
from cyclegan_runner._internal.results.bioimage.ranges import own_range
from cyclegan_runner._internal.results.inference.export import to_onnx
from cyclegan_runner._internal.results.inference.passes import FLIPS
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.tiles import padded
from cyclegan_runner._internal.results.inference.tiling import Geometry
from cyclegan_runner._internal.results.inference.windows import fade_of
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.intensity import SPIKE, Intensity
from cyclegan_runner._internal.services.runs.model_card import Card

Run = Callable[[Value], Value]


def axes_of(card: Card) -> str:
    """Returns the graph's spatial axes. A 2-D model takes a whole stack if that stack's range scales its slices."""
    are_scans = card.view.unit == "mm" or (card.familiar and card.familiar.are_scans)
    knows_stacks = are_scans or card.cutting.pages == "slices"
    return "zyx" if card.view.depth or (card.source.own_range and knows_stacks) else "yx"


def translation_graph(saved: Saved) -> bytes:
    """Returns an ONNX file that maps one whole image's raw values, at any size, to its result in the target's units."""
    card, axes = saved.card, axes_of(saved.card)
    graph = Graph(to_onnx(saved.network, "scaled", "translated"))
    run: Run = graph.network
    run = functools.partial(_averaged_over_flips, run, 3 if card.view.depth else 2) if card.averages_flips else run
    if card.view.depth and card.view.patch:
        for axis, size in reversed(list(enumerate((card.view.depth, *card.view.patch), 1))):
            step = 1 if saved.network.input_shape[axis] and axis == 1 else size / 2  # As in `SlidingWindows`.
            run = functools.partial(_in_windows, run, axis, size, max(1, step))
    else:
        run = functools.partial(_at_any_size, run, Geometry.of(saved.network).multiple)
        run = functools.partial(_slice_by_slice, run) if "z" in axes else run
    output = _from_network(run(_to_network(graph.image, card.source, "z" in axes)), card.target)
    return graph.finished(output, axes, (card.source.channels, card.target.channels))


def _within_reach(values: Value, source: Intensity, is_volume: bool) -> Value:
    """Clips an input in the network's units, or takes out its hot pixels and padding, as `to_network` does."""
    if not source.bounds:
        return values.op("Clip", *map(float, source.reach))
    neighbours = []
    for axis in (1 + is_volume, 2 + is_volume):
        last, places = values.length(axis) - 1, values.length(axis).indices()
        for mirrored in ((places - 1).op("Abs"), last - (last - places - 1).op("Abs")):
            neighbours.append(values.take(mirrored.op("Min", last).op("Max", 0), axis))
    is_spike = values + 1.0 > (values.graph.op("Max", *neighbours) + 1.0) * float(SPIKE)
    floor, ceiling = map(float, source.bounds)
    values = ((values > 1.0) & is_spike.op("Or", values > ceiling)).where(1.0, values)
    return (values < floor).where(-1.0, values)


def _to_network(image: Value, source: Intensity, is_volume: bool) -> Value:
    low, high = own_range(image, source, is_volume) if source.own_range else _fixed_range(source)
    return _within_reach((image - (low + high) / 2.0) / ((high - low) / 2.0), source, is_volume)


def _from_network(values: Value, target: Intensity) -> Value:
    low, high = _fixed_range(target)
    pixels = (values.op("Clip", *map(float, target.reach)) + 1.0) * ((high - low) / 2) + low
    if target.classes:
        # The nearest class is that with the largest p·c − c·c/2. Measuring from their mean keeps the terms small.
        classes = np.array(target.classes, float)
        centred = classes - classes.mean(axis=0)
        nearness = (pixels - classes.mean(axis=0)).op("MatMul", centred.T) - np.square(centred).sum(axis=1) / 2
        pixels = values.graph.op("Gather", classes, nearness.op("ArgMax", axis=-1, keepdims=0))
    if np.dtype(target.dtype).kind == "f":
        return pixels
    return pixels.op("Round").op("Clip", *map(float, type_range(target.dtype)))


def _fixed_range(intensity: Intensity) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(intensity.value_range or type_range(intensity.dtype), float)
    return low, high


def _at_any_size(run: Run, multiple: int, image: Value) -> Value:
    """Runs on a flat image that is mirrored up to a size which the network takes, as `padded` gives it."""
    (least,), lengths = padded((1,), multiple), {axis: image.length(axis) for axis in (1, 2)}
    for axis, length in lengths.items():
        image = _mirrored(image, axis, ((length + (multiple - 1)) / multiple * multiple).op("Max", least))
    output = run(image)
    for axis, length in lengths.items():
        output = output.take(length.indices(), axis)
    return output


def _mirrored(image: Value, axis: int, length: Value) -> Value:
    """Mirrors the image beyond its far edge. ONNX's own padding would not repeat the last pixel, nor mirror twice."""
    period = image.length(axis) * 2
    places = length.indices().op("Mod", period)
    return image.take(places.op("Min", period - 1 - places), axis)


def _slice_by_slice(run: Run, volume: Value) -> Value:
    return _in_windows(lambda slab: run(slab.op("Squeeze", [1])).op("Unsqueeze", [1]), 1, 1, 1, volume)


def _in_windows(run: Run, axis: int, size: int, step: float, volume: Value) -> Value:
    """Blends overlapping windows along one axis of a volume. `SlidingWindows` does that along all three."""
    graph, length = volume.graph, volume.length(axis)
    volume = _mirrored(volume, axis, length.op("Max", size))
    room = volume.length(axis) - size
    gaps = (room.cast(FLOAT) / float(step)).op("Ceil").cast(INT)
    gap = room.cast(DOUBLE) / gaps.op("Max", 1).cast(DOUBLE)  # In NumPy's precision, so that starts round alike.
    fade = fade_of(size).reshape([size if each == axis else 1 for each in range(5)])
    before, after = np.eye(10, dtype=int)[[axis, 5 + axis]]

    def window(number: Value) -> list[Value]:
        start = (number.cast(DOUBLE) * gap).op("Round").cast(INT)
        weighted, rim = run(volume.take(start + np.arange(size), axis)) * fade, start * before + (room - start) * after
        return [graph.op("Pad", each, rim) for each in (weighted, fade)]

    total, weights = graph.sums(gaps + 1, window)
    return (total / weights).take(length.indices(), axis)


def _averaged_over_flips(run: Run, sides: int, batch: Value) -> Value:
    is_flipped = [[axis in axes for axis in range(4)] for axes in FLIPS[sides]]

    def flipped(values: Value, number: Value) -> Value:
        for axis in range(1, sides + 1):
            places, flips = values.length(axis).indices(), batch.graph.op("Gather", is_flipped, number).take(axis, 0)
            values = values.take(flips.where(values.length(axis) - 1 - places, places), axis)
        return values

    [total] = batch.graph.sums(len(is_flipped), lambda number: [flipped(run(flipped(batch, number)), number)])
    return total / float(len(is_flipped))
