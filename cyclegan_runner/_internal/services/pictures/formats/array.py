"""NumPy's `.npy` files. Nothing in them is ever unpickled."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.pictures.decoded import ChannelError, Decoded, ImageError
from cyclegan_runner._internal.services.pictures.grid import Grid, Region, Shape
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import SLICE, Picture, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.resampling import resample

_FEW = 4  # An axis this short is never a picture's side, if a longer one could be.
_OR_SKIP = "if such files are no images, dataset.skip_formats: [numpy] leaves them out"


class Array(Reader):
    """Reads an array as a picture or a stack, and writes its result with the axes in the same order.

    A value that is not finite is no-data. It is read as its channel's lowest value, and is NaN in a result.
    """

    label = "NumPy"

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        with path.open("rb") as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self._shape, self._is_fortran, self._stored_type = read_header(file)
            self._offset = file.tell()
        _refuse_unless_image(self._shape, self._stored_type)
        if path.stat().st_size < self._offset + math.prod(self._shape) * self._stored_type.itemsize:
            raise ImageError("the file is truncated")
        self._letters = _letters_of(self._shape, self._stored_type, reading)
        self.axes = self._letters.replace("1", "")
        sides = dict(zip(self._letters, self._shape, strict=True))
        self.channels = next((sides[axis] for axis in "CSQ" if axis in sides), 1)
        self.has_data_channels = self.channels > 1 and "S" not in sides
        self.grid = Grid.plain(tuple(sides[axis] for axis in "ZYX" if axis in sides))
        self.stack, self.is_plain = [(SLICE, sides["Z"])] if "Z" in sides else [], "Z" not in sides
        if self.axes[0 if self._is_fortran else -1] == "Z":  # Each slice is spread over the whole file.
            self.run_length = self.plane_count
        reading.check_size(sides["Y"], sides["X"], self.channels)

    def _mapped(self) -> np.ndarray:
        """Maps the file as (slices, rows, columns, channels). A new map for each read keeps it out of memory."""
        order: Any = "F" if self._is_fortran else "C"
        return _arranged(np.memmap(self.path, self._stored_type, "r", self._offset, self._shape, order), self._letters)

    def pictures(self, numbers: Sequence[int] | None = None) -> Iterator[Picture]:
        try:
            yield from super().pictures(numbers)
        except ChannelError as error:
            if len(self.axes) != 3 or "S" in self.axes:
                raise
            other = "channels" if "Z" in self.axes else "slices"
            raise ImageError(
                f"{error}. If its shape {self._shape} counts {other}, set dataset.pages: {other} (--pages in translate)"
            ) from None

    def _decode(self, numbers: Sequence[int]) -> Iterator[Decoded]:
        stored, dtype = self._mapped(), self._stored_type.newbyteorder("=")
        if dtype.kind == "b":
            dtype = np.dtype("uint8")
        elif dtype.kind == "f":
            dtype = np.dtype("float32" if dtype.itemsize <= 4 else "float64")
        for number in numbers:
            plane = np.array(stored[number], dtype, order="C")
            is_known = np.isfinite(plane)
            yield Decoded(plane if is_known.all() else np.where(is_known, plane, self._lowest.astype(dtype)))

    @functools.cached_property
    def in_place_of_nan(self) -> np.ndarray | None:
        return None if all(np.isfinite(plane).all() for plane in self._mapped()) else self._lowest

    @functools.cached_property
    def _lowest(self) -> np.ndarray:
        lows = [np.min(plane, axis=(0, 1), where=np.isfinite(plane), initial=np.inf) for plane in self._mapped()]
        return np.nan_to_num(np.min(lows, axis=0), posinf=0)

    def result_suffix(self, target: Intensity) -> str:
        return ".npy"

    def write(self, paths: list[Path], slabs: Slabs, target: Intensity) -> None:
        height, width = self.plane_shape
        self.reading.check_size(self.plane_count * height, width, target.channels)  # The result is held whole.
        values, stored = np.stack(list(slabs), dtype=target.dtype), self._mapped()
        if stored.dtype.kind == "f":
            no_data = np.array([~np.isfinite(plane).all(axis=2) for plane in stored])
            if no_data.any():
                values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
                values[resample(no_data, Region.of(no_data.shape), values.shape[:3], nearest=True)] = np.nan
        letters = self._letters
        if target.channels > 1 and not set(letters) & set("CSQ"):
            letters = "C".join(letters.rsplit("1", 1)) if "1" in letters else letters + "C"
        result = np.empty(_shape_for(letters, values.shape), values.dtype)
        _arranged(result, letters)[:] = values
        with atomically(paths[0]) as partial, partial.open("wb") as file:
            np.save(file, result, allow_pickle=False)


def _refuse_unless_image(shape: Shape, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise ImageError(
            "holds pickled Python objects, which are never loaded, since that could run any code. "
            "Save each image as an array of numbers",
            fix=_OR_SKIP,
        )
    if dtype.kind not in "buif":
        found = "records" if dtype.names else dtype.name
        raise ImageError(f"holds {found}, and not real numbers. Save the parts as channels of floats", fix=_OR_SKIP)
    if not 2 <= sum(side > 1 for side in shape) <= 4 or min(shape) < 1:
        raise ImageError(f"has the shape {shape}, but an image has 2 to 4 axes that are longer than 1", fix=_OR_SKIP)


def _letters_of(shape: Shape, dtype: np.dtype[Any], reading: Reading) -> str:
    """Names each axis of an array.

    Z counts slices, Y rows and X columns. Channels are C; or S if they are red, green and blue; or Q if only
    `Reading.pages` says that they are no slices. An axis of length 1 is "1".
    """
    sides = [side for side in shape if side > 1]
    if len(sides) == 2:
        letters = "YX"
    else:
        *outer, first, middle, last = sides
        # Channels or slices come last if they are clearly fewer than a side, or if the picture before them is square.
        is_last = (last < first and last <= max(_FEW, min(first, middle) // 2)) or _FEW < first == middle != last
        count = last if is_last else first
        is_rgb = count == 3 and dtype == np.uint8
        if outer:  # Of the two axes besides the picture's, the shorter holds the channels.
            before, extra = ("Z", "S" if is_rgb else "C") if count <= max(_FEW, *outer) else ("C", "Z")
        elif is_rgb and (is_last or reading.pages != "slices"):
            before, extra = "", "S"
        else:
            is_stack = reading.pages == "slices" or (reading.pages == "fitting" and count != reading.channels)
            before, extra = "", "Z" if is_stack else "Q"
        letters = before + (f"YX{extra}" if is_last else f"{extra}YX")
    remaining = iter(letters)
    return "".join(next(remaining) if side > 1 else "1" for side in shape)


def _places_of(letters: str) -> list[int | None]:
    """Returns where each axis is in (slices, rows, columns, channels). None is for an axis of length 1."""
    return [{"Z": 0, "Y": 1, "X": 2, "1": None}.get(letter, 3) for letter in letters]


def _shape_for(letters: str, arranged: Shape) -> Shape:
    return tuple(1 if place is None else arranged[place] for place in _places_of(letters))


def _arranged(values: np.ndarray, letters: str) -> np.ndarray:
    """Returns a view of an array as (slices, rows, columns, channels)."""
    places = [place for place in _places_of(letters) if place is not None]
    values = values[tuple(0 if letter == "1" else slice(None) for letter in letters)]
    return np.expand_dims(values.transpose(np.argsort(places)), tuple({0, 3}.difference(places)))
