"""TIFFs that are read a plane at a time: pictures, and ImageJ's and OME's stacks. Through tifffile."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.images.decoded import Decoded, ImageError
from cyclegan_runner._internal.services.images.formats import tiff_access
from cyclegan_runner._internal.services.images.formats.reader import Planes, Reader, Reading
from cyclegan_runner._internal.services.images.formats.tiff_scales import Scales
from cyclegan_runner._internal.services.images.pixels import PixelFormat
from cyclegan_runner._internal.services.images.results import SOFTWARE

_UNNAMED = "QI"  # tifffile's letters for pages that the file says nothing of.
_AXIS_NAMES = {"Z": "slice", "T": "time point", "I": "image", "Q": "page"}
_OR_FLAG = " (--pages in translate)"


class Tiff(Reader):
    def __init__(self, path: Path, reading: Reading, tiff: Any) -> None:
        super().__init__(path, reading)
        series, page = tiff.series[0], tiff.series[0].keyframe
        self.kind = "OME-TIFF" if tiff.is_ome else "ImageJ TIFF" if tiff.is_imagej else "TIFF"
        self.size = page.imagelength, page.imagewidth
        # Pages written one by one are separate series. Those of one shape are the pages of one image.
        self._twins = [number for number, other in enumerate(tiff.series) if other.shape == series.shape]
        joins = series.ndim == 2 and (reading.first_rules or not tiff.is_ome)
        if len(self._twins) > 1 and not (joins or reading.first_rules or reading.pages in ("slices", "fitting")):
            raise ImageError(f"holds {len(self._twins)} images. To use each, set dataset.pages: slices{_OR_FLAG}")
        if not joins and reading.pages != "slices":
            self._twins = [0]
        self._shape, self.axes = (len(self._twins), *series.shape), "I" + series.axes
        self._cut = slice_axes(self.axes, self._shape, reading)
        self.count = math.prod(self._shape[position] for position in self._cut)
        self.stack = {_AXIS_NAMES.get(self.axes[at], f"page ({self.axes[at]})"): self._shape[at] for at in self._cut}
        self.channels = math.prod(self._shape) // max(1, self.count * math.prod(self.size))
        reading.check_size(*self.size, self.channels)
        tiff_access.refuse_if_truncated(tiff)
        if tiff.is_ome:
            if None in series.pages:
                raise ImageError("some planes of this OME-TIFF are missing. Keep all files of the set in one folder")
            self.files += sorted({path.with_name(part.parent.filename) for part in series.pages} - {path})
        self.is_plain = self.count == 1 and len(self.files) == 1
        self._is_colour = tiff_access.is_colour(page) and not self._cut_through(series)
        self.has_data_channels = self.channels > 1 + tiff_access.has_alpha(page) and not self._is_colour
        self._scales = Scales.of(tiff)
        self.pixel_size = self._scales.pixel_size
        self._sliced_axes = "".join(self.axes[position] for position in self._cut)
        self.axes = self.axes[len(self._twins) == 1 :]

    def planes(self, numbers: Sequence[int] | None = None) -> Planes:
        try:
            yield from super().planes(numbers)
        except ImageError as error:
            if "dataset.channels" not in str(error):
                raise
            if self.count > 1:
                raise ImageError(f"{error}. Its pages are slices, unless dataset.pages is channels{_OR_FLAG}") from None
            if set(self.axes) & set(_UNNAMED):
                raise ImageError(f"{error}. If its pages are slices, set dataset.pages: slices{_OR_FLAG}") from None
            raise

    def _cut_through(self, series: Any) -> bool:
        """Whether slices are stored as one page's samples, as tifffile does with three of them."""
        return self.count > len(self._twins) * len(series.pages) and series.axes[-1] != "S"

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        for number in numbers:
            place = np.unravel_index(number, [self._shape[position] for position in self._cut] or [1])
            index: dict[int, Any] = dict(zip(self._cut, map(int, place), strict=False))
            if self.count > 1 and len(self._twins) == 1:
                yield tiff_access.read_part(self, {position - 1: item for position, item in index.items()})
            else:
                yield self._whole([self._twins[index[0]]] if index else self._twins, index)

    def _whole(self, twins: list[int], index: dict[int, Any]) -> Decoded:
        with tifffile.TiffFile(self.path) as tiff:
            page = tiff.series[0].keyframe
            if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and page.compression not in (6, 7):
                with Image.open(self.path, formats=["TIFF"]) as image:
                    return Decoded(np.asarray(image.convert("RGB")))  # Pillow has turned it upright.
            self.reading.check_size(*self.size, len(twins) * tiff.series[0].size // math.prod(self.size))
            key = tuple(index.get(position, slice(None)) for position in range(1, len(self._shape)))
            pixels = np.stack([tiff.series[number].asarray()[key] for number in twins])
            # The file's own order is (pages and planes, height, width, interleaved samples).
            pixels = pixels.reshape(-1, *self.size, page.shaped[-1]).transpose(1, 2, 0, 3).reshape(*self.size, -1)
            return tiff_access.interpreted(pixels, page)

    def result_suffix(self, target: PixelFormat) -> str:
        return ".tif"

    def write(self, paths: list[Path], planes: Planes, target: PixelFormat) -> None:
        is_imagej, is_ome = self.kind == "ImageJ TIFF", self.kind == "OME-TIFF"
        is_rgb = target.is_colour(self._is_colour)
        if is_imagej or is_ome:
            is_rgb = is_rgb and "C" not in self.axes and (is_ome or (target.channels, target.dtype) == (3, "uint8"))
        as_pages = target.channels == 1 or ((is_imagej or is_ome) and not is_rgb)
        dtype = "float32" if is_imagej and target.dtype not in ("uint8", "uint16") else target.dtype
        arranged = (np.ascontiguousarray(np.moveaxis(plane, 2, 0) if as_pages else plane, dtype) for plane in planes)
        first = next(arranged)
        axes = self._sliced_axes + ("CYX" if as_pages else "YXS")
        if is_imagej or is_ome:
            axes = axes.replace("I", "T" if "Z" in axes else "Z")
        shape = (*(self._shape[position] for position in self._cut), *first.shape)
        if target.channels == 1:
            axes, shape = axes.replace("C", ""), (*shape[:-3], *shape[-2:])
        pages = (page for plane in itertools.chain([first], arranged) for page in (plane if as_pages else [plane]))
        metadata = {"axes": axes, **self._scales.metadata}
        if is_imagej and "C" in axes:
            metadata["mode"] = "composite"
        with atomically(paths[0]) as partial:
            tifffile.imwrite(
                partial,
                pages,
                shape=shape,
                dtype=dtype,
                imagej=is_imagej,
                ome=is_ome,
                bigtiff=not is_imagej and self.count * first.nbytes > 2**31,
                photometric="rgb" if is_rgb else "minisblack",
                planarconfig=None if as_pages else "contig",
                compression=None if is_imagej else "zlib",
                metadata=metadata,
                software=SOFTWARE,
                **self._scales.tags,
            )


def slice_axes(axes: str, shape: Sequence[int], reading: Reading) -> list[int]:
    """The positions of the axes that number planes. The others are Y, X and channels."""
    if reading.first_rules or reading.pages == "channels" or not {"Y", "X"} <= set(axes):
        return []
    kept = "YXSC" + ("" if reading.pages == "slices" else _UNNAMED)
    stacked = math.prod(length for axis, length in zip(axes, shape, strict=True) if axis not in "YX")
    if reading.pages == "fitting" and stacked == reading.channels not in (3, 4):
        return []
    return [position for position, axis in enumerate(axes) if axis not in kept and shape[position] > 1]
