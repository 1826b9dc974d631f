"""What NIfTI, MetaImage and NRRD share: one array of voxels, and an affine that places it in the body."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.resampling import resample

# For each cut: the directions in which slices, rows and columns count up (Left, Posterior, Superior, Inferior).
# They make a slice look as it does in DICOM.
_VIEWS = {"sagittal": "LIP", "coronal": "PIL", "axial": "SPL"}
SWAP_WORLDS = np.diag([-1, -1, 1, 1])  # nibabel's x and y point the other way than those of DICOM and of a `Grid`.
Box = tuple[slice, ...]  # A part of the stored x, y, z and time. Empty for the whole.


class Volume(Reader):
    """The base of volume readers. A subclass loads and saves (x, y, z, time, channels), in the file's own order.

    A voxel that is not finite is no-data. It is read as the volume's lowest value, and is NaN in a result.
    """

    _is_float: bool  # As stored.
    _result_to_stored = np.eye(4)  # From a result's voxel numbers to the file's own. A result may be finer.

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._nibabel = need("nibabel", "medical", f"Reading {self.label}")

    @abstractmethod
    def _load(self, box: Box) -> np.ndarray: ...

    @abstractmethod
    def _save(self, path: Path, voxels: np.ndarray, target: Intensity, description: str) -> None: ...

    def _lay_out(self, shape: Shape, affine: np.ndarray, unit: str, colours: int) -> None:
        """Chooses the axis to slice along, and sets the grid, the stack and the channels.

        `affine` leads from x, y and z to a `Grid`'s world. `colours` is 3 for RGB voxels, and is not part of `shape`.
        """
        if len(shape) > 5:
            raise ImageError(f"has {len(shape)} axes, and at most 5 are read")
        if min(shape, default=0) < 1:
            raise ImageError(f"is damaged: its header gives the size {'×'.join(map(str, shape))}")
        *space, times, channels = (*shape, 1, 1, 1, 1)[:5]
        reading, orientations = self.reading, self._nibabel.orientations
        reading.check_size(space[0], space[1], 4 * math.prod(shape[2:]))  # A compressed volume is decoded whole.
        self._times, channels = (1, times * channels) if reading.pages == "channels" else (times, channels)
        self.channels, self.has_data_channels = channels * colours, channels > 1

        self._stored = orientations.io_orientation(SWAP_WORLDS @ affine)
        axis = space.index(1) if reading.slice_axis == "auto" and 1 in space else reading.slice_axis
        view = list(_VIEWS)[int(self._stored[axis, 0])] if isinstance(axis, int) else axis.replace("auto", "axial")
        self._shown = orientations.axcodes2ornt(_VIEWS[view])
        self._turn = orientations.ornt_transform(self._stored, self._shown)
        self._depth, height, width = (space[axis] for axis in np.argsort(self._turn[:, 0]))
        self.run_length = self._depth * self._times
        self.stack = [("time point", self._times), (SLICE, self._depth)]
        self.axes = f"{''.join(orientations.ornt2axcodes(self._stored))}, {view} slices"
        affine = affine @ orientations.inv_ornt_aff(self._turn, space)
        self.grid = Grid.stated((self._depth, height, width), affine[:3, :3].T, affine[:3, 3], unit)

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        if len(numbers) > 1:
            volume = self._turned()
            planes = (volume[number % self._depth, :, :, number // self._depth] for number in numbers)
        else:
            planes = (self._turned(self._box_of(number))[0, :, :, 0] for number in numbers)
        for plane in planes:
            is_known = np.isfinite(plane)
            yield Decoded(plane if is_known.all() else np.where(is_known, plane, self._lowest))

    def _box_of(self, number: int) -> Box:
        time, depth = divmod(number, self._depth)
        axis = int(np.argmin(self._turn[:, 0]))
        depth = depth if self._turn[axis, 1] > 0 else self._depth - 1 - depth
        space = (slice(depth, depth + 1) if other == axis else slice(None) for other in range(3))
        return *space, slice(time, time + 1) if self._times > 1 else slice(None)

    def _turned(self, box: Box = ()) -> Any:
        """Loads voxels as (slices, rows, columns, times, channels), in this machine's byte order."""
        voxels = self._load(box)
        if self.reading.pages == "channels":
            voxels = voxels.reshape(*voxels.shape[:3], 1, -1, order="F")
        is_wide = voxels.dtype.itemsize == 8 and voxels.dtype.kind != "c"
        voxels = voxels.astype(np.float32 if is_wide else voxels.dtype.newbyteorder("="), copy=False)
        return self._nibabel.orientations.apply_orientation(voxels, self._turn)

    @functools.cached_property
    def in_place_of_nan(self) -> float | None:
        return self._lowest if self._is_float and not np.isfinite(self._turned()).all() else None

    @functools.cached_property
    def _lowest(self) -> float:
        volume = self._turned()
        return float(np.nan_to_num(volume.min(where=np.isfinite(volume), initial=np.inf), posinf=0))

    def result_suffix(self, target: Intensity) -> str:
        return split_suffix(self.path.name)[1]

    def for_results_of(self, shape: Shape) -> Self:
        other, steps = copy.copy(self), np.divide(self.grid.shape, shape)[self._turn[:, 0].astype(int)]
        other.grid = self.grid.resized(shape)
        other._result_to_stored = self._nibabel.affines.from_matvec(np.diag(steps), (steps - 1) / 2)  # noqa: SLF001
        return other

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        volume = np.empty((*self.grid.shape, self._times, target.channels), target.dtype)
        for number, plane in enumerate(slabs):
            volume[number % len(volume), :, :, number // len(volume)] = plane
        if self._is_float and (no_data := ~np.isfinite(self._turned()).all(axis=4)).any():
            volume = volume.astype(np.promote_types(volume.dtype, np.float32), copy=False)
            volume[resample(no_data, Region.of(no_data.shape[:3]), self.grid.shape, nearest=True)] = np.nan
        orientations = self._nibabel.orientations
        voxels = orientations.apply_orientation(volume, orientations.ornt_transform(self._shown, self._stored))
        description = f"{target.origin} {target.meaning.get('modality', 'image')} (cyclegan-runner). Not for diagnosis."
        with atomically(paths[0]) as partial:
            self._save(partial, voxels, target, description)
