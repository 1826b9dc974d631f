"""Holds a result back, with no new training: by a strength, and outside a mask."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.arrays import picture_from
from cyclegan_runner._internal.services.dataset.annotations.names import Namesakes
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.dataset.masks import marked
from cyclegan_runner._internal.services.pictures.decoded import ImageError, cast
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.grid import Region, size_text
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader, Slabs
from cyclegan_runner.utils.errors import UsageError, some_of

MAX_STRENGTH = 2


@dataclass(frozen=True)
class Restraint:
    """How much of the model's change a result gets, and where. It works on the files' own pixels and values."""

    strength: float = 1
    mask: Any = None
    """A file's path, a PIL image or an array."""

    def __bool__(self) -> bool:
        return self.strength != 1 or self.mask is not None

    def check(self, source: Intensity, target: Intensity) -> None:
        """Raises a UsageError if the strength is out of range, or a model's results cannot be mixed with its inputs."""
        if not (isinstance(self.strength, int | float | np.number) and 0 <= self.strength <= MAX_STRENGTH):
            raise UsageError(f"{flag('strength', self.strength)} should be a number from 0 to {MAX_STRENGTH}.")
        if self and (target.is_labels or source.channels not in (1, target.channels)):
            results = "are classes" if target.is_labels else "have other channels"
            raise UsageError(
                f"{flag('strength')} and {flag('mask')} mix the input with its result, and this model's results "
                f"{results}. Leave them out."
            )

    def applied(self, slabs: Slabs, source: Readable, of_source: Intensity, target: Intensity) -> Slabs:
        """Takes the parts of a source's result, and yields them mixed with the source."""
        if not self:
            yield from slabs
            return
        top, masks = 0, self._masks(source)
        planes = iter([source]) if isinstance(source, Picture) else None if source.is_scene else source.pictures()
        for result in slabs:
            region = Region.of(result.shape[:2], (0 if planes else top, 0))
            given = next(planes) if planes else source.read(source.grid.part(region))
            start, top = _in_units_of(target, given.values, of_source), top + len(result)
            if self.strength != 1:
                result = cast(start + np.float32(self.strength) * (result - start.astype(np.float32)), result.dtype)
            if mask := next(masks):
                shown = region.resized(source.grid.shape[-2:], mask.grid.shape[-2:])
                result = np.where(marked(mask.read(mask.grid.part(shown, region.shape), nearest=True)), result, start)
            yield result

    def _masks(self, source: Readable) -> Iterator[Readable | None]:
        """Returns the mask of each plane, or of each band of a scene."""
        if self.mask is None:
            return itertools.repeat(None)
        reader = source if isinstance(source, Reader) else source.reader
        try:
            mask: Readable
            if isinstance(self.mask, str | os.PathLike):
                mask = open_file(Path(self.mask).expanduser(), replace(reader.reading, channels=4, must_cover=None))
            else:
                mask = picture_from(_as_shades(self.mask), Intensity(4))
            (rows, columns), (own_rows, own_columns) = source.grid.shape[-2:], mask.grid.shape[-2:]
            if abs(own_rows * columns - own_columns * rows) > max(rows, columns):
                raise ImageError(
                    f"is {size_text((own_rows, own_columns))}, and so has not the shape of {size_text((rows, columns))}"
                )
            if isinstance(mask, Picture) or mask.plane_count == 1:
                return itertools.repeat(mask if isinstance(mask, Picture) or mask.is_scene else mask.picture())
            if mask.plane_count != reader.plane_count or isinstance(source, Picture):
                raise ImageError(f"has {mask.plane_count} planes, and should have one, or one for each of the input's")
            return mask.pictures()
        except ImageError as error:
            name = f" {os.fspath(self.mask)}" if isinstance(self.mask, str | os.PathLike) else ""
            raise ImageError(f"its mask{name} cannot be used: it {error}") from None


def masks_for(inputs: Mapping[Path, Path], given: Path) -> dict[Path, Path]:
    """Returns each input's mask: the `given` file, or the one of its name in that folder.

    `inputs` has each file's path relative to its argument.
    """
    if given.is_file():
        return dict.fromkeys(inputs, given)
    if not given.is_dir():
        raise UsageError(f"{flag('mask', os.fspath(given))} is no file or folder.")
    namesakes = Namesakes(set(inputs.values()), Path())
    names = map(Path, reversed(Listing().images(given)))
    masks = {namesakes.picture_for(name): given / name for name in names}
    if missing := [path for path, name in inputs.items() if name not in masks]:
        raise UsageError(
            f"{len(missing)} input(s) have no mask of the same name in {given}: {some_of(missing)}. "
            "Give a white mask where all may change."
        )
    return {path: masks[name] for path, name in inputs.items()}


def _as_shades(mask: Any) -> Any:
    """Lets an array of 0 and 1 mark, whatever its type."""
    is_array = hasattr(mask, "shape") and np.asarray(mask).dtype.kind == "f"
    return np.asarray(mask) > np.max(np.asarray(mask)) / 2 if is_array else mask


def _in_units_of(target: Intensity, values: np.ndarray, source: Intensity) -> np.ndarray:
    """Returns an input's pixels in the target's type. Measurements keep their numbers, and pictures their shades."""
    if values.dtype == target.dtype or source.value_range or target.value_range:
        return cast(values, target.dtype)
    return target.from_network(source.to_network(values))
