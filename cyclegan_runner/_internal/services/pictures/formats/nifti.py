"""NIfTI volumes, through nibabel."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix
from cyclegan_runner._internal.services.pictures.grid import Grid
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Reader, Reading, Slabs

# For each cut: the directions in which slices, rows and columns count up (Left, Posterior, Superior, Inferior).
# They make a slice look as it does in DICOM.
_VIEWS = {"sagittal": "LIP", "coronal": "PIL", "axial": "SPL"}
_UNITS = {1: "m", 3: "µm"}  # By the header's code. Any other means mm.
_RGB = np.dtype([(name, "u1") for name in "RGB"])


class Nifti(Reader):
    """A NIfTI file has up to five axes: three of space, then time, then channels."""

    kind, skips_empty, can_be_recut = "NIfTI", True, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._nibabel = need("nibabel", "medical", "Reading NIfTI")
        self._image = image = self._nibabel.load(path, mmap=False)
        if len(image.shape) > 5:
            raise ImageError(f"has {len(image.shape)} axes, and at most 5 are read")
        if min(image.shape, default=0) < 1:
            raise ImageError(f"is damaged: its header gives the size {'×'.join(map(str, image.shape))}")
        shape = (*image.shape, 1, 1, 1, 1)[:5]
        self._shape = (*shape[:3], 1, shape[3] * shape[4]) if reading.pages == "channels" else shape
        reading.check_size(shape[0], shape[1], 4 * math.prod(shape[2:]))  # A compressed volume is decoded whole.

        orientations = self._nibabel.orientations
        self._stored = orientations.io_orientation(image.affine)
        axis = shape.index(1) if reading.slice_axis == "auto" and 1 in shape[:3] else reading.slice_axis
        view = list(_VIEWS)[int(self._stored[axis, 0])] if isinstance(axis, int) else axis.replace("auto", "axial")
        self._shown = orientations.axcodes2ornt(_VIEWS[view])
        self._turn = orientations.ornt_transform(self._stored, self._shown)
        self._depth, height, width = (shape[axis] for axis in np.argsort(self._turn[:, 0]))
        self.channels = len(image.get_data_dtype().names or "") or self._shape[4]
        self.run_length = self._depth * self._shape[3]
        self.stack = [("time point", self._shape[3]), (SLICE, self._depth)]
        self.axes = f"{''.join(self._nibabel.aff2axcodes(image.affine))}, {view} slices"
        self.has_data_channels = self._shape[4] > 1
        # NIfTI's x and y point the other way than DICOM's, which a `Grid` uses.
        affine = np.diag([-1, -1, 1, 1]) @ image.affine @ orientations.inv_ornt_aff(self._turn, shape[:3])
        unit = _UNITS.get(int(image.header["xyzt_units"]) % 8, "mm")
        self.grid = Grid.stated((self._depth, height, width), affine[:3, :3].T, affine[:3, 3], unit)

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        voxels = self._image.dataobj.reshape(self._shape)
        if len(numbers) > 1:
            volume = self._turned(np.asarray(voxels))
            yield from (Decoded(volume[number % self._depth, :, :, number // self._depth]) for number in numbers)
            return
        time, depth = divmod(numbers[0], self._depth)
        axis = int(np.argmin(self._turn[:, 0]))
        depth = depth if self._turn[axis, 1] > 0 else self._depth - 1 - depth
        key = [slice(depth, depth + 1) if other == axis else slice(None) for other in range(3)]
        yield Decoded(self._turned(voxels[*key, time : time + 1])[0, :, :, 0])

    def _turned(self, voxels: np.ndarray) -> Any:
        """(slices, rows, columns, times, channels), in this machine's byte order."""
        if voxels.dtype.names:
            voxels = recfunctions.structured_to_unstructured(voxels[..., 0])
        dtype = (
            np.float32 if voxels.dtype.itemsize == 8 and voxels.dtype.kind != "c" else voxels.dtype.newbyteorder("=")
        )
        return self._nibabel.orientations.apply_orientation(voxels.astype(dtype, copy=False), self._turn)

    def result_suffix(self, target: Intensity) -> str:
        return split_suffix(self.path.name)[1]

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        volume = np.empty((*self.grid.shape, self._shape[3], target.channels), target.dtype)
        for number, plane in enumerate(slabs):
            volume[number % self._depth, :, :, number // self._depth] = plane
        orientations = self._nibabel.orientations
        voxels = orientations.apply_orientation(volume, orientations.ornt_transform(self._shown, self._stored))
        if (target.channels, target.dtype) == (3, "uint8") and not target.data_channels:
            voxels = recfunctions.unstructured_to_structured(voxels, _RGB)[..., None]
        if self.reading.pages == "channels":
            voxels = voxels.reshape(*voxels.shape[:3], *(voxels.shape[4:] if voxels.shape[4] > 1 else ()))
        elif voxels.shape[4] == 1:
            voxels = voxels.reshape(self._image.shape[:4])
        result = type(self._image)(voxels, self._image.affine, self._image.header, dtype=voxels.dtype)
        result.header["cal_min"] = result.header["cal_max"] = 0  # The input's display range.
        with atomically(paths[0]) as partial:
            result.to_filename(partial)
