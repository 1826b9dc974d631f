"""A picture of class values or colours for each picture."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.annotations.annotations import BACKGROUND, UNKNOWN, Annotations, Numbers
from cyclegan_runner._internal.services.dataset.files import naming
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.grid import size_text
from cyclegan_runner._internal.services.pictures.reader import Picture, Reading

OBJECT = "object"  # With `BACKGROUND`, the classes of masks that only mark: all but black is an object.
_MOST_FILES, _MOST_PIXELS = 400, 5e7  # For finding the classes.
_MOST_CLASSES = 200  # Masks with more values number each object.
_VOID = 255  # Beside low class numbers, this marks what nobody has labelled.
_COLOUR = 2**32  # Added to a colour's code, to tell it from a grey value.


class Masks(Annotations):
    """Reads each pixel's class from a mask. Black is background, and the others are named as `3` or `#ff0000`."""

    kind = "masks"

    def __init__(self, place: Path, files: Mapping[Path, Path], strays: Sequence[Path]) -> None:
        """Takes each picture's mask in `files`."""
        super().__init__(place, files, strays)
        self.files = files

    def classes(self) -> list[str]:
        codes = self._codes
        if (len(codes) <= 2 and 0 in codes) or len(codes) > _MOST_CLASSES:
            return [BACKGROUND, OBJECT]
        has_void = codes[-1:] == [_VOID] and 1 in codes
        return list(map(_name_of, codes[:-1] if has_void else codes))

    @functools.cached_property
    def _codes(self) -> list[int]:
        """The values that fill an area somewhere. Those of a soft edge do not."""
        found, pixels = set[int](), 0
        for codes in _some_codes(list(self.files.values()), _MOST_FILES):
            corner = codes[:-1, :-1]
            is_inside = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
            found.update(np.unique(corner[is_inside]).tolist())
            if (pixels := pixels + codes.size) > _MOST_PIXELS:
                break
        return sorted(found)

    def _drawn(self, picture: Picture, numbers: Numbers) -> np.ndarray:
        if not (file := self.files.get(picture.reader.path)):
            return np.full((1, 1), UNKNOWN)
        with naming(str(file)):
            if (codes := _codes_in(_read(file))).shape != picture.grid.shape:
                raise ImageError(f"is {size_text(codes.shape)}, but its picture is {size_text(picture.grid.shape)}")
        if numbers.keys() == {BACKGROUND, OBJECT}:
            return np.where(codes, numbers[OBJECT], numbers[BACKGROUND])
        found, places = np.unique(codes, return_inverse=True)
        return np.array([numbers.get(_name_of(code), UNKNOWN) for code in found.tolist()])[places]


def look_like_masks(files: Sequence[Path]) -> bool:
    """Whether most of a few files are made of flat areas. A folder named `gt` may as well hold photos."""
    verdicts = []
    for file in spread_over(files, 5):
        with contextlib.suppress(ImageError):
            values = (mask := _read(file)).values
            is_flat = np.abs(values - 127.5) > 100 if mask.reader.is_lossy else values[:, 1:] == values[:, :-1]
            verdicts.append(is_flat.size and is_flat.all(axis=2).mean() > 0.75)
    return 2 * sum(verdicts) > len(verdicts)


def _read(file: Path) -> Picture:
    reader = open_file(file, Reading())
    if reader.is_scene:
        reader.reading.check_size(reader.plane_shape[0], reader.plane_shape[1], 1)
    return reader.with_channels(reader.channels if reader.has_data_channels else 4).picture(reader.middle()[0])


def _some_codes(files: Sequence[Path], count: int) -> Iterator[np.ndarray]:
    """Yields the codes of some masks. They come in a random order, so that one may stop at any time."""
    for number in np.random.default_rng(0).permutation(len(files))[:count]:
        with contextlib.suppress(ImageError):  # Reading the picture names its damaged mask.
            yield _codes_in(_read(files[number]))


def _codes_in(mask: Picture) -> np.ndarray:
    """Returns a number for each pixel: its grey value, or its colour's code. What is transparent is 0."""
    values = np.rint(mask.values).astype(np.int64) if mask.dtype.kind == "f" else mask.values.astype(np.int64)
    if mask.reader.is_lossy:  # Compression blurs all but black and white.
        return (values[..., :3].max(axis=2) > 127).astype(np.int64)
    if values.shape[2] != 4:
        return values[..., 0]
    red, green, blue, alpha = np.moveaxis(values, 2, 0)
    codes = np.where((red == green) & (green == blue), red, _COLOUR + (red << 16 | green << 8 | blue))
    return codes if alpha.all() else np.where(alpha > 0, np.maximum(codes, 1), 0)


def _name_of(code: int) -> str:
    return f"#{code - _COLOUR:06x}" if code >= _COLOUR else str(code) if code else BACKGROUND
