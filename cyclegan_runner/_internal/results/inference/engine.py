"""Takes pictures of any size to a generator's scale and range, through it, and back. It serves `ImageTranslator`."""

import contextlib
import copy
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.ground.sequences import one_ahead
from cyclegan_runner._internal.results.inference.passes import Images, Run, averaged_over_flips, by_shape, in_batches
from cyclegan_runner._internal.results.inference.quick import Quick
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.steady import Steadier
from cyclegan_runner._internal.results.inference.tiles import padded, tiles
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.detail import DETAIL_REACH, Detailer
from cyclegan_runner._internal.services.pictures.grid import Grid, Region
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader, Slabs
from cyclegan_runner._internal.services.pictures.resampling import FILTER_REACH, resample
from cyclegan_runner._internal.services.pictures.view import network_input
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.keras_runner import KerasRunner

Scale = Literal["full", "trained", "native"] | float  # A number is the share of its size at which a picture is seen.
_DEFAULT_TILE = 512
_MAX_UNTILED_PIXELS = 1200 * 1000
_MAX_BLOCK = 2048  # The most that a tile's side spans in the file, whose pixels may be far finer than the network's.
_MAX_ENLARGED_PIXELS = 4e6  # A very narrow image would otherwise become enormous.
_MAX_ENLARGEMENT = 16
_NEEDS_VOLUMES = "is no volume, and this model looks at several slices at once. Give it a volume's file"
_BAND_PIXELS = 2**20  # A large result is enlarged in bands, to bound the memory.


