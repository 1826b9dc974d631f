"""YOLO's text files: a line for each object, with its class and its box or polygon in shares of the picture's sides."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.annotations.annotations import (
    BACKGROUND,
    Annotations,
    Numbers,
    Shape,
    box,
    drawn,
)
from cyclegan_runner._internal.services.dataset.files import naming
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.reader import Picture

_MOST_FILES = 5000  # For finding the classes.
_FOLDERS_UP = 3  # From `labels/train` to the `data.yaml` beside `labels`.


class Yolo(Annotations):
    """Draws YOLO's boxes and polygons. As YOLO does, it takes a picture without a file for background."""

    kind = "YOLO labels"

    def __init__(self, place: Path, files: Mapping[Path, Path], strays: Sequence[Path]) -> None:
        """Takes each picture's text file in `files`."""
        super().__init__(place, files, [file for file in strays if _holds_objects(file)])
        self.files = files

    def classes(self) -> list[str]:
        numbers = set()
        for file in spread_over(list(self.files.values()), _MOST_FILES):
            with contextlib.suppress(ImageError):  # Reading the picture names its damaged file.
                numbers |= {number for number, _ in _rows(file)}
        return list(dict.fromkeys([BACKGROUND, *map(self._name_of, sorted(numbers))]))

    def _drawn(self, picture: Picture, numbers: Numbers) -> np.ndarray:
        file = self.files.get(picture.reader.path)
        with naming(str(file)):
            shapes = [
                Shape(self._name_of(number), [self._outline(row)]) for number, row in (_rows(file) if file else ())
            ]
        return drawn(shapes, picture, numbers)

    def _outline(self, row: list[float]) -> np.ndarray:
        if len(row) <= 5 or "kpt_shape" in self._description:  # A confidence or key points may follow a box.
            x, y, width, height = row[:4]
            corners = box(x - width / 2, y - height / 2, width, height)
        else:
            corners = np.reshape(row[: len(row) // 2 * 2], (-1, 2))
        if not np.abs(corners - 0.5).max() <= 1:
            raise ImageError("has an object far outside its picture. YOLO's numbers run from 0 to 1, and are no pixels")
        return corners

    def _name_of(self, number: int) -> str:
        names = self._description.get("names", {})
        return str((dict(enumerate(names)) if isinstance(names, list) else names).get(number, number))

    @functools.cached_property
    def _description(self) -> dict[str, Any]:
        """The nearest `data.yaml`, under whatever name."""
        for folder in [self.place, *self.place.absolute().parents][:_FOLDERS_UP]:
            for file in sorted(folder.glob("[!.]*.y*ml")):
                with contextlib.suppress(OSError, yaml.YAMLError):
                    found = yaml.safe_load(file.read_bytes())
                    if isinstance(found, dict) and isinstance(found.get("names"), list | dict):
                        return found
        return {}


def look_like_yolo(files: Sequence[Path]) -> bool:
    """Whether some of the files hold objects. Text beside pictures may as well be captions."""
    return any(map(_holds_objects, spread_over(files, 50)))


def problem_in(file: Path) -> str:
    try:
        _rows(file)
    except ImageError as error:
        return str(error)
    return ""


def _holds_objects(file: Path) -> bool:
    with contextlib.suppress(ImageError):
        return bool(_rows(file))
    return False


def _rows(file: Path) -> list[tuple[int, list[float]]]:
    """Returns each object's class and its other numbers."""
    with decoding():
        lines = file.read_text("utf-8-sig").splitlines()
    rows = []
    for place, words in enumerate(map(str.split, lines), start=1):
        try:
            numbers = list(map(float, words))
        except ValueError:
            numbers = []
        if len(numbers) >= 5 and numbers[0] >= 0 and numbers[0].is_integer():
            rows.append((int(numbers[0]), numbers[1:]))
        elif words:
            raise ImageError(f"line {place} should be a class's number, and then a box's four numbers or a polygon's")
    return rows
