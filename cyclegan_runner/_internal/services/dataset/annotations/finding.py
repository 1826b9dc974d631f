"""Opens the annotations in a given place, or finds them where sets usually keep them."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cyclegan_runner._internal.services.dataset.annotations.annotations import Annotations
from cyclegan_runner._internal.services.dataset.annotations.class_folders import ClassFolders
from cyclegan_runner._internal.services.dataset.annotations.coco import Coco
from cyclegan_runner._internal.services.dataset.annotations.masks import Masks, look_like_masks
from cyclegan_runner._internal.services.dataset.annotations.names import (
    PICTURE_WORDS,
    Namesakes,
    is_named_as_labels,
    is_of_another_part,
    shared_folder,
    words_in,
)
from cyclegan_runner._internal.services.dataset.annotations.yolo import Yolo, look_like_yolo
from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.pictures.formats.table import SUFFIXES, suffix_of
from cyclegan_runner.utils.errors import UsageError

_LEAST_SHARE = 0.2  # Files that label fewer of the pictures are taken for something else.
_MOST_JSON_FILES = 20


def open_annotations(place: Path, folder: Path, pictures: Sequence[Path], listing: Listing) -> Annotations:
    """Opens what `dataset.annotations` names, for the `pictures` in `folder`."""
    if not place.exists():
        raise UsageError(f"dataset.annotations is {place}, which is no folder or file.")
    namesakes, holds_pictures = Namesakes(pictures, _root_of(folder)), place.resolve() == folder.resolve()
    found: Annotations | None
    if place.is_file():
        found = Coco.open(place, namesakes, must_be_whole=True)
    else:
        files = _files_in(place, listing, pictures)
        found = next(_in_files(files, place, namesakes, are_all_labels=not holds_pictures), None)
        found = found or (ClassFolders(folder, pictures) if holds_pictures else None)
    if not (found and found.labelled):
        raise UsageError(
            f"dataset.annotations is {place}, which labels none of the pictures in {folder}. Name a COCO file, a "
            "folder of masks or YOLO files that are named as the pictures, or the pictures' own class folders."
        )
    return found


def find_annotations(
    folder: Path, pictures: Sequence[Path], listing: Listing, others: Collection[Path] = ()
) -> Annotations | None:
    """Looks for label files among the pictures in `folder`, and beside it. It leaves out the places in `others`."""
    root, taken = _root_of(folder), [each.resolve() for each in others]
    namesakes, files = Namesakes(pictures, root), _files_in(folder, listing, pictures)
    for place in _places_beside(folder, root, listing):
        if not any(place.resolve().is_relative_to(each) for each in taken):
            files += [place] if place.is_file() else _files_in(place, listing, pictures)
    files = [file for file in files if not any(file.is_relative_to(each) for each in others)]
    found = _in_files(files, root, namesakes, part=namesakes.folder_of(folder))
    return next((each for each in found if len(each.labelled) >= _LEAST_SHARE * len(pictures)), None)


def without_masks(images: Sequence[Path], folder: Path) -> tuple[list[Path], dict[Path, Path]]:
    """Sorts the images in a folder into pictures and their masks. Each mask comes with its picture."""
    named = dict.fromkeys(each for each in images if is_named_as_labels(each.relative_to(folder)))
    pictures = [each for each in images if each not in named]
    masks = Namesakes(pictures, folder).pictures_for(named, folder)
    return (pictures, masks) if masks and look_like_masks(list(masks)) else (list(images), {})


def _in_files(
    files: Sequence[Path], root: Path, pictures: Namesakes, are_all_labels: bool = False, part: str | None = None
) -> Iterator[Annotations]:
    """Yields each kind of annotation that the files hold, the most exact first. `part` is the pictures' folder."""
    images = [each for each in files if suffix_of(each.name) in SUFFIXES]
    images = [each for each in images if are_all_labels or is_named_as_labels(each.relative_to(root))]
    if (masks := pictures.pictures_for(images, root)) and (are_all_labels or look_like_masks(list(masks))):
        yield Masks(*_sorted_out(masks, images))
    documents = [each for each in files if each.suffix.lower() == ".json"]
    documents = [each for each in documents if part is None or not is_of_another_part(each.relative_to(root), part)]
    for file in sorted(documents, key=lambda each: not is_named_as_labels(each.name))[:_MOST_JSON_FILES]:
        if (coco := Coco.open(file, pictures)) and coco.labelled and len(coco.classes()) > 1:
            yield coco
    texts = [each for each in files if each.suffix.lower() == ".txt"]
    if (labels := pictures.pictures_for(texts, root)) and look_like_yolo(list(labels)):
        yield Yolo(*_sorted_out(labels, texts))


def _sorted_out(pictures: dict[Path, Path], files: Sequence[Path]) -> tuple[Path, dict[Path, Path], list[Path]]:
    """Returns the folder of the label files that have `pictures`, each picture's file, and the strays beside those."""
    place = shared_folder(pictures)
    strays = [each for each in files if each not in pictures and each.is_relative_to(place)]
    return place, {picture: file for file, picture in reversed(pictures.items())}, strays


def _files_in(place: Path, listing: Listing, pictures: Sequence[Path]) -> list[Path]:
    return sorted(set(map(Path, listing.files([place]))).difference(pictures))


def _root_of(folder: Path) -> Path:
    """Returns the folder in which to look for labels: the pictures' parent or, for `images/train`, the one above."""
    return folder.parent.parent if words_in(folder.parent.name) & PICTURE_WORDS else folder.parent


def _places_beside(folder: Path, root: Path, listing: Listing) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        files, folders = listing.entries(root)
        yield from (root / name for name in sorted(files) if name.lower().endswith(".json"))
        beside = (root / name for name in sorted(folders) if is_named_as_labels(name))
        yield from (each for each in beside if not folder.is_relative_to(each))
