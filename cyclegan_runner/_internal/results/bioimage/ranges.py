"""Measures an image's own range inside an ONNX graph, as `Intensity.fitted_to` does outside one.

Values are (channels, pixels) here, and a low or a high is (channels, 1).
"""

import math

from cyclegan_runner._internal.results.bioimage.graph import FLOAT, INT, Value
from cyclegan_runner._internal.services.pictures.intensity import MOST_MEASURED, Intensity
from cyclegan_runner._internal.services.pictures.reader import SAMPLED_PIXELS, SAMPLED_PLANES


def own_range(image: Value, intensity: Intensity, is_volume: bool) -> tuple[Value, Value]:
    """Returns the image's low and high: one of each, or one for each channel."""
    pixels = (_sampled(image, intensity.channels) if is_volume else image).op("Reshape", [-1, intensity.channels])
    if intensity.per_channel:
        pixels = _thinned(pixels, 0, _odd(pixels.length(0) / MOST_MEASURED))
        low, high = _foreground_range(pixels.op("Transpose", perm=[1, 0]))
    else:
        low, high = _percentile_range(pixels.op("Reshape", [1, -1]))
    return low.op("Reshape", [-1]), high.op("Reshape", [-1])


def _sampled(volume: Value, channels: int) -> Value:
    """Picks the pixels that `Reader.sampled_values` picks."""
    planes = volume.op("Reshape", [1, 0, -1, channels])
    planes = _thinned(planes, 1, (planes.length(1) - 1) / SAMPLED_PLANES + 1)
    return _thinned(planes, 2, _odd(planes.length(1) * planes.length(2) / SAMPLED_PIXELS + 1))


def _thinned(values: Value, axis: int, step: Value) -> Value:
    return values.take(values.length(axis).indices(step), axis)


def _odd(number: Value) -> Value:
    return number / 2 * 2 + 1


def _percentile_range(values: Value) -> tuple[Value, Value]:
    last = values.length(1) - 1
    rank, share = last / 200, last.op("Mod", 200).cast(FLOAT) / 200.0
    following = (rank + 1).op("Min", last)

    def top(signed: Value) -> tuple[Value, Value]:
        largest = _largest(signed, following)
        outer, inner = (largest.take(each.op("Reshape", [1]), 1) for each in (rank, following))
        return outer + (inner - outer) * share, largest.take([0], 1)

    (high, highest), (minus_low, minus_lowest) = top(values), top(values.op("Neg"))
    differ = minus_low.op("Neg") < high
    low, high = differ.where(minus_low, minus_lowest).op("Neg"), differ.where(high, highest)
    return low, (low < high).where(high, low + low.op("Abs").op("Max", 1.0))


def _foreground_range(values: Value) -> tuple[Value, Value]:
    bottom, top = _trimmed_ends(values, values.op("Equal", values))
    is_padding = values.op("Equal", 0.0).op("Or", values.op("Equal", bottom)).op("Or", values.op("Equal", top))
    low, high = _trimmed_ends(values, is_padding.op("Not"))
    varies, (plain_low, plain_high) = low < high, _percentile_range(values)
    high = ((high < top) & (top > high * 2.0 - low).op("Not")).where(top, high)
    low, high = varies.where(low, plain_low), varies.where(high, plain_high)
    return ((low > 0.0) & (low < high / 2.0)).where(0.0, low), high


def _trimmed_ends(values: Value, counted: Value) -> tuple[Value, Value]:
    """Returns the 0.1st and 99.9th percentiles of the counted values. If there are none, the low is above the high."""
    ranks = (counted.cast(INT).op("ReduceSum", [1]) + 998) / 1000
    high, minus_low = (
        _largest(counted.where(signed, -math.inf), ranks.op("ReduceMax")).op("GatherElements", ranks, axis=1)
        for signed in (values, values.op("Neg"))
    )
    return minus_low.op("Neg"), high


def _largest(values: Value, last_rank: Value) -> Value:
    """Returns each channel's largest values in falling order. It is far quicker than sorting all."""
    return values.op("TopK", (last_rank + 1).op("Reshape", [1]), axis=1)
