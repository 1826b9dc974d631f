"""Chooses each file's reader from the table, and joins the files that make up one volume."""

import functools
import pkgutil
from collections.abc import Hashable, Iterable
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.formats.dicom import Dicom
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.table import (
    FORMATS,
    START_BYTES,
    formats_of,
    labels_of,
    suffix_of,
)
from cyclegan_runner._internal.services.pictures.reader import NoImageError, Reader, Reading
from cyclegan_runner.utils.errors import some_of


def open_file(path: Path, reading: Reading) -> Reader:
    """Returns the reader for one file, chosen by its content or else its extension. It decodes no pixels."""
    with decoding():
        reader = _reader_for(path, reading)
    if min(*reader.grid.shape, reader.plane_count, reader.channels) < 1:
        raise ImageError("is damaged: its header gives a size of zero or less")
    if reading.slice_axis != "auto" and reader.plane_count > 1 and not reader.format.is_volume:
        able = labels_of(lambda row: row.is_volume)
        raise ImageError(f"only {able} can be cut along dataset.slice_axis: {reading.slice_axis}. Set it to auto")
    return reader


def open_all(paths: Iterable[Path], reading: Reading, keep_plain: bool = True) -> dict[Path, Reader | None]:
    """Returns a reader for each picture or volume, by its first file. A file that cannot be opened gets None.

    Unless `keep_plain`, single pictures get None too, which saves memory: opening one again is cheap.
    """
    readers: dict[Path, Reader | None] = {}
    series: dict[Hashable, list[Reader]] = {}
    joined: set[Path] = set()
    for path in (path for path in paths if path not in joined):
        try:
            reader = open_file(path, reading)
        except NoImageError:
            continue
        except ImageError:
            readers[path] = None
            continue
        joined.update(reader.files[1:])
        readers[path] = reader if keep_plain or not reader.is_plain else None
        if reader.series:
            series.setdefault((path.parent, reader.series), []).append(reader)
    for first, *others in series.values():
        if others:
            first.join(others)
            joined.update(other.path for other in others)
    return _without_doses_and_scouts({path: reader for path, reader in readers.items() if path not in joined})


def _without_doses_and_scouts(readers: dict[Path, Reader | None]) -> dict[Path, Reader | None]:
    """Leaves out RT doses and scout images, with a warning.

    Scanners and planning systems export them along with a scan. Where there is no scan, they are the data.
    """
    dicoms = {path: reader for path, reader in readers.items() if isinstance(reader, Dicom)}
    strays = {path: reader for path, reader in dicoms.items() if reader.is_dose_or_scout}
    if len(strays) in (0, len(dicoms)):
        return readers
    files = [file for reader in strays.values() for file in reader.files]
    log.warning(
        "%d RT dose or scout file(s) lie among other DICOM images, and are left out: %s. To use them, give them apart.",
        *(len(files), some_of(files)),
    )
    return {path: reader for path, reader in readers.items() if path not in strays}


def _reader_for(path: Path, reading: Reading) -> Reader:
    with path.open("rb") as file:
        if not (start := file.read(START_BYTES)):
            raise ImageError("is empty")
    if suffix_of(path.name) == ".npz":
        raise ImageError("is an archive of arrays, which is not read. Save each image as a .npy file, with numpy.save")
    with Header(path) as header:
        # Pillow gets whatever has no known signature: it reads PNM, and rejects the rest.
        for name in formats_of(start, suffix_of(path.name)) or ["photo"]:
            if name not in reading.skip_formats and (reader := _reader_class(name).open(header, reading)):
                reader.format = FORMATS[name]
                return reader
    raise NoImageError("has a format that is in dataset.skip_formats")


@functools.cache
def _reader_class(format_name: str) -> type[Reader]:
    found: type[Reader] = pkgutil.resolve_name(f"{__package__}.{FORMATS[format_name].reader}")
    return found
