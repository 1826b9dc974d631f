"""Chooses each file's reader, and joins the files that make up one volume."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import tifffile

from cyclegan_runner._internal.services.images import kinds
from cyclegan_runner._internal.services.images.decoded import ImageError, decoding
from cyclegan_runner._internal.services.images.formats.animation import Animation
from cyclegan_runner._internal.services.images.formats.dicom import Dicom
from cyclegan_runner._internal.services.images.formats.nifti import Nifti
from cyclegan_runner._internal.services.images.formats.photo import Photo
from cyclegan_runner._internal.services.images.formats.reader import NoImageError, Reader, Reading
from cyclegan_runner._internal.services.images.formats.scene import GEO_TAGS, Scene
from cyclegan_runner._internal.services.images.formats.slide import Slide
from cyclegan_runner._internal.services.images.formats.tiff import Tiff, slice_axes
from cyclegan_runner._internal.services.images.formats.tiff_access import refuse_if_truncated
from cyclegan_runner._internal.services.images.formats.video import Video

_SLIDE_MEGAPIXELS = 50  # A tiled TIFF over this is a slide, even without a pyramid.


def open_file(path: Path, reading: Reading) -> Reader:
    with decoding():
        reader = _reader_for(path, reading)
    if min(*reader.size, reader.count, reader.channels) < 1:
        raise ImageError("is damaged: its header gives a size of zero or less")
    if reading.slice_axis != "auto" and reader.count > 1 and not isinstance(reader, Nifti):
        raise ImageError(f"only NIfTI can be cut along dataset.slice_axis: {reading.slice_axis}. Set that to auto")
    return reader


def open_all(paths: Iterable[Path], reading: Reading, keep_plain: bool = True) -> dict[Path, Reader | None]:
    """Each picture or volume, under its first file. A file that cannot be opened gets None, to fail when it is read."""
    readers: dict[Path, Reader | None] = {}
    series: dict[Hashable, list[Dicom]] = {}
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
        if isinstance(reader, Dicom) and reader.series:
            series.setdefault((path.parent, reader.series), []).append(reader)
    for first, *others in series.values():
        if others:
            first.join(others)
            joined.update(other.path for other in others)
    return {path: reader for path, reader in readers.items() if path not in joined}


def is_slide(tiff_file: Path) -> bool:
    with tifffile.TiffFile(tiff_file) as tiff:
        return _is_from_a_scanner(tiff) or (_is_read_in_windows(tiff, _SLIDE_MEGAPIXELS) and not _is_on_a_map(tiff))


def _reader_for(path: Path, reading: Reading) -> Reader:
    with path.open("rb") as file:
        if not (start := file.read(kinds.START_BYTES)):
            raise ImageError("is empty")
    kind = kinds.kind_of(start, kinds.split_suffix(path.name)[1].lower())
    if kind == "tiff":
        with tifffile.TiffFile(path) as tiff:
            return _tiff_reader(path, reading, tiff)
    if kind == "dicom":
        return Dicom(path, reading)
    if kind == "nifti":
        return Nifti(path, reading)
    if kind == "video":
        return Video(path, reading)
    photo = Photo(path, reading)
    return Animation(photo) if photo.frames > 1 and not reading.first_rules else photo


def _tiff_reader(path: Path, reading: Reading, tiff: Any) -> Reader:
    if not tiff.series:
        raise ImageError("the file is truncated")
    series = tiff.series[0]
    if reading.first_rules or slice_axes(series.axes, series.shape, reading):
        return Tiff(path, reading, tiff)
    if _is_from_a_scanner(tiff) or path.suffix.lower() in kinds.SLIDE_SUFFIXES:
        refuse_if_truncated(tiff)
        return Slide(path, reading)
    if _is_on_a_map(tiff) or _is_read_in_windows(tiff, min(_SLIDE_MEGAPIXELS, reading.max_megapixels)):
        return Scene(path, reading, tiff)
    return Tiff(path, reading, tiff)


def _is_from_a_scanner(tiff: Any) -> bool:
    return bool(tiff.is_svs or tiff.is_philips)


def _is_on_a_map(tiff: Any) -> bool:
    return any(code in tiff.series[0].keyframe.tags for code in GEO_TAGS)


def _is_read_in_windows(tiff: Any, megapixels: float) -> bool:
    """Whether it is tiled, and either a pyramid or larger than that."""
    page = tiff.pages.first
    return page.is_tiled and (page.imagelength * page.imagewidth > 1e6 * megapixels or len(tiff.series[0].levels) > 1)
