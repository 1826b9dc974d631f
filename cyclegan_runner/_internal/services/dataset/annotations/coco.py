"""COCO's JSON file, with its boxes, polygons and run-length masks."""

import functools
import json
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from cyclegan_runner._internal.services.dataset.annotations.annotations import (
    BACKGROUND,
    UNKNOWN,
    Annotations,
    Numbers,
    Shape,
    box,
    drawn,
)
from cyclegan_runner._internal.services.dataset.annotations.names import Namesakes, is_named_as_labels
from cyclegan_runner._internal.services.dataset.files import naming
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Region, size_text
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner.utils.errors import UsageError

Entry = dict[str, Any]
_FAULTS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)  # What a malformed entry raises.


class Coco(Annotations):
    """Draws each object's segmentation or, if it has none, its box.

    Attributes:
        document: The file's contents.
        images: Each picture's entry among the `images`.
        objects: The `annotations`, by their image's id.
    """

    kind = "COCO annotations"

    def __init__(self, file: Path, document: Entry, pictures: Namesakes) -> None:
        self.document, self.images, strays = document, dict[Path, Entry](), []
        self.objects: dict[Any, list[Entry]] = defaultdict(list)
        near = pictures.folder_of(file.parent)
        try:
            for entry in document["images"]:
                name = PureWindowsPath(entry["file_name"])  # It takes both kinds of slash.
                if picture := pictures.picture_for(Path(name.name), f"{near}/{file.stem}/{name.parent}"):
                    self.images[picture] = entry
                else:
                    strays.append(entry["file_name"])
            for entry in document["annotations"]:
                self.objects[entry["image_id"]].append(entry)
            self._names = {each["id"]: str(each["name"]) for each in document.get("categories", ())}
            ids = {entry["id"] for entry in document["images"]}
        except _FAULTS as error:
            raise UsageError(f"{file} is no valid COCO file: {_described(error)}. Repair it.") from None
        super().__init__(file, self.images, strays + [f"image_id {each}" for each in self.objects if each not in ids])

    @classmethod
    def open(cls, file: Path, pictures: Namesakes, must_be_whole: bool = False) -> "Coco | None":
        """Returns None for any other JSON. A damaged file is refused if it `must_be_whole`, or is named as labels."""
        try:
            document = _parsed(file, file.stat().st_mtime_ns)
        except (OSError, ValueError, RecursionError) as error:
            if must_be_whole or is_named_as_labels(Path(file.parent.name, file.name)):
                raise UsageError(f"{file} cannot be read as JSON: {error}. Repair it, or move it away.") from None
            return None
        is_coco = isinstance(document, dict) and {"images", "annotations"} <= document.keys()
        return cls(file, document, pictures) if is_coco else None

    def classes(self) -> list[str]:
        return list(dict.fromkeys([BACKGROUND, *self._names.values()]))

    def _drawn(self, picture: Picture, numbers: Numbers) -> np.ndarray:
        if not (image := self.images.get(picture.reader.path)):
            return np.full((1, 1), UNKNOWN)
        with naming(f"{self.place}, {image['file_name']}"):
            if problem := size_problem(image, picture.grid.shape):
                raise ImageError(problem)
            try:
                return self._objects_on(picture, self.objects.get(image["id"], []), numbers)
            except _FAULTS as error:
                raise ImageError(f"has a damaged annotation: {_described(error)}") from None

    def _objects_on(self, picture: Picture, objects: list[Entry], numbers: Numbers) -> np.ndarray:
        shapes, coded, size = [], [], picture.grid.shape[::-1]
        for entry in objects:
            name, outline = self._names[entry["category_id"]], entry.get("segmentation")
            if outline and isinstance(outline, dict):
                coded.append((name, outline))
                continue
            polygons = [np.reshape(each, (-1, 2)) for each in outline or () if len(each) >= 6] or [box(*entry["bbox"])]
            shapes.append(Shape(name, [np.clip(polygon / size, -1, 2) for polygon in polygons]))
        classes = drawn(shapes, picture, numbers)
        for name, outline in coded:
            inside = resample(decoded(outline, picture.grid.shape), Region.of(picture.grid.shape), classes.shape, True)
            classes[inside > 0] = numbers.get(name, UNKNOWN)
        return classes


def size_problem(image: Entry, shape: tuple[int, ...]) -> str:
    """Says so if an entry of `images` states another size than its picture has. Its objects would lie elsewhere."""
    stated = image.get("height") or shape[0], image.get("width") or shape[1]
    if stated == tuple(shape):
        return ""
    turned = ", once it is turned upright" if stated == tuple(shape[::-1]) else ""
    return f"is stated as {stated[1]}×{stated[0]}, but the picture is {size_text(shape)}{turned}"


def decoded(outline: Entry, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a run-length mask's (rows, columns), if it has this shape."""
    if tuple(outline["size"]) != tuple(shape):
        raise ValueError("its mask has another size than the picture")
    is_compressed = isinstance(outline["counts"], str)
    return np.asarray(run_lengths.decode(outline if is_compressed else run_lengths.frPyObjects(outline, *shape)))


def enlarged(entry: Entry, old: tuple[int, ...], new: tuple[int, ...]) -> Entry:
    """Returns an object's entry for a picture that has grown from the `old` shape to the `new`."""
    y, x = np.divide(new, old).tolist()

    def scaled(values: list[float], *factors: float) -> list[float]:
        return [value * factors[place % len(factors)] for place, value in enumerate(values)]

    changes: Entry = {"area": entry["area"] * x * y} if "area" in entry else {}
    changes |= {
        key: scaled(entry[key], *by) for key, by in (("bbox", (x, y)), ("keypoints", (x, y, 1))) if key in entry
    }
    if isinstance(outline := entry.get("segmentation"), list):
        changes["segmentation"] = [scaled(polygon, x, y) for polygon in outline]
    elif outline:
        coded = run_lengths.encode(np.asfortranarray(resample(decoded(outline, old), Region.of(old), new, True)))
        changes["segmentation"] = {"size": list(new), "counts": coded["counts"].decode()}
    return entry | changes


@functools.lru_cache(maxsize=1)  # The survey and the loader both need it, and it may be large.
def _parsed(file: Path, _modified: int) -> Any:
    return json.loads(file.read_bytes())


def _described(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
