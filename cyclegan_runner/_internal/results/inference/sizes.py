"""The sizes at which inputs are translated. An absurd one would take for ever, or give one flat value."""

import math

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.enlarged import (
    HOLD_FINER_RESULTS,
    can_be_enlarged,
    enlarged,
    for_each_axis,
    times,
)
from cyclegan_runner._internal.services.pictures.grid import IN_MM, Grid, size_text
from cyclegan_runner._internal.services.pictures.reader import Readable, Reader
from cyclegan_runner._internal.services.pictures.view import View, mm_between_slices
from cyclegan_runner._internal.services.runs.model_card import Card

MAX_SCALE = 4  # The largest number that `--scale` takes.
_PLAUSIBLE = 4  # Enlarging or shrinking by up to this factor is never refused.
_MOST_ENLARGED, _MOST_SHRUNK, _MOST_IN_DEPTH = 16, 200, 50  # Beyond these factors, a stated size is a mistake.
_MOST_PIXELS, _FEWEST_ACROSS = 4e6, 8  # Of a plane that has been enlarged, or shrunk, by more than `_PLAUSIBLE`.
_MOST_CROPS, _QUICK_PIXELS = 64, 250_000  # A sliver that covers the crop may be this many crops long, or this large.


def size_problem(source: Readable, view: View) -> ImageError | None:
    """Returns why the source cannot be shown to the network at the trained scale, or None if it can."""
    grid, seen, native = source.grid, view.grid_for(source).shape[-2:], f"pass {flag('scale', 'native')}"
    sizes = f"the model would see its {size_text(grid.shape[-2:])} pixels as {size_text(seen)}"
    if (spacing := view.spacing_for(grid)) and _is_absurd(source, [side / spacing for side in grid.spacing[-2:]], seen):
        cause = f"its pixels measure {_spacing_text(grid)} and the model's {view.spacing:.3g} {view.unit}, so {sizes}"
        return ImageError(cause, f"correct the size in its header, or {native}")
    is_slabbed = view.depth and len(grid.shape) == 3 and grid.shape[0] > 1
    apart = mm_between_slices(grid) if is_slabbed else None
    if (
        apart is not None
        and view.slice_spacing
        and not 1 / _MOST_IN_DEPTH < apart / view.slice_spacing < _MOST_IN_DEPTH
    ):
        cause = f"its slices are {apart:.3g} mm apart, and the model's {view.slice_spacing:.3g} mm"
        return ImageError(cause, f"correct the size in its header, or {native}")
    most = max(_QUICK_PIXELS, _MOST_CROPS * math.prod(view.patch or ()))
    if not (spacing or source.is_scene) and view.factor_for(source) > _PLAUSIBLE and math.prod(seen) > most:
        return ImageError(f"it is so narrow that {sizes}", native)
    return None


def as_fine_as_targets(reader: Reader, card: Card) -> Reader | ImageError:
    """Enlarges an input as the training inputs were, or to the targets' pixel size if both state one."""
    grid, axes = reader.grid, len(reader.grid.shape)
    factors = for_each_axis(card.enlarge, axes).tolist()
    for axis, wanted in enumerate(card.target_spacing[-axes:]):
        if wanted and grid.unit in IN_MM:
            factor = grid.spacing[axis] * IN_MM[grid.unit] / wanted
            factors[axis] = factor if 1.01 < factor <= _MOST_ENLARGED else 1
    if (shape := times(grid.shape, factors)) == grid.shape or can_be_enlarged(reader):
        return enlarged(reader, shape)
    refusal = ImageError(f"cannot hold this model's results, which have other pixels. Give it {HOLD_FINER_RESULTS}")
    return reader if card.enlarge == 1 else refusal


def _is_absurd(source: Readable, factors: list[float], seen: tuple[int, ...]) -> bool:
    is_huge = max(factors) > _PLAUSIBLE and math.prod(seen) > _MOST_PIXELS and not source.is_scene
    is_tiny = min(factors) < 1 / _PLAUSIBLE and max(seen) < _FEWEST_ACROSS
    return is_huge or is_tiny or max(factors) > _MOST_ENLARGED or min(factors) < 1 / _MOST_SHRUNK


def _spacing_text(grid: Grid) -> str:
    return "×".join(f"{side:.4g}" for side in grid.spacing[:-3:-1]) + f" {grid.unit}"
