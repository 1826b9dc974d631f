"""TIFFs that are read a plane at a time: pictures, and ImageJ's and OME's stacks. Through tifffile."""

import copy
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import ORIENTATION_TAG, ChannelError, Decoded, ImageError
from cyclegan_runner._internal.services.pictures.formats import tiff_access, tiff_metadata
from cyclegan_runner._internal.services.pictures.formats.header import Header
from cyclegan_runner._internal.services.pictures.formats.photo_writer import SOFTWARE
from cyclegan_runner._internal.services.pictures.formats.tiff_metadata import Scales, ome_sizes
from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Picture, Reader, Reading, Slabs

_UNNAMED = "QI"  # tifffile's letters for an axis that the file's metadata does not name.
_AXIS_NAMES = {"T": "time point", "I": "image"}
_OR_FLAG = " (--pages in translate)"
_ASIDE = re.compile(r"(label|macro|overview|thumbnail)( image)?", re.IGNORECASE)  # What scanners add to a slide.


class Tiff(Reader):
    """Reads and writes a TIFF picture or stack, one plane at a time."""

    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        series, page = tiff.series[0], tiff.series[0].keyframe
        self._is_ome, self._is_imagej = tiff.is_ome, tiff.is_imagej and not tiff.is_ome
        self.is_microscopy = self._is_ome or self._is_imagej
        self.label = "OME-TIFF" if tiff.is_ome else "ImageJ TIFF" if tiff.is_imagej else "TIFF"
        self._stored_shape = page.imagelength, page.imagewidth
        if has_images := _has_several_ome_images(tiff):
            self._twins = _ome_images(tiff, reading)
        else:
            self._twins = [0] if tiff.is_ome else _twins(tiff, reading)
        self._shape, self.axes = (len(self._twins), *series.shape), "I" + series.axes
        self._cut = _stack_axes(self.axes, self._shape, replace(reading, pages="slices") if has_images else reading)
        self._sliced_axes = "".join(self.axes[position] for position in self._cut)
        self._scales = Scales.of(tiff)
        self._set_stack_and_grid(is_turned=page.tags.valueof(ORIENTATION_TAG, 1) in (5, 6, 7, 8))
        self.channels = math.prod(self._shape) // max(1, self.plane_count * math.prod(self._stored_shape))
        reading.check_size(*self._stored_shape, self.channels)
        tiff_access.refuse_if_truncated(tiff)
        if tiff.is_ome:
            pages = [part for number in self._twins for part in tiff.series[number].pages]
            if None in pages:
                raise ImageError("some planes of this OME-TIFF are missing. Keep all files of the set in one folder")
            self.files += sorted({path.with_name(part.parent.filename) for part in pages} - {path})
        self.is_plain = self.plane_count == 1 and len(self.files) == 1
        is_cut = self._cut_through(series)
        self.has_data_channels = self.channels > 1 if is_cut else tiff_access.has_data_channels(page, self.channels)
        self._is_colour = tiff_access.is_colour(page) and not is_cut and not self.has_data_channels
        self.meaning = tiff_metadata.meaning_of(tiff, self.channels)
        self._calibration = tiff_metadata.Calibration.of(tiff) if reading.calibrate else None
        self.has_absolute_units = self._calibration is not None
        self.axes = self.axes[len(self._twins) == 1 :]

    @classmethod
    def open(cls, header: Header, reading: Reading) -> Reader | None:
        return cls(header.path, reading, header.tiff)

    def _set_stack_and_grid(self, is_turned: bool) -> None:
        """Sets `stack` and `grid`.

        The file is a volume if it has a z axis, or unnamed pages that `Reading.pages` makes slices.
        """
        z = next((self._sliced_axes.rindex(axis) for axis in "ZQ" if axis in self._sliced_axes), None)
        self.stack = [
            (SLICE if number == z else _AXIS_NAMES.get(axis, f"page ({axis})"), self._shape[position])
            for number, (axis, position) in enumerate(zip(self._sliced_axes, self._cut, strict=True))
        ]
        plane = self._stored_shape[::-1] if is_turned else self._stored_shape
        self.grid = self._scales.grid(plane if z is None else (self.stack[z][1], *plane))

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        try:
            yield from super().pictures(numbers)
        except ChannelError as error:
            if self.plane_count > 1:
                raise ImageError(f"{error}. Its pages are slices, unless dataset.pages is channels{_OR_FLAG}") from None
            if set(self.axes) & set(_UNNAMED):
                raise ImageError(f"{error}. If its pages are slices, set dataset.pages: slices{_OR_FLAG}") from None
            raise

    def _cut_through(self, series: Any) -> bool:
        """Whether the slices are stored as one page's colours. tifffile writes a stack of three slices that way."""
        return self.plane_count > len(self._twins) * len(series.pages) and series.axes[-1] != "S"

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        for number in numbers:
            place = np.unravel_index(number, [self._shape[position] for position in self._cut] or [1])
            index: dict[int, Any] = dict(zip(self._cut, map(int, place), strict=False))
            if self.plane_count > 1 and (len(self._twins) == 1 or self._is_ome):
                image = self._twins[index.pop(0, 0)]
                decoded = tiff_access.read_part(self, {axis - 1: item for axis, item in index.items()}, image=image)
            else:
                decoded = self._whole([self._twins[index[0]]] if index else self._twins, index)
            yield decoded._replace(pixels=self._calibration(decoded.pixels)) if self._calibration else decoded

    def _whole(self, twins: list[int], index: dict[int, Any]) -> Decoded:
        with tifffile.TiffFile(self.path) as tiff:
            page = tiff.series[0].keyframe
            if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and page.compression not in (6, 7):
                with Image.open(self.path, formats=["TIFF"]) as image:
                    return Decoded(np.asarray(image.convert("RGB")))  # Pillow has turned it upright.
            self.reading.check_size(
                *self._stored_shape, len(twins) * tiff.series[0].size // math.prod(self._stored_shape)
            )
            key = tuple(index.get(position, slice(None)) for position in range(1, len(self._shape)))
            pixels = np.stack([tiff.series[number].asarray()[key] for number in twins])
            # The file's own order is (pages and planes, height, width, interleaved samples).
            pixels = (
                pixels.reshape(-1, *self._stored_shape, page.shaped[-1])
                .transpose(1, 2, 0, 3)
                .reshape(*self._stored_shape, -1)
            )
            return tiff_access.Interpretation.of(page)(pixels)

    def result_suffix(self, target: Intensity) -> str:
        return ".tif"

    def for_results_of(self, shape: Shape) -> Self:
        other, factors = copy.copy(self), np.divide(shape, self.grid.shape).tolist()
        other.stack = [(name, shape[0] if name == SLICE else length) for name, length in self.stack]
        other._scales = self._scales.finer(*[1, *factors][-3:])  # noqa: SLF001
        return other

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        is_imagej, is_ome = self._is_imagej, self._is_ome
        is_rgb = target.is_colour(self._is_colour)
        if is_imagej or is_ome:
            is_rgb = is_rgb and "C" not in self.axes and (is_ome or (target.channels, target.dtype) == (3, "uint8"))
        as_pages = target.channels == 1 or ((is_imagej or is_ome) and not is_rgb)
        dtype, metadata = target.dtype, dict(self._scales.metadata)
        if is_imagej and dtype == "int16" and self.reading.calibrate:
            dtype, metadata = "uint16", metadata | tiff_metadata.SIGNED
            slabs = (plane.astype(np.int32) + 2**15 for plane in slabs)
        elif is_imagej and dtype not in ("uint8", "uint16"):
            dtype = "float32"
        arranged = (np.ascontiguousarray(np.moveaxis(plane, 2, 0) if as_pages else plane, dtype) for plane in slabs)
        first = next(arranged)
        axes = self._sliced_axes + ("CYX" if as_pages else "YXS")
        shape = (*(length for _, length in self.stack), *first.shape)
        images = len(self._twins) if is_ome else 1
        if images > 1:
            axes, shape = axes[1:], shape[1:]
        if is_imagej or is_ome:
            axes = axes.replace("I", "T" if "Z" in axes else "Z")
        if target.channels == 1:
            axes, shape = axes.replace("C", ""), (*shape[:-3], *shape[-2:])
        pages = (page for plane in itertools.chain([first], arranged) for page in (plane if as_pages else [plane]))
        if is_imagej and "C" in axes:
            metadata["mode"] = "composite"
            if names := tiff_metadata.names_of(target):
                metadata["Labels"] = names * self.plane_count
        if is_ome and not is_rgb:
            metadata |= tiff_metadata.names_for_ome(target)
        is_big = not is_imagej and self.plane_count * first.nbytes > 2**31
        with (
            atomically(paths[0]) as partial,
            tifffile.TiffWriter(partial, bigtiff=is_big, imagej=is_imagej, ome=is_ome) as writer,
        ):
            for _ in range(images):
                writer.write(
                    itertools.islice(pages, self.plane_count // images * (target.channels if as_pages else 1)),
                    shape=shape,
                    dtype=dtype,
                    photometric="rgb" if is_rgb else "minisblack",
                    planarconfig=None if as_pages else "contig",
                    compression=None if is_imagej else "zlib",
                    metadata={"axes": axes, **metadata},
                    software=SOFTWARE,
                    **self._scales.tags,
                )


def is_stack(tiff: Any, reading: Reading) -> bool:
    """Whether a TIFF holds several planes or images, and not one picture."""
    return _has_several_ome_images(tiff) or bool(_stack_axes(tiff.series[0].axes, tiff.series[0].shape, reading))


def _twins(tiff: Any, reading: Reading) -> list[int]:
    """Returns the numbers of the series that are read together.

    tifffile sees pages that were written one by one as separate series. Those of equal shape belong together.
    """
    twins = [number for number, other in enumerate(tiff.series) if other.shape == tiff.series[0].shape]
    if tiff.series[0].ndim == 2 or reading.pages == "slices":
        return twins
    if len(twins) > 1 and reading.pages != "fitting":
        raise _several(len(twins))
    return [0]


def _has_several_ome_images(tiff: Any) -> bool:
    return tiff.is_ome and not all(_ASIDE.fullmatch(series.name) for series in tiff.series[1:])


def _ome_images(tiff: Any, reading: Reading) -> list[int]:
    """Returns the numbers of an OME-TIFF's images, such as a plate's wells. They are used together, or not at all."""
    numbers = [number for number, series in enumerate(tiff.series) if not (number and _ASIDE.fullmatch(series.name))]
    sizes = dict(enumerate(ome_sizes(tiff)))
    forms = [(tiff.series[n].shape, tiff.series[n].axes, tiff.series[n].dtype, sizes.get(n)) for n in numbers]
    if forms.count(forms[0]) < len(forms):
        raise ImageError(
            f"holds {len(numbers)} images of different sizes or types. Save each that you want as a file of its own, "
            "for example with Bio-Formats: bfconvert -series 0 IN OUT.ome.tif"
        )
    if reading.pages not in ("slices", "fitting"):
        raise _several(len(numbers))
    return numbers


def _several(count: int) -> ImageError:
    return ImageError(f"holds {count} images. To use each, set dataset.pages: slices{_OR_FLAG}")


def _stack_axes(axes: str, shape: Sequence[int], reading: Reading) -> list[int]:
    """Returns the positions of the axes that number planes. The others are Y, X and channels."""
    if reading.pages == "channels" or not {"Y", "X"} <= set(axes):
        return []
    kept = "YXSC" + ("" if reading.pages == "slices" else _UNNAMED)
    stacked = math.prod(length for axis, length in zip(axes, shape, strict=True) if axis not in "YX")
    if reading.pages == "fitting" and stacked == reading.channels not in (3, 4):
        return []
    return [position for position, axis in enumerate(axes) if axis not in kept and shape[position] > 1]
