"""What all kinds of annotation share. Each gives a picture a map of class numbers, so the rest need know no kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner.utils.errors import some_of

LABELS = "labels_a"  # The name of the class numbers in a sample.
UNKNOWN = -1  # The number of a pixel whose class is not known, or is none of the run's.
BACKGROUND = "background"  # The class of all that lies outside boxes and polygons.
Numbers = Mapping[str, int]  # Each class's number, by its name.


class Annotations(ABC):
    """The annotations of some pictures.

    Attributes:
        place: The folder or file that holds them.
        labelled: The pictures that have any.
        strays: The annotations that have no picture.
    """

    kind: str  # For messages.
    labels_whole_pictures = False

    def __init__(self, place: Path, labelled: Collection[Path], strays: Sequence[Path | str] = ()) -> None:
        self.place, self.labelled, self.strays = place, labelled, strays

    @abstractmethod
    def classes(self) -> list[str]:
        """Returns the classes' names. Of a large set, it may read only some files."""

    @abstractmethod
    def _drawn(self, picture: Picture, numbers: Numbers) -> np.ndarray:
        """Returns the class numbers as (rows, columns), at any resolution."""

    def of(self, picture: Picture, classes: Sequence[str]) -> Picture:
        """Returns each pixel's place in `classes`, on the picture's grid. An ImageError names a damaged label file."""
        numbers = {name: number for number, name in enumerate(classes)}
        return replace(picture, values=self._drawn(picture, numbers).astype(np.int16)[..., None])

    def warn_of_strays(self) -> None:
        if self.strays:
            log.warning(
                "%d annotation(s) in %s have no picture: %s.", len(self.strays), self.place, some_of(self.strays)
            )


class Shape(NamedTuple):
    """One object's outline: each polygon is (corners, 2), as x and y in shares of the picture's sides."""

    name: str
    polygons: list[np.ndarray]


def box(left: float, top: float, width: float, height: float) -> np.ndarray:
    return np.array([[left, top], [left + width, top], [left + width, top + height], [left, top + height]])


def drawn(shapes: Iterable[Shape], picture: Picture, numbers: Numbers) -> np.ndarray:
    """Fills the shapes on a background. The smallest come last, so that a box hides none that lies inside it."""
    size = picture.stored_shape[::-1]
    canvas = Image.new("I", (size[0], size[1]), numbers.get(BACKGROUND, UNKNOWN))
    for shape in sorted(shapes, key=lambda each: -math.prod(np.ptp(np.concatenate(each.polygons), axis=0))):
        for corners in (polygon * size for polygon in shape.polygons):
            # Pillow fills the pixels at the corners too, so those move half a pixel inwards.
            inner = corners - 0.5 - 0.5 * np.sign(corners - (corners.min(axis=0) + corners.max(axis=0)) / 2)
            ImageDraw.Draw(canvas).polygon(np.rint(inner).ravel().tolist(), numbers.get(shape.name, UNKNOWN))
    return np.array(canvas)
