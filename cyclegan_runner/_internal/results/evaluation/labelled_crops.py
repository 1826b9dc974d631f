"""Reads A's training pictures and B's held-out ones with their labels, for the score in `label_scorer.py`."""

import math
from typing import NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.annotations.annotations import Annotations
from cyclegan_runner._internal.services.dataset.annotations.class_folders import ClassFolders
from cyclegan_runner._internal.services.dataset.annotations.finding import find_annotations, without_masks
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.crops import cut_crop, cut_labels, place_crop
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner.utils.errors import UsageError, some_of

_MOST_PIXELS, _MOST_IMAGES = 2**25, 5000  # In each domain.


class LabelledCrops(NamedTuple):
    """Centre crops in −1…1, and each pixel's place in `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    are_of_whole_pictures: bool

    @classmethod
    def read(cls, cases: Cases, annotations: Annotations, intensity: Intensity) -> "LabelledCrops":
        """Leaves out the pictures that have no label. A damaged file is refused among test cases, and else named."""
        settings, items, crops, problems = cases.settings, Items(cases, Cache()), [], []
        most = min(_MOST_IMAGES, _MOST_PIXELS // math.prod(settings.crop))
        for item in np.random.default_rng(0).permutation(len(items))[:most].tolist():
            try:
                [picture] = items.read(item).values()
                place = place_crop(picture, settings, settings.patch, 1, (0.5, 0.5))
                labels = cut_labels(annotations.of(picture, settings.classes), *place)
                if (labels >= 0).any():
                    crops.append((cut_crop(picture, *place, intensity), labels))
            except ImageError as error:
                problems.append(str(error))
        if problems and "b" in cases.domains:
            raise UsageError(f"{len(problems)} held-out file(s) cannot be used. Repair them: {some_of(problems, 20)}.")
        if problems:
            log.warning("%d training file(s) are left out of the label score: %s.", len(problems), some_of(problems))
        images, labels = (np.array([crop[side] for crop in crops]) for side in (0, 1))
        return cls(images, labels, settings.classes, annotations.labels_whole_pictures)

    @property
    def count_of_classes(self) -> int:
        return int(np.sum(np.unique(self.labels) >= 0))


def annotations_of_b(cases: Cases, dataset: Dataset, of_a: Annotations) -> tuple[Cases, Annotations] | None:
    """Finds the labels of B's held-out pictures, as the survey finds A's. Returns those cases that are no masks."""
    files = cases.lead
    if files.kept:
        return None
    pictures = without_masks(files.paths(), files.folder)[0]
    found = find_annotations(files.folder, pictures, dataset.listing, [of_a.place])
    found = found or ClassFolders(files.folder, pictures)
    if isinstance(found, ClassFolders) and {*found.classes()}.isdisjoint(dataset.settings.classes):
        return None
    wanted = set(pictures)
    return cases.subset([number for number, path in enumerate(files.paths()) if path in wanted]), found
