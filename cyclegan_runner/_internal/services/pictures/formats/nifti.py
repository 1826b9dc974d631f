"""NIfTI volumes, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.volume import SWAP_WORLDS, Box, Volume
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading

_UNITS = {1: "m", 3: "µm"}  # By the header's code. Any other means mm.
_RGB = np.dtype([(name, "u1") for name in "RGB"])


class Nifti(Volume):
    """Reads and writes a NIfTI file, which has up to five axes: three of space, then time, then channels."""

    label = "NIfTI"

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._image = image = self._opened(path)
        dtype, unit = image.get_data_dtype(), _UNITS.get(int(image.header["xyzt_units"]) % 8, "mm")
        self._is_float = dtype.kind == "f"
        self._lay_out(image.shape, SWAP_WORLDS @ image.affine, unit, colours=len(dtype.names or "") or 1)

    def _opened(self, path: Path) -> Any:
        """Opens the file by its header. nibabel's `load` goes by the name, and refuses `047.nii (1).gz`."""
        with self._nibabel.openers.ImageOpener(str(path)) as file:
            start = file.read(self._nibabel.Nifti2Header.sizeof_hdr)
        for kind in (self._nibabel.Nifti1Image, self._nibabel.Nifti2Image):
            if kind.header_class.may_contain_header(start):
                return kind.from_file_map(kind.make_file_map({"image": str(path)}), mmap=False)
        raise ImageError("is damaged: it has no NIfTI header")

    def _load(self, box: Box) -> np.ndarray:
        voxels = self._image.dataobj.reshape((*self._image.shape, 1, 1, 1, 1)[:5])[box]
        if voxels.dtype.names:
            voxels = recfunctions.structured_to_unstructured(voxels).reshape(*voxels.shape[:4], -1)
        return np.asarray(voxels)

    def _save(self, path: Path, voxels: np.ndarray, target: Intensity, description: str) -> None:
        if (target.channels, voxels.dtype) == (3, "uint8") and not target.data_channels:
            voxels = recfunctions.unstructured_to_structured(voxels, _RGB)[..., None]
        if self.reading.pages == "channels":
            voxels = voxels.reshape(*voxels.shape[:3], *(voxels.shape[4:] if voxels.shape[4] > 1 else ()))
        elif voxels.shape[4] == 1:
            voxels = voxels.reshape(voxels.shape[: min(4, self._image.ndim)])
        result = type(self._image)(voxels, self._image.affine, self._image.header, dtype=voxels.dtype)
        if (self._result_to_stored != np.eye(4)).any():
            header = self._image.header
            result.set_qform(header.get_qform() @ self._result_to_stored, int(header["qform_code"]))
            result.set_sform(header.get_sform() @ self._result_to_stored, int(header["sform_code"]))
        # The input's display range, intent and extensions tell of its own values, and would be wrong here.
        result.header["cal_min"] = result.header["cal_max"] = 0
        result.header.set_intent("vector" if voxels.ndim == 5 else "none")
        result.header.extensions.clear()
        result.header["descrip"] = description
        result.to_file_map(result.make_file_map({"image": str(path)}))
