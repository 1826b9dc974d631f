"""MetaImage and NRRD volumes, through SimpleITK. A result holds its own voxels, even if its input has a data file."""

import contextlib
import functools
import math
import mmap
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.text_header import META_DATA_FILE, TextHeader
from cyclegan_runner._internal.services.pictures.formats.volume import Box, Volume
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading


class _ItkVolume(Volume):
    """The base of the volumes that SimpleITK reads and writes."""

    _io: str  # The name of ITK's reader and writer.
    _suffix: str  # The one with which ITK writes a single file.

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._itk = need("SimpleITK", "medical", f"Reading {self.label}")
        self._header = header = TextHeader(path)
        if not header.is_whole:
            raise ImageError(f"is damaged: its {self.label} header has no end")
        if header.data_file is not None:
            self.other_files = [_data_file(path, header.data_file)]
        with self._reader() as reader:
            reader.ReadImageInformation()
        self._size, self._components = reader.GetSize(), reader.GetNumberOfComponents()
        if (axes := len(self._size)) > 4:
            raise ImageError(f"has {axes} axes, and at most 4 are read")
        voxel = self._itk.Image([1, 1], reader.GetPixelID(), 1)
        self._dtype = self._itk.GetArrayViewFromImage(voxel).dtype
        self._is_float = self._dtype.kind == "f"
        self._is_compressed = (header.field("CompressedData|encoding") or "").lower() in ("true", "gzip", "gz")
        # ITK takes the axis of a NRRD sequence for channels. It is a fourth axis, as in NIfTI.
        self._is_list = axes < 4 and "list" in (header.field("kinds") or "").split()

        self._direction, self._spacing, self._origin = np.eye(4), np.ones(4), np.zeros(4)
        self._direction[:axes, :axes] = np.reshape(reader.GetDirection(), (axes, axes))
        self._spacing[:axes], self._origin[:axes] = reader.GetSpacing(), reader.GetOrigin()
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = (self._direction * self._spacing)[:3, :3], self._origin[:3]
        unit = "µm" if re.match(r'"(micro|[uµμ]m)', header.field("space units") or "") else "mm"
        colours = 3 if (self._components, self._dtype) == (3, "uint8") and not self._is_list else 1
        shape = (*self._size, 1, 1, 1)[: 3 if self._is_list else 4]
        self._lay_out((*shape, self._components // colours), affine, unit, colours)

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Any]:
        reader = self._itk.ImageFileReader()
        reader.SetImageIO(self._io)
        reader.SetFileName(_for_itk(self.path))
        try:
            yield reader
        except RuntimeError:  # ITK's message is about its own source code, and often gives an unrelated reason.
            raise ImageError(f"is damaged or truncated, or is a kind of {self.label} that ITK does not read") from None

    @functools.cached_property
    def _fault(self) -> str | None:
        """The damage that ITK would overlook, or None.

        Finding it takes a pass over the file, so that waits until voxels are wanted.
        """
        if not self._is_compressed or self._header.field("HeaderSize|line ?skip"):
            return None
        stream, size = zlib.decompressobj(wbits=47), 0  # Takes both zlib and gzip.
        wanted = math.prod(self._size) * self._components * self._dtype.itemsize
        with open([self.path, *self.other_files][-1], "rb") as file, contextlib.suppress(zlib.error):
            file.seek(0 if self.other_files else self._header.size)
            while not stream.eof and size < 2 * wanted + 2**20 and (chunk := file.read(2**16)):
                size += len(stream.decompress(chunk))
        return None if stream.eof and size >= wanted else "its compressed voxels are damaged or truncated"

    def _load(self, box: Box) -> np.ndarray:
        if self._fault:
            raise ImageError(self._fault)
        space, time = box[:3], box[3:]
        with self._reader() as reader:
            if box and not self._is_compressed:  # ITK can then read a part without the rest.
                parts = [range(side)[part] for side, part in zip(self._size, box, strict=False)]
                reader.SetExtractIndex([part.start for part in parts])
                reader.SetExtractSize(list(map(len, parts)))
                space, time = (), time if self._is_list else ()
            image = reader.Execute()
        voxels = self._itk.GetArrayFromImage(image).reshape(*(*image.GetSize(), 1, 1, 1)[3::-1], self._components)
        voxels = voxels.transpose(3, 2, 1, 0, 4)
        return np.asarray((voxels.swapaxes(3, 4) if self._is_list else voxels)[space][:, :, :, *time])

    def _save(self, path: Path, voxels: np.ndarray, target: Intensity, description: str) -> None:
        if (self._is_list and voxels.shape[4] == 1) or (self.reading.pages == "channels" and len(self._size) == 4):
            voxels = voxels.swapaxes(3, 4)
        axes, is_vector = 4 if voxels.shape[3] > 1 else min(len(self._size), 3), voxels.shape[4] > 1
        array = voxels.transpose(3, 2, 1, 0, 4)[(0,) * (4 - axes)]
        image = self._itk.GetImageFromArray(array if is_vector else array[..., 0], isVector=is_vector)
        image.SetDirection(self._direction[:axes, :axes].ravel().tolist())
        first = np.append(self._result_to_stored[:3, 3], 0)
        image.SetSpacing((self._spacing * self._result_to_stored.diagonal())[:axes].tolist())
        image.SetOrigin((self._origin + self._direction @ (self._spacing * first))[:axes].tolist())
        image.SetMetaData("ITK_FileNotes", description)
        single = path.with_suffix(self._suffix)
        try:
            self._itk.WriteImage(image, _for_itk(single), self._is_compressed, imageIO=self._io)
            single.replace(path)
        except RuntimeError:
            single.unlink(missing_ok=True)
            raise OSError("ITK could not write its result. Is the disk full?") from None


class MetaImage(_ItkVolume):
    """Reads and writes `.mha` and `.mhd` volumes."""

    label, _io, _suffix = "MetaImage", "MetaImageIO", ".mha"

    @functools.cached_property
    def _fault(self) -> str | None:
        """The damage that ITK would overlook, including a data file that is named twice.

        ITK's parser can skip a line of a malformed header, and would then obey a second, unchecked data file.
        """
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            is_repeated = content.find(META_DATA_FILE) != content.rfind(META_DATA_FILE)
        return "is damaged: it names its data file twice" if is_repeated else super()._fault


class Nrrd(_ItkVolume):
    """Reads and writes `.nrrd` and `.nhdr` volumes."""

    label, _io, _suffix = "NRRD", "NrrdImageIO", ".nrrd"

    def _save(self, path: Path, voxels: np.ndarray, target: Intensity, description: str) -> None:
        """Saves the voxels, and then puts back what ITK leaves out of the header."""
        super()._save(path, voxels, target, description)
        header, _, data = path.read_bytes().partition(b"\n\n")
        if self._is_list and (target.channels == 1 or self.reading.pages == "channels"):
            header = header.replace(b"kinds: vector", b"kinds: list")
        if self.grid.unit == "µm":
            header += b"\nspace units:" + b' "um"' * header.count(b" domain")
        path.write_bytes(header + b"\n\n" + data)


def _data_file(header: Path, name: str) -> Path:
    if re.search(r"^(SKIP)?LIST|%", name):
        raise ImageError("keeps its voxels in a list of files, which is not read. Save it as one file")
    # ITK takes the first few for absolute paths, and "-" for standard input.
    if re.match(r"[/\\~]|.:|-$", name) or ".." in Path(name).parts:
        raise ImageError("names a data file outside its own folder")
    if not (header.parent / name).is_file():
        raise ImageError(f"its data file {name} is missing")
    return header.parent / name


def _for_itk(path: Path) -> str:
    if re.search("[\ud800-\udfff]", str(path)):  # It would abort the process.
        raise ImageError("ITK cannot use a path that is not UTF-8. Rename the file or folder")
    return str(path)
