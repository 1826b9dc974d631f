"""How a network sees a file: at which scale, and with which values. Training and `translate` both go through here."""

import math
from dataclasses import dataclass

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable
from cyclegan_runner._internal.services.pictures.resampling import pixels_needed, resample


@dataclass(frozen=True)
class View:
    """The scale at which a network sees pictures.

    A physical size comes first, if both the view and the file have one in the same unit.
    """

    patch: Shape | None = None
    """The training crop."""
    covers_patch: bool = False
    """Whether each picture is scaled, keeping its aspect, to just cover `patch`. Otherwise it keeps its size."""
    scene_factor: float = 1
    """The scale of slides and scenes, which are far larger than the patch and are never fitted to it."""
    spacing: float | None = None
    """The width of a pixel as the network sees it, in `unit`."""
    unit: str = ""
    depth: int = 0
    """How many slices the network sees at once: a slab. It is 0 if it sees flat images."""
    slice_spacing: float | None = None
    """The distance between those slices, in mm."""

    def slices_in(self, grid: Grid) -> int:
        """Returns how many of a volume's own slices make one slab."""
        apart = mm_between_slices(grid)
        factor = self.slice_spacing / apart if self.slice_spacing and apart is not None else 1
        return max(1, round(self.depth * factor))

    def depth_for(self, grid: Grid) -> int:
        """Returns how many of the network's slices a volume has."""
        return max(1, round(grid.shape[0] * self.depth / self.slices_in(grid))) if self.depth else grid.shape[0]

    def spacing_for(self, grid: Grid) -> float | None:
        """Returns `spacing` in the grid's unit. None if the view or grid has no size, or they cannot be compared."""
        factor = 1 if grid.unit == self.unit else 1000 if (self.unit, grid.unit) == ("mm", "µm") else None
        return self.spacing * factor if self.spacing and factor else None

    def factor_for(self, source: Readable, zoom: float = 1) -> float:
        """Returns how many of the network's pixels span one of the file's. `zoom` enlarges pictures further."""
        if spacing := self.spacing_for(source.grid):
            return zoom * source.grid.spacing[-1] / spacing
        if source.is_scene:
            return self.scene_factor
        return zoom * cover_factor(source.grid.shape, self.patch) if self.covers_patch and self.patch else 1

    def grid_for(self, source: Readable, zoom: float = 1, most: float = math.inf) -> Grid:
        """Returns the grid of the whole source in the network's pixels, enlarged `most` times at most."""
        grid, factor = source.grid, min(self.factor_for(source, zoom), most)
        # The network's pixels are square.
        aspect = grid.spacing[-2] / grid.spacing[-1] if self.spacing_for(grid) else 1
        sides = zip(grid.shape[-2:], (min(factor * aspect, most), factor), strict=True)
        plane = tuple(max(1, round(side * each)) for side, each in sides)
        return grid.resized((self.depth_for(grid), *plane) if len(grid.shape) == 3 else plane)


def network_input(source: Readable, shape: Shape, region: Region, intensity: Intensity) -> np.ndarray:
    """Returns a region of the source in −1…1, as if the source were resized to `shape`.

    Beyond the source's far edges, it is mirrored.
    """
    inside, intensity = region.within(shape), intensity.fitted_to(source)
    if isinstance(source, Picture):
        pixels = _resampled_part(source, shape, inside, intensity)
    else:
        pixels = source.read(source.grid.resized(shape).part(inside), nearest=intensity.is_labels).values
    values = intensity.to_network(pixels)
    if inside == region:
        return values
    beyond = [(0, wanted - found) for wanted, found in zip(region.shape, inside.shape, strict=True)]
    return np.pad(values, [*beyond, (0, 0)], mode="symmetric")


def _resampled_part(picture: Picture, shape: Shape, region: Region, intensity: Intensity) -> np.ndarray:
    """Resamples a region from only the pixels that it needs, so that a small crop of a large scan is cheap."""
    if shape == (stored := picture.stored_shape):
        return picture.pixels_in(region)
    box = region.resized(shape, stored)
    needed = pixels_needed(box, region.shape, stored)
    pixels = intensity.clipped(picture.pixels_in(needed))
    return resample(pixels, box.relative_to(needed), region.shape, intensity.is_labels)


def middle_slice(sample: np.ndarray) -> np.ndarray:
    """Returns a slab's middle slice, for display. A 2-D image stays as it is."""
    return sample[len(sample) // 2] if sample.ndim == 4 else sample


def flat(images: np.ndarray) -> np.ndarray:
    """Returns the middle slice of each slab in a batch. A batch of 2-D images stays as it is."""
    return np.stack(list(map(middle_slice, images)))


def cover_factor(shape: Shape, patch: Shape) -> float:
    """Returns the factor at which a picture of this shape just covers the patch.

    A 2-D patch is compared with the slices.
    """
    return max(wanted / found for wanted, found in zip(patch, shape[-len(patch) :], strict=True))


def mm_between_slices(grid: Grid) -> float | None:
    """Returns how far apart a volume's slices are, or None if its unit is neither mm nor µm."""
    in_mm = {"mm": 1, "µm": 1e-3}.get(grid.unit)
    return grid.spacing[0] * in_mm if in_mm else None
