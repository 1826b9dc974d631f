"""Carries a labelled set's annotations over to its translation, and keeps the names and sizes in them true."""

import functools
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.results.inference.names import Outputs
from cyclegan_runner._internal.results.inference.outputs import OutputFolder
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.services.dataset.annotations import coco
from cyclegan_runner._internal.services.dataset.annotations.finding import without_masks
from cyclegan_runner._internal.services.dataset.annotations.names import Namesakes
from cyclegan_runner._internal.services.dataset.annotations.yolo import look_like_yolo, problem_in
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix
from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner.utils.errors import some_of

_CARRIED = (".txt", ".json", ".yaml", ".yml", ".csv", ".xml", ".names", ".data", ".md")
_FILE_NAME = re.compile(rb'[^/\\,;"\t\r\n]+')
_ROOT_KEY = re.compile(rb"""(?m)^(path:[ \t]*)["']?([^#\r\n]*?)["']?(?=[ \t]*(?:#|\r?$))""")


class Result(NamedTuple):
    """What has become of a picture."""

    names: list[str]
    """Each variant's file name."""
    old_shape: Shape
    shape: Shape


@dataclass(frozen=True)
class _Carried:
    """A file on its way to the output folder, under one name or several."""

    source: Path
    outputs: Outputs

    @property
    def files(self) -> list[str]:
        return self.outputs[0]

    @functools.cached_property
    def sha256(self) -> str:
        return sha256_of(self.source)


class LabelledSet:
    """A folder of pictures with masks, YOLO labels or COCO files.

    Attributes:
        pictures: The images that are no masks.
        texts: The files that are carried over besides the masks.
    """

    def __init__(self, folder: Path, images: Sequence[Path], record: Record) -> None:
        """Sorts the folder's files. It is false if none of them are annotations."""
        self.folder, self._out = folder, record.file.parent
        self.pictures, self._masks = without_masks(images, folder)
        out, files = self._out.resolve(), map(Path, sorted(Listing().files([folder])))
        is_inside = out != folder.resolve() and out.is_relative_to(folder.resolve())
        files_of_the_set = [each for each in files if each.suffix.lower() in _CARRIED]
        self.texts = [each for each in files_of_the_set if not (is_inside and each.resolve().is_relative_to(out))]
        namesakes = Namesakes(self.pictures, folder)
        self._beside = namesakes.pictures_for(self.texts, folder)  # Files that are for one picture each.
        self._others = [each for each in self.texts if each not in self._beside]
        self._strays = sorted(set(images).difference(self.pictures, self._masks))
        documents = (coco.Coco.open(each, namesakes) for each in self._others if each.suffix.lower() == ".json")
        self._cocos = {each.place: each for each in documents if each}
        labels = [each for each in self._beside if each.suffix.lower() == ".txt"]
        self._yolo = labels if look_like_yolo(labels) else []

    def __bool__(self) -> bool:
        return bool(self._masks or self._yolo or any(each.labelled for each in self._cocos.values()))

    def name_faults(self) -> None:
        """Names the label files that are damaged or have no picture. They are carried over all the same."""
        for each in self._cocos.values():
            each.warn_of_strays()
        strays = self._strays + [each for each in self._others if self._yolo and look_like_yolo([each])]
        if strays:
            log.warning("%d label file(s) have no picture: %s.", len(strays), some_of(strays, 20))
        if damaged := [f"{file}: {problem}" for file in self._yolo if (problem := problem_in(file))]:
            log.warning("%d label file(s) are damaged: %s.", len(damaged), some_of(damaged, 20))

    def carry_over(self, results: Mapping[Path, Result], out: OutputFolder) -> int:
        """Writes the annotations of the pictures that have `results`, and the set's other text. Counts the failures."""
        new_names: dict[bytes, list[str]] = {os.fsencode(picture.name): [] for picture in self.pictures}
        new_names |= {os.fsencode(picture.name): result.names for picture, result in results.items()}
        owners = {file: each for file, each in (self._masks | self._beside).items() if each in results}
        failures, files = 0, [*owners, *self._strays, *self._others]
        for file in with_progress(files, len(files), "Copying"):
            name, picture = file.relative_to(self.folder), owners.get(file)
            names = [_renamed(name, picture, each) for each in results[picture].names] if picture else [name]
            try:
                with out.making(_Carried(file, [list(map(str, names))])) as [paths]:
                    for number, path in enumerate(paths):
                        path.parent.mkdir(parents=True, exist_ok=True)
                        if picture:
                            _copy_for(file, path, picture, results[picture], number)
                        elif file in self._cocos:
                            path.write_bytes(_coco_for(self._cocos[file], results))
                        elif file.suffix.lower() in _CARRIED:
                            path.write_bytes(b"".join(self._lines_for(file, new_names)))
                        else:
                            shutil.copyfile(file, path)
            except (ImageError, OSError, ValueError, LookupError, TypeError) as error:
                log.error("%s is not carried over: %s", file, error)
                failures += 1
        log.info("Carried over %d annotation and text file(s).", len(files) - failures)
        return failures

    def _lines_for(self, file: Path, new_names: Mapping[bytes, list[str]]) -> Iterator[bytes]:
        """Yields a text's lines, with the results' names in place of the pictures', and no way back to the old set."""
        old, new = (os.fsencode(os.path.abspath(each)) for each in (self.folder, self._out))
        text = re.sub(re.escape(old) + rb"""(?=[/"'\s]|$)""", lambda _: new, file.read_bytes())
        if file.suffix.lower() in (".yaml", ".yml") and (root := _ROOT_KEY.search(text)):
            home = Path(os.path.abspath(file.parent))
            if Path(os.fsdecode(root[2])).name == home.name and root[2] != new:
                there = os.path.abspath(self._out / file.parent.relative_to(self.folder))
                text = text[: root.end(1)] + json.dumps(there, ensure_ascii=False).encode() + text[root.end() :]
        for line in text.splitlines(keepends=True):
            name = next((each for each in _FILE_NAME.findall(line) if each.strip() in new_names), b"").strip()
            lines = [line.replace(name, os.fsencode(each)) for each in new_names[name]] if name else [line]
            yield (b"" if line.endswith((b"\n", b"\r")) else b"\n").join(lines)


