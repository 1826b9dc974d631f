"""Runs a generator in TensorFlow: at any size, compiled for the sizes that come often, in tiles or in windows."""

import math
import threading
from collections import Counter

import tensorflow as tf

from cyclegan_runner._internal.results.inference.compiled import Compiled, wants_xla
from cyclegan_runner._internal.results.inference.passes import MAX_BATCH
from cyclegan_runner._internal.results.inference.saved import Saved, shapes_of, takes_any_size
from cyclegan_runner._internal.results.inference.tiling import Geometry, Tiler
from cyclegan_runner._internal.results.inference.windows import SlidingWindows
from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner._internal.services.rewrites import fast
from cyclegan_runner._internal.services.rewrites.patterns import takes_any_batch
from cyclegan_runner._internal.services.rewrites.precision import in_half_precision
from cyclegan_runner._internal.training.closing import OpenNetwork
from cyclegan_runner._internal.training.second_input import held, opened
from cyclegan_runner.utils.errors import UsageError

# Fast kernels and XLA compile for one size, which pays once enough pixels of that size have been translated.
_FAST_AFTER_PIXELS, _MAX_FAST_SIZES = 100_000, 3


class KerasRunner:
    """A generator's compiled forms. Each takes a batch of images and the second input. Several threads may call it."""

    def __init__(self, saved: Saved, half: bool, repeatable: bool) -> None:
        """With `half`, convolutions are computed in 16 bits. `repeatable` never changes to faster kernels."""
        network, shapes, view, xla = saved.network, shapes_of(saved), saved.card.view, wants_xla()
        if not takes_any_size(saved):
            raise UsageError(f"this model maps {shapes[0]} to {shapes[1]}, and not images of any size to images.")
        self.card, self.geometry, self.second = saved.card.completed_by(network), Geometry.of(network), held(network)
        rules = [in_half_precision("float16")] if half else [] if xla else fast.rules()
        signature = (
            tf.TensorSpec((1, None, None, self.card.source.channels)),
            tuple(tf.TensorSpec(value.shape) for value in self.second),
        )
        self._any_size = Compiled(OpenNetwork(network, rules), False, list(signature))
        self.one_size = Compiled(OpenNetwork(network, rules), xla)
        self.tiler = Tiler(network, self.geometry, rules if half or xla else fast.conv_rules(), xla)
        is_batched = bool(xla or view.depth) and takes_any_batch(opened(network), training=False)
        self.batch_size = MAX_BATCH if xla and is_batched else 1
        self.windows = None
        if view.depth and view.patch:
            self.windows = SlidingWindows(network, (view.depth, *view.patch), is_batched)
        self._most_fast_sizes = 0 if repeatable else _MAX_FAST_SIZES
        self._pixels_by_size: Counter[Shape] = Counter()
        self._fast_sizes: set[Shape] = set()
        self._lock = threading.Lock()

    def for_more(self, size: Shape, count: int) -> tuple[Compiled, bool]:
        """Returns the form for `count` more images of this size, and whether it takes them in batches."""
        with self._lock:
            self._pixels_by_size[size] += math.prod(size) * count
            if self._pixels_by_size[size] > _FAST_AFTER_PIXELS and len(self._fast_sizes) < self._most_fast_sizes:
                self._fast_sizes.add(size)
            return (self.one_size, self.batch_size > 1) if size in self._fast_sizes else (self._any_size, False)
