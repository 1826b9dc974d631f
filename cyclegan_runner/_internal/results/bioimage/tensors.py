"""A package's input and output: their description in BioImage.IO's terms, and a made-up example of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.pictures.decoded import Decoded
from cyclegan_runner._internal.services.pictures.formats.photo import Photo
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Reader, Reading
from cyclegan_runner._internal.services.runs.model_card import Card


def described(card: Card, axes: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the entries of the input and the output for `rdf.yaml`.

    With any size allowed and no halo, a tool hands the graph the whole image, unpadded. An axis has no `scale`, since
    Fiji's JDLL takes that for the ratio of the output's size to the input's.
    """

    def tensor(name: str, intensity: Intensity, sizes: list[dict[str, Any]]) -> dict[str, Any]:
        space = [{"type": "space", "id": axis, "size": size} for axis, size in zip(axes, sizes, strict=True)]
        channels = {"type": "channel", "id": "channel", "channel_names": _channel_names(intensity)}
        return {"id": name, "axes": [{"type": "batch", "size": 1}, *space, channels], "data": {"type": "float32"}}

    return (
        tensor("image", card.source, [{"min": 1, "step": 1} for _ in axes]),
        tensor("output", card.target, [{"tensor_id": "image", "axis_id": axis} for axis in axes]),
    )


def _channel_names(intensity: Intensity) -> list[str]:
    if intensity.is_colour(True):
        return ["red", "green", "blue", "alpha"][: intensity.channels]
    return [f"channel_{number + 1}" for number in range(intensity.channels)]


def example(saved: Saved, axes: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns an input of soft blobs, and what `translate` makes of it. Both are float32 batches of one.

    The size fits no stride and no window, and the values go beyond the range, so that the example tests those steps.
    """
    view, source = saved.card.view, saved.card.source
    plane = (view.patch[0] + 3, view.patch[1] - 1) if view.depth and view.patch else (67, 93)
    shape = (max(2, view.depth + 1), *plane) if "z" in axes else plane
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*shape, source.channels)), 3, axes=(-3, -2))
    given = replace(source, classes=None).from_network(1.5 * blobs / np.abs(blobs).max())
    planes = list(ImageTranslator(saved, repeatable=True).run(_Example(given), "native", quiet=True))
    return given[None].astype(np.float32), np.reshape(planes, (1, *shape, -1)).astype(np.float32)


class _Example(Photo):
    """Reads a picture or a volume from an array."""

    def __init__(self, pixels: np.ndarray) -> None:
        Reader.__init__(self, Path(), Reading(pixels.shape[-1]))
        self.grid, self._planes = Grid.plain(pixels.shape[:-1]), pixels.reshape(-1, *pixels.shape[-3:])
        self.is_plain, self.stack = pixels.ndim == 3, [(SLICE, length) for length in pixels.shape[:-3]]

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        return (Decoded(self._planes[number]) for number in numbers)