class Engine:
    """Runs a generator on pictures and files: in one pass, in tiles or in windows. Several threads may call it."""

    makes_maps = is_learnt = False
    _further_reach = 0  # Of `_passes`, beyond the network's own.

    def __init__(self, saved: Saved, half: bool = False, repeatable: bool = False) -> None:
        """Prepares the network.

        With `half`, convolutions are computed in 16 bits. `repeatable` never changes to faster kernels.
        """
        self._keras = functools.cache(functools.partial(_keras_runner, saved, half, repeatable))
        self._quick = quick = saved if isinstance(saved, Quick) and not half and saved.card.is_understood else None
        self.card = card = quick.card if quick else self._keras().card
        self.source, self.target, self.keeps_detail = card.source, card.target, card.keeps_detail
        self.batch_size = 1 if quick else self._keras().batch_size
        """How many pictures can go through the network together."""
        self._multiple = quick.multiple if quick else self._keras().geometry.multiple
        self._second = quick.second if quick else self._keras().second
        self._windows = None if quick else self._keras().windows
        self._view, self._half, self._lock = card.view, half, threading.Lock()

    def given(self, second: np.ndarray) -> "Engine":
        """Returns an engine whose network gets this second input. It shares all that has been compiled."""
        engine = copy.copy(self)
        engine._second = (second,)  # noqa: SLF001
        return engine

    @property
    def caveat(self) -> str:
        """What a map cannot show. It is empty for a translation."""
        return ""

    def refuse_tiles_if_unsuited(self) -> None:
        if self._windows:
            raise UsageError("a 2.5-D or 3-D model always works in windows of its patch's size. Leave the tile out.")
        self._keras().tiler.refuse_if_unsuited()

    def grid_for(self, source: Readable, scale: Scale = "trained") -> Grid:
        """Returns the source's grid in the network's pixels.

        At the trained scale, things are as large as they were in training.
        """
        if scale == "native":
            return source.grid
        if not isinstance(scale, str):
            return source.grid.resized((*source.grid.shape[:-2], *source.grid.scaled(scale).shape[-2:]))
        limit = max(1, (_MAX_ENLARGED_PIXELS / math.prod(source.grid.shape[-2:])) ** 0.5)
        limit = _MAX_ENLARGEMENT if self._view.spacing_for(source.grid) else limit
        return self._view.grid_for(source, most=limit)

    def __call__(self, pictures: Sequence[Picture], scale: Scale, tile: int | None) -> list[np.ndarray]:
        """Returns each picture's result, of the same height and width, in the target domain's pixel type."""
        return [finish() for finish in self._begun(pictures, scale, tile)]

    def _begun(
        self, pictures: Sequence[Picture], scale: Scale, tile: int | None, steadier: Steadier | None = None
    ) -> list[Callable[[], np.ndarray]]:
        """Runs the network, and returns for each picture a function that brings its result to full size.

        The caller may run those functions in another thread. A `steadier` is for a video's frames. Frames that are
        translated in tiles do without it.
        """
        if self._windows:
            raise ImageError(_NEEDS_VOLUMES)
        grids = [self.grid_for(picture, scale) for picture in pictures]
        if tile or any(math.prod(grid.shape) > _MAX_UNTILED_PIXELS for grid in grids):
            if len(pictures) > 1:
                return [self._begun([picture], scale, tile)[0] for picture in pictures]
            return [functools.partial(self._tiled, pictures[0], grids[0], scale, tile or _DEFAULT_TILE)]
        inputs = [
            network_input(picture, grid.shape, Region.of(padded(grid.shape, self._multiple)), self.source)
            for picture, grid in zip(pictures, grids, strict=True)
        ]
        passes = list(zip(inputs, by_shape(self._run, inputs), strict=True))
        passes = list(itertools.starmap(steadier, passes)) if steadier else passes
        return [
            functools.partial(self._from_network, *each, grid, picture.grid, self._detailed(picture, grid, scale))
            for each, grid, picture in zip(passes, grids, pictures, strict=True)
        ]

    def _tiled(self, picture: Picture, grid: Grid, scale: Scale, tile: int) -> np.ndarray:
        with self._lock:  # One large picture at a time, to bound the memory.
            return np.concatenate(list(self._in_tiles(picture, grid, scale, tile)))

    def slabs(self, reader: Reader, scale: Scale, tile: int | None, quiet: bool = False) -> Slabs:
        """Yields a whole file's result, part by part, as `Reader.write` takes it. `quiet` shows no progress."""
        grid = self.grid_for(reader, scale)
        if tile and self._windows:
            self.refuse_tiles_if_unsuited()
        is_large = max(map(math.prod, (grid.shape, reader.grid.shape))) > _MAX_UNTILED_PIXELS
        if reader.is_scene and (tile or is_large) and not self._windows:
            return self._in_tiles(reader, grid, scale, tile or _DEFAULT_TILE)
        planes = self._in_windows(reader, scale) if self._windows else self._plane_by_plane(reader, scale, tile)
        return planes if quiet else with_progress(planes, reader.plane_count, reader.path.name)

    def _passes(self, run: Run) -> Run:
        """Wraps `run`, a single pass of the network, in any further passes that a result needs, such as flips."""
        return averaged_over_flips(run) if self.card.averages_flips else run

    def _passes_through(self, network: Callable[..., Any]) -> Run:
        return self._passes(lambda images: network(images, self._second))

    def _plane_by_plane(self, reader: Reader, scale: Scale, tile: int | None) -> Slabs:
        """Translates each plane of a file on its own.

        For a video, four threads work at once: one decodes, one runs the network, one enlarges, and the caller writes.
        """
        ahead = one_ahead if reader.format.is_video else iter
        pictures, steadier = (
            ahead(reader.pictures()),
            Steadier() if reader.format.is_video and not self.makes_maps else None,
        )
        batches = iter(lambda: list(itertools.islice(pictures, self.batch_size)), [])
        begun = (finish for batch in batches for finish in self._begun(batch, scale, tile, steadier))
        return ahead(finish() for finish in ahead(begun))

    def _in_windows(self, reader: Reader, scale: Scale) -> Slabs:
        """Translates a volume with a 2.5-D or 3-D network, and yields its planes in the file's order."""
        if len(reader.grid.shape) < 3:
            raise ImageError(_NEEDS_VOLUMES)
        assert self._windows
        assert self._view.patch
        own = reader.grid.slice(0)
        plane = own.resized(self.grid_for(reader, scale).shape[1:])
        region = Region.of(np.maximum(plane.shape, self._view.patch).tolist())
        span = self._view.depth if scale == "native" else self._view.slices_in(reader.grid)
        waiting, due = {}, 0  # A file may interleave its time points, and is written in its own order.
        for numbers in reader.plane_numbers.tolist():
            pictures = reader.pictures(numbers)
            slices = (network_input(each, plane.shape, region, self.source) for each in pictures)
            outputs = self._windows(self._passes_through(self._keras().one_size), slices, len(numbers), span)
            for number, output in zip(numbers, outputs, strict=True):
                waiting[number] = self._from_network(output, output, plane, own, None)
                while due in waiting:
                    yield waiting.pop(due)
                    due += 1

    def _detailed(self, source: Readable, grid: Grid, scale: Scale) -> Readable | None:
        """Returns the source, if it has detail that the network does not see, and that the result should have."""
        is_wanted = self.keeps_detail and scale not in ("trained", "native")
        return source if is_wanted and grid.shape[-1] < source.grid.shape[-1] else None

    def _in_tiles(self, source: Readable, grid: Grid, scale: Scale, tile: int) -> Iterator[np.ndarray]:
        """Yields the result as bands of rows. `grid` is the source in the network's pixels."""
        own, intensity, is_file = source.grid, self.source.fitted_to(source), isinstance(source, Reader)
        detailed = self._detailed(source, grid, scale)
        if not isinstance(source, Reader):
            source = source.clipped(intensity).read(grid, nearest=intensity.is_labels)
        read = functools.partial(network_input, source, grid.shape, intensity=intensity)

        def is_foreground(region: Region) -> bool:
            """Whether a patch counts for instance norm. As in training, background and a map's no-data do not."""
            return source.read(grid.part(region.within(grid.shape)), nearest=intensity.is_labels).foreground >= 0.5

        statistics = self._keras().tiler.statistics(grid.shape, read, tile, is_foreground, self._second)
        run = self._passes(functools.partial(self._keras().tiler.apply, statistics=statistics, second=self._second))
        factor = max(np.divide(grid.shape, own.shape))
        # The rim covers what resampling reads beyond a tile's kept part, and a pixel for the rounding of its edge.
        rim = 0 if grid is own else math.ceil((FILTER_REACH + 1) * max(1, factor)) + DETAIL_REACH * bool(detailed)
        side = min(tile, math.ceil(_MAX_BLOCK * factor)) if is_file else tile
        reach = self._keras().geometry.reach + self._further_reach + rim
        todo, band = list(tiles(grid, reach, self._multiple, side)), []
        for window, kept in with_progress(todo, len(todo), source.path.name) if isinstance(source, Reader) else todo:
            start, stop = ((np.multiply(edge, own.shape) // grid.shape).tolist() for edge in (kept.start, kept.stop))
            if min((block := Region(start, stop)).shape):  # An enlarged file's tile may hold none of its pixels.
                image, seen = read(window), grid.part(window.within(grid.shape))
                [output] = run(image[None])
                band.append(self._from_network(image, output, seen, own.part(block), detailed))
            if band and kept.stop[1] == grid.shape[1]:
                rows, band = np.concatenate(band, axis=1), []
                yield rows

    def _from_network(
        self, image: np.ndarray, output: np.ndarray, seen: Grid, wanted: Grid, detailed: Readable | None
    ) -> np.ndarray:
        """Converts the network's output to the target domain's pixels on the grid `wanted`, with `detailed`'s detail.

        The network has made `output` of `image`. Both lie on the grid `seen`, plus padding.
        """
        if not np.isfinite(output).all():
            raise ValueError("the model's output is not finite" + (". Try it without --half" if self._half else ""))
        image, output = (each[Region.of(seen.shape).slices] for each in (image, output))
        detailer = Detailer(image, output) if detailed else None
        result, (height, width) = np.empty((*wanted.shape, self.target.channels), self.target.dtype), wanted.shape
        for top in range(0, height, rows := max(64, _BAND_PIXELS // width)):
            band = wanted.part(Region.of((min(rows, height - top), width), (top, 0)))
            region, written = seen.region_of(band), result[top : top + rows]
            if detailer and detailed:
                for strip, values in detailer.strips(region, self.source.to_network(detailed.read(band).values)):
                    written[strip] = self.target.from_network(values)
            else:
                written[:] = self.target.from_network(resample(output, region, band.shape, self.target.is_labels))
        return result

    def _run(self, alike: Images) -> list[np.ndarray]:
        """Runs the network on inputs of one shape."""
        size = alike[0].shape[:2]
        with self._lock:
            quick = self._quick if self._quick and self._quick.is_best_for(math.prod(size) * len(alike)) else None
            network, is_batched = (quick.run, False) if quick else self._keras().for_more(size, len(alike))
        # Large images run one at a time, for memory.
        with self._lock if math.prod(size) > _MAX_UNTILED_PIXELS / 4 else contextlib.nullcontext():
            return in_batches(self._passes_through(network), alike, is_batched)


def _keras_runner(saved: Saved, half: bool, repeatable: bool) -> "KerasRunner":
    """Loads TensorFlow. A `Quick` model needs it only for tiles, or for much work with a wide network."""
    _ = saved.network  # It chooses the devices, before the import does.
    from cyclegan_runner._internal.results.inference.keras_runner import KerasRunner

    return KerasRunner(saved, half, repeatable)
