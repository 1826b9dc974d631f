"""Matches label files with their pictures by their paths: `labels/train/7.txt` belongs to `images/train/7.jpg`."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cyclegan_runner._internal.services.dataset.partners import words_of
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix

LABEL_WORDS = frozenset(
    "ann annotation annotations coco gt instances label labels mask masks seg segmentation segmentations yolo".split()
)
PICTURE_WORDS = frozenset("image images img imgs".split())
_SAY_NOTHING = LABEL_WORDS | PICTURE_WORDS | {"class"}
_PARTS_OF_A_SET = frozenset("train val valid validation test a b".split())
Words = frozenset[str | int]


def words_in(name: str | Path) -> Words:
    """Returns the words and numbers in a name or path. `trainA` has two."""
    return frozenset(words_of(re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name))))


def is_named_as_labels(name: str | Path) -> bool:
    return not LABEL_WORDS.isdisjoint(words_in(name))


def is_of_another_part(name: str | Path, picture: str | Path) -> bool:
    """Whether a name such as `instances_val.json` says that it is for another split or domain than the picture's."""
    return not words_in(name) & _PARTS_OF_A_SET <= words_in(picture)


class Namesakes:
    """Finds the picture that a label file is for. `root` is the folder from which the pictures' paths count."""

    def __init__(self, pictures: Iterable[Path], root: Path) -> None:
        self._pictures = list(pictures)
        self.folder_of = functools.cache(lambda folder: os.path.relpath(folder, root))
        self._words = functools.cache(lambda folder: words_in(folder) - _SAY_NOTHING)

    @functools.cached_property
    def _by_name(self) -> dict[object, list[Path]]:
        """The pictures by their stems, alone and with their folders' words. Most sets have no labels, and never ask."""
        found = defaultdict(list)
        for picture in self._pictures:
            words = self._words(self.folder_of(picture.parent))
            for key in _keys(picture.name):
                found[key].append(picture)
                found[key, words].append(picture)
        return found

    def picture_for(self, name: Path, hint: str = "") -> Path | None:
        """Returns the picture of the same stem whose folders have all the words that the label's `name` has.

        Words such as `labels` or `_mask` do not count. Of several, it takes the one with the fewest further words,
        after those in the `hint`. If that leaves a doubt, it takes none.
        """
        wanted, hinted = self._words(name.parent), self._words(hint)
        for key in _keys(name.name):
            found = self._by_name.get((key, wanted | hinted)) or self._by_name.get(key, [])  # Clips may share names.
            words = {each: self._words(self.folder_of(each.parent)) for each in found}
            ranks = {each: (-len(own & hinted), len(own - hinted)) for each, own in words.items() if wanted <= own}
            if ranks:
                least = min(ranks.values())
                best = [each for each, rank in ranks.items() if rank == least]
                best = [each for each in best if each.name == name.name] or best
                return best[0] if len(best) == 1 else None
        return None

    def pictures_for(self, files: Iterable[Path], root: Path) -> dict[Path, Path]:
        """Returns the picture of each label file that has one. The files' paths count from `root`."""
        return {file: found for file in files if (found := self.picture_for(file.relative_to(root)))}


def _keys(name: str) -> Sequence[object]:
    stem = split_suffix(name)[0]
    words = tuple(word for word in words_of(stem) if word not in _SAY_NOTHING)
    return (stem, words) if words else (stem,)


def shared_folder(files: Iterable[Path]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files]))
