"""Finds domain A's annotations and their classes. See docs/labels.md."""

import contextlib
import itertools
import os
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.annotations.annotations import BACKGROUND, Annotations
from cyclegan_runner._internal.services.dataset.annotations.class_folders import ClassFolders
from cyclegan_runner._internal.services.dataset.annotations.finding import find_annotations, without_masks
from cyclegan_runner._internal.services.dataset.annotations.masks import OBJECT
from cyclegan_runner._internal.services.dataset.annotations.names import LABEL_WORDS, words_in
from cyclegan_runner._internal.services.dataset.annotations.yolo import Yolo
from cyclegan_runner._internal.services.dataset.items import from_first_to_last
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import MAX_CLASSES

_COMPARED, _THUMBNAIL = 24, (16, 16)
_NEAR = 0.6  # Among a class's pictures the ratio is near 1, whatever their order.


def choose_annotations(choices: Choices, a: Profile, b: Profile) -> None:
    """Chooses `dataset.annotations` for single pictures without pairs, and then `dataset.classes`."""
    settings = choices.config.dataset
    if choices.dataset.paired or settings.depth:
        return
    if choices.is_open("dataset.annotations") and not (a.files.kept or a.files.patterns or "b" in settings.labels):
        _find(choices, a, b)
    if not (annotations := choices.dataset.annotations):
        return
    if len(found := annotations.classes()) > MAX_CLASSES and not settings.classes:
        raise UsageError(f"{annotations.place} has over {MAX_CLASSES} classes. List some in dataset.classes.")
    choices.choose(f"They have {len(found)} classes", {"dataset.classes": found})
    if len({*choices.config.dataset.classes} & {*found, BACKGROUND, OBJECT}) < 2:
        raise UsageError(
            f"two or more of dataset.classes must occur in {annotations.place}, which has {some_of(found, 20)}. "
            "Set dataset.classes, or do without the labels: dataset.annotations=null."
        )
    if annotations.labels_whole_pictures:
        flips = {f"dataset.data_loader.random_{kind}": False for kind in ("flip", "turn")}
        choices.choose("A mirror image may be of another class", flips)
    _name_gaps(annotations, choices.dataset.profile("a"))


def _find(choices: Choices, a: Profile, b: Profile) -> None:
    settings, folder = choices.config.dataset, a.files.folder
    pictures, masks = without_masks(a.files.paths(), folder)
    others = [b.files.folder, *(Path(each) for each in (settings.masks_a, settings.masks_b) if each)]
    found = find_annotations(folder, pictures, choices.dataset.listing, others)
    if not found:
        found = ClassFolders(folder, pictures)
        if len(found.labelled) < len(pictures):
            return
        if not found.look_like_classes(ClassFolders(b.files.folder, b.files.paths()).classes()) or _are_frames(a):
            return
    if masks:
        words = LABEL_WORDS & words_in(next(iter(masks)).relative_to(folder))
        choices.choose("Masks are no pictures", {"dataset.ignore": sorted({*settings.ignore, *words})})
    choices.choose(f"A has {found.kind}", {"dataset.annotations": os.fspath(found.place)})


def _are_frames(a: Profile) -> bool:
    """Whether a picture is much more like the next one in its folder than like a distant one, as in a clip."""

    def thumbnail(number: int) -> np.ndarray:
        picture = a.files.reader(number).with_channels(1).picture()
        return np.asarray(picture.read(picture.grid.resized(_THUMBNAIL)).values, float)

    paths, to_next, to_distant = a.files.paths(), [], []
    folders = [list(numbers) for _, numbers in itertools.groupby(range(len(paths)), lambda each: paths[each].parent)]
    runs = [(own[at - 1], own[at], own[at - len(own) // 2]) for own in folders for at in range(1, len(own))]
    for run in from_first_to_last(len(runs), _COMPARED) if runs else []:
        with contextlib.suppress(ImageError, OSError):  # A bad file is named later.
            before, this, distant = map(thumbnail, runs[run])
            to_next.append(np.abs(this - before).mean())
            to_distant.append(np.abs(this - distant).mean())
    return bool(to_next and np.median(to_next) < _NEAR * np.median(to_distant))


def _name_gaps(annotations: Annotations, a: Profile) -> None:
    annotations.warn_of_strays()
    bare = [each for each in a.files.paths() if each not in annotations.labelled]
    if bare:
        outcome = "are taken to show no object" if isinstance(annotations, Yolo) else "count in no label loss"
        log.warning("%d picture(s) have no annotations, and %s: %s.", len(bare), outcome, some_of(bare))