def _renamed(label: Path, picture: Path, result: str) -> Path:
    """Gives a label file what the result has added to its picture's stem, such as a variant's number."""
    (own, suffix), old, new = split_suffix(label.name), split_suffix(picture.name)[0], split_suffix(result)[0]
    return label.with_name((own.replace(old, new, 1) if old in own else own + new.removeprefix(old)) + suffix)


def _copy_for(file: Path, path: Path, picture: Path, result: Result, number: int) -> None:
    """Copies a file that is for one picture. A mask grows with it, and YOLO's shares hold at any size."""
    suffix, has_grown = file.suffix.lower(), result.shape != result.old_shape
    if suffix in _CARRIED:
        if has_grown and suffix != ".txt":
            raise ValueError("its picture has been enlarged, so places in it would be wrong")
        path.write_bytes(file.read_bytes().replace(os.fsencode(picture.name), os.fsencode(result.names[number])))
    elif has_grown:
        with decoding(), Image.open(file) as mask:
            mask.resize((result.shape[1], result.shape[0]), Image.Resampling.NEAREST).save(path, mask.format)
    else:
        shutil.copyfile(file, path)


def _coco_for(found: coco.Coco, results: Mapping[Path, Result]) -> bytes:
    """Returns a COCO file for the results. Further variants get new ids, and pictures that have failed are left out."""
    document, pictures = found.document, {id(entry): picture for picture, entry in found.images.items()}
    last_image, last_object = (_last_id(document[key]) for key in ("images", "annotations"))
    images, objects = [], []
    for entry in document["images"]:
        own = found.objects.get(entry["id"], [])
        if not (picture := pictures.get(id(entry))):
            images.append(entry)
            objects += own
        elif result := results.get(picture):
            if problem := coco.size_problem(entry, result.old_shape):
                log.warning("%s, %s: %s. Its objects may lie elsewhere.", found.place, entry["file_name"], problem)
            if result.shape != result.old_shape:
                entry = entry | {"height": result.shape[0], "width": result.shape[1]}
                own = [coco.enlarged(each, result.old_shape, result.shape) for each in own]
            for number, name in enumerate(result.names):
                image = entry | {"file_name": re.sub(r"[^/\\]*$", "", entry["file_name"]) + name}
                if number:
                    image["id"] = last_image = last_image + 1
                    own = [each | {"image_id": last_image, "id": last_object + n} for n, each in enumerate(own, 1)]
                    last_object += len(own)
                images.append(image)
                objects += own
    if images == document["images"]:
        return found.place.read_bytes()
    return json.dumps(document | {"images": images, "annotations": objects}).encode()


def _last_id(entries: list[coco.Entry]) -> int:
    return max((each["id"] for each in entries if isinstance(each.get("id"), int)), default=0)
