"""Describes a model's input and output in BioImage.IO's terms: axes, tiles, and the scaling of the values."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.tiling import Geometry, round_up
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner._internal.services.pictures.intensity import PLAIN_PERCENTILES, Intensity

Entry = dict[str, Any]
_UNITS = {"mm": "millimeter", "µm": "micrometer", "m": "meter"}


class Tensors:
    """A model's input and output tensors, as a package's `rdf.yaml` describes them."""

    def __init__(self, saved: Saved) -> None:
        network, self._card, self._view = saved.network, saved.card.completed_by(saved.network), saved.card.view
        self.source, self.target = self._card.source, self._card.target
        geometry, view = Geometry.of(network), self._view
        self.tile: Shape
        self.halo: Shape
        """How much of a tile's rim is dropped."""
        if view.depth and view.patch:  # As in `translate`, it gets windows of its patch's size.
            self.names, self.tile, self.step = "zyx", (view.depth, *view.patch), 0
            is_3d = network.input_shape[1] is None
            self.halo = (view.depth // (4 if is_3d else 2), *(side // 4 for side in view.patch))
        else:  # Tools refuse an image that is smaller than two halos, so the halo omits the reach's faint end.
            reach, self.step = min(geometry.reach, min(view.patch or [256]) // 3), geometry.multiple
            halo = round_up(max(1, reach), math.lcm(2, self.step))  # In whole strides, so that all tiles are aligned.
            self.names, self.tile, self.halo = "yx", (2 * halo + round_up(8, self.step),) * 2, (halo, halo)

    def of_input(self) -> Entry:
        sizes = [{"size": {"min": side, "step": self.step} if self.step else side} for side in self.tile]
        return self._described("image", self.source, sizes) | {"preprocessing": self._before()}

    def of_output(self) -> Entry:
        sizes = [
            {"size": {"tensor_id": "image", "axis_id": name}, **({"halo": halo} if halo else {})}
            for name, halo in zip(self.names, self.halo, strict=True)
        ]
        low, high = _bounds_of(self.target)
        steps = [_clip(self.target), _linear((high - low) / 2, (high + low) / 2)]
        if self.target.open_ended and np.dtype(self.target.dtype).kind != "f":
            steps.append(_clip_to(*type_range(self.target.dtype)))
        return self._described("output", self.target, sizes) | {"postprocessing": steps}

    def scaled(self, pixels: np.ndarray) -> np.ndarray:
        """Applies the input's preprocessing to one sample."""
        if not self.source.own_range:
            return self.source.to_network(pixels.astype(self.source.dtype))
        axes = tuple(range(pixels.ndim - self.source.per_channel))
        (low, high), (first, last) = np.percentile(pixels, self._percentiles, axis=axes), self._levels
        return np.asarray(np.clip(first + (last - first) * (pixels - low) / (high - low), -1, 1), np.float32)

    def restored(self, output: np.ndarray) -> np.ndarray:
        """Applies the output's postprocessing, and returns the target's values, unrounded."""
        target = self.target
        values = replace(target, value_range=_bounds_of(target).tolist(), dtype="float32", classes=None).from_network(
            output
        )
        return values if np.dtype(target.dtype).kind == "f" else np.clip(values, *type_range(target.dtype))

    @property
    def _percentiles(self) -> tuple[float, float]:
        return PLAIN_PERCENTILES if self.source.per_channel else (0.5, 99.5)

    @property
    def _levels(self) -> np.ndarray:
        """The values that plain percentiles had in the scaled training files.

        The format knows no foreground, so its scaling maps an image's plain percentiles to these.
        """
        return np.array(self._card.percentile_levels)

    def _before(self) -> list[Entry]:
        if not self.source.own_range:
            low, high = _bounds_of(self.source)
            return [_linear(2 / (high - low), (low + high) / (low - high)), _clip(self.source)]
        (least, most), (first, last) = self._percentiles, self._levels
        axes = [*self.names, *([] if self.source.per_channel else ["channel"])]
        by_percentiles = {"axes": axes, "min_percentile": least, "max_percentile": most}
        return [{"id": "scale_range", "kwargs": by_percentiles}, _linear(last - first, first), _clip(self.source)]

    def _described(self, name: str, intensity: Intensity, sizes: list[Entry]) -> Entry:
        view = self._view
        pixel = {"unit": _UNITS[view.unit], "scale": view.spacing} if view.spacing and view.unit in _UNITS else {}
        between = {"unit": _UNITS["mm"], "scale": view.slice_spacing} if view.slice_spacing else {}
        space = [
            {"type": "space", "id": axis, **size, **(between if axis == "z" else pixel)}
            for axis, size in zip(self.names, sizes, strict=True)
        ]
        channels = {"type": "channel", "id": "channel", "channel_names": channel_names(intensity)}
        return {"id": name, "axes": [{"type": "batch", "size": 1}, *space, channels], "data": {"type": "float32"}}


def channel_names(intensity: Intensity) -> list[str]:
    """Returns the channels' names as identifiers, which the format's older readers insist on."""
    stated = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in intensity.meaning.get("channel_names", ())]
    if len(set(filter(None, stated))) == intensity.channels:
        return [name if name[0].isalpha() else f"channel_{name}" for name in stated]
    if intensity.is_colour(True):
        return ["red", "green", "blue", "alpha"][: intensity.channels]
    return [f"channel_{number + 1}" for number in range(intensity.channels)]


def _bounds_of(intensity: Intensity) -> np.ndarray:
    return np.array(intensity.value_range or type_range(intensity.dtype), float)


def _linear(gain: np.ndarray, offset: np.ndarray) -> Entry:
    if not np.ptp(gain) and not np.ptp(offset):
        return {"id": "scale_linear", "kwargs": {"gain": float(np.mean(gain)), "offset": float(np.mean(offset))}}
    return {"id": "scale_linear", "kwargs": {"axis": "channel", "gain": gain.tolist(), "offset": offset.tolist()}}


def _clip(intensity: Intensity) -> Entry:
    return _clip_to(-1, 1e6 if intensity.open_ended else 1)


def _clip_to(least: float, most: float) -> Entry:
    return {"id": "clip", "kwargs": {"min": float(least), "max": float(most)}}
