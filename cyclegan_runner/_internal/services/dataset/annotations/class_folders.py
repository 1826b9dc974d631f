"""A folder for each class, as in `trainA/cat/1.png`."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.services.dataset.annotations.annotations import UNKNOWN, Annotations, Numbers
from cyclegan_runner._internal.services.dataset.annotations.names import PICTURE_WORDS, is_of_another_part, words_in
from cyclegan_runner._internal.services.pictures.reader import Picture

_FEWEST_IN_A_CLASS = 4  # On average.


class ClassFolders(Annotations):
    """Gives all of a picture's pixels the class that its folder names."""

    kind, labels_whole_pictures = "class folders", True

    def __init__(self, folder: Path, pictures: Iterable[Path]) -> None:
        parts = {each: each.relative_to(folder).parts for each in pictures}
        self._names = {each: own[0] for each, own in parts.items() if len(own) > 1}
        super().__init__(folder, self._names)

    def classes(self) -> list[str]:
        return sorted(set(self._names.values()))

    def _drawn(self, picture: Picture, numbers: Numbers) -> np.ndarray:
        return np.full((1, 1), numbers.get(self._names.get(picture.reader.path, ""), UNKNOWN))

    def look_like_classes(self, elsewhere: Collection[str]) -> bool:
        """Whether the folders seem to be classes, and not patients, clips or parts of the set.

        `elsewhere` has the sub-folders' names of the other domain. Classes come again there, if it has any folders.
        Their names are words, or numbers from 0, while cases are numbered or dated.
        """
        names = self.classes()
        if not 2 <= len(names) <= len(self.labelled) / _FEWEST_IN_A_CLASS:
            return False
        if any(words_in(name) & PICTURE_WORDS or (len(name) > 1 and is_of_another_part(name, "a b")) for name in names):
            return False
        if len(elsewhere) > 1 and 2 * len({*elsewhere} & {*names}) < len(elsewhere):
            return False
        if all(numbers := [re.fullmatch(r"(?i)(?:class)?[-_ ]?([0-9]+)", name) for name in names]):
            return {int(each[1]) for each in numbers if each} == set(range(len(names)))
        return len({re.sub(r"\d+", "", name) for name in names}) == len(names)
