"""Runs a saved generator on images of any size: scaling, padding, tiling and pixel types."""

import functools
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from cyclegan_runner._internal.results.inference.compiled import (
    MAX_BATCH,
    Compiled,
    Images,
    by_shape,
    in_batches,
    wants_xla,
)
from cyclegan_runner._internal.results.inference.geometry import Geometry
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.tiling import Tiler
from cyclegan_runner._internal.services.images.cache import Cache
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.reader import Reader, Reading
from cyclegan_runner._internal.services.images.pixels import Box, PixelFormat, cover_scale, percentile_range, resize
from cyclegan_runner._internal.services.rewrites import fast
from cyclegan_runner._internal.services.rewrites.patterns import takes_any_batch
from cyclegan_runner._internal.services.rewrites.precision import in_half_precision
from cyclegan_runner._internal.services.rewrites.rewrite import Rewritten
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

Scale = Literal["trained", "native"]
DEFAULT_TILE = 512
MAX_UNTILED_PIXELS = 1200 * 1000
_MAX_ENLARGED_PIXELS = 4e6  # A very narrow image would otherwise become enormous.
_MAX_ENLARGEMENT = 16
_STRIPS_MEGABYTES = 1000
# Fast kernels and XLA compile for one size, which pays once enough pixels of that size have been translated.
_FAST_AFTER_PIXELS, _MAX_FAST_SIZES = 100_000, 3


class Generator:
    """Several threads may call it."""

    def __init__(self, saved: Saved, half: bool = False) -> None:
        """With `half`, convolutions are computed in 16 bits."""
        network, self._card = saved.network, saved.card
        shapes = (network.input_shape, network.output_shape)
        if any(not isinstance(shape, tuple) or shape[1:-1] != (None, None) for shape in shapes):
            raise UsageError(f"this model maps {shapes[0]} to {shapes[1]}, and not images of any size to images.")
        self.source = PixelFormat(**self._card.get("source", {"channels": shapes[0][-1]}))
        self.target = PixelFormat(**self._card.get("target", {"channels": shapes[1][-1]}))
        self.geometry = Geometry.of(network)
        xla = wants_xla()
        rules = [in_half_precision("float16")] if half else [] if xla else fast.RULES
        self._any_size = Compiled(
            Rewritten(network, rules), False, [tf.TensorSpec((1, None, None, self.source.channels))]
        )
        self._one_size = Compiled(Rewritten(network, rules), xla)
        self.tiler = Tiler(network, self.geometry, fast.CONV_RULES if rules is fast.RULES else rules, xla)
        self.batch_size = MAX_BATCH if xla and takes_any_batch(network, training=False) else 1
        """How many images `many` can take through the network together."""
        self._half = half
        self._pixels_by_size: Counter[tuple[int, ...]] = Counter()
        self._fast_sizes: set[tuple[int, ...]] = set()
        self._lock = threading.Lock()

    def reading(self, max_megapixels: float = MAX_MEGAPIXELS) -> Reading:
        """How to read files as those of its training were."""
        options = self._card.get("reading", {"pages": "fitting"})
        return Reading(self.source.channels, max_megapixels, **options, cache=Cache(_STRIPS_MEGABYTES, evicts=True))

    def __call__(
        self, pixels: np.ndarray, scale: Scale = "trained", tile: int | None = None, origin: Reader | None = None
    ) -> np.ndarray:
        """Pixels as `read_image` gives them → the same height and width, in the target domain's pixel type."""
        return self.many([pixels], scale, tile, [origin])[0]

    def many(
        self, images: Images, scale: Scale, tile: int | None, origins: Sequence[Reader | None] = ()
    ) -> list[np.ndarray]:
        """As a call for each image. `origins` are their files, which may know their pixels' size and their range."""
        origins, sizes = origins or [None] * len(images), [image.shape[:2] for image in images]
        seen = list(map(self.trained_size, sizes, origins)) if scale == "trained" else sizes
        outputs = by_shape(lambda alike: self._run(alike, tile), list(map(self._to_network, images, seen, origins)))
        return list(map(self.from_network, outputs, seen, sizes))

    def trained_size(self, size: Any, origin: Reader | None = None) -> tuple[int, int]:
        """The size at which the network sees an image, so that things are as large as they were in training."""
        stated, trained = origin and origin.pixel_size, self._card.get("pixel_size")
        if stated and trained and stated.unit == trained[1]:
            factor = min(stated.value / trained[0], _MAX_ENLARGEMENT)
        else:
            if isinstance(origin, Canvas):  # It is no one picture, to be fitted to the crop.
                factor = self._card.get("scale", 1)
            else:
                factor = cover_scale(size, self._card["crop"]) if self._card.get("size_rule") == "cover" else 1
            factor = min(factor, max(1, (_MAX_ENLARGED_PIXELS / (size[0] * size[1])) ** 0.5))
        return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))

    def format_of(self, pixels: np.ndarray, origin: Reader | None) -> PixelFormat:
        if not self.source.own_range:
            return self.source
        return self.source.with_range(origin.own_range if origin and not origin.is_plain else percentile_range(pixels))

    def _to_network(self, pixels: np.ndarray, seen: tuple[int, int], origin: Reader | None) -> np.ndarray:
        resized = resize(pixels, seen, nearest=bool(self.source.classes))
        return self.geometry.padded(self.format_of(pixels, origin).to_network(resized, pixels.dtype))

    def from_network(
        self, output: np.ndarray, seen: tuple[int, int], size: tuple[int, int], box: Box | None = None
    ) -> np.ndarray:
        """The `seen` part of an output, or a `box` in that, as pixels of the given size."""
        if not np.isfinite(output).all():
            raise ValueError("the model's output is not finite" + ". Try it without --half" * self._half)
        output = resize(output[: seen[0], : seen[1]], size, box, nearest=bool(self.target.classes))
        return np.concatenate([self.target.from_network(strip) for strip in np.array_split(output, 16)])

    def _run(self, alike: Images, tile: int | None) -> list[np.ndarray]:
        size = alike[0].shape[:2]
        with self._lock:
            if tile or size[0] * size[1] > MAX_UNTILED_PIXELS:
                return [self.tiler(image, tile or DEFAULT_TILE) for image in alike]
            self._pixels_by_size[size] += size[0] * size[1] * len(alike)
            if self._pixels_by_size[size] > _FAST_AFTER_PIXELS and len(self._fast_sizes) < _MAX_FAST_SIZES:
                self._fast_sizes.add(size)
            network = self._one_size if size in self._fast_sizes else self._any_size
            run = functools.partial(in_batches, network, alike, network is self._one_size and self.batch_size > 1)
            if size[0] * size[1] > MAX_UNTILED_PIXELS / 4:  # One large image at a time, for memory.
                return run()
        return run()
