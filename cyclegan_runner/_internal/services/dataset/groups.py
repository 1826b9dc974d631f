"""Finds which files are of one patient, clip or slide, by their names. Such a group is held out as a whole."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from cyclegan_runner._internal.services.dataset.partners import words_of

_SUBJECT = re.compile(r"(?<![^\W_])sub-[^\W_]+")  # As BIDS names a person.
_FEWEST_GROUPS, _MOST_PARTS = 3, 4


def groups_by_name(names: Sequence[str], stems: Sequence[str]) -> list[str]:
    """Returns each file's group, or "" for a file that stands alone.

    It is the file's BIDS subject, else its folder, else the start of its name, as in `p03_z012`. Of those, it takes
    the widest that makes enough groups to hold one out.
    """
    subjects = [hit[0] if "sub-" in name and (hit := _SUBJECT.search(name)) else "" for name in names]
    if any(subjects):
        return subjects
    for count in range(1, 1 + max(stem.count("/") for stem in stems)):
        groups = _starts(stems, lambda stem: stem.split("/"), "/", count)
        found = set(groups) - {""}
        if len(found) >= _FEWEST_GROUPS or (len(found) == 2 and _endings_repeat(groups, stems)):
            return [""] * len(stems) if _are_sorted_into_kinds(groups, stems) else groups
    for count in range(1, _MOST_PARTS):
        groups = _starts(stems, lambda stem: re.split(r"(?=[-_ .])", stem), "", count)
        found = set(groups) - {""}
        if len(found) >= _FEWEST_GROUPS:
            are_ids = len(found) >= 8 or all(re.search(r"\d", group) for group in found)  # And not `cat` and `dog`.
            return groups if are_ids and _endings_repeat(groups, stems) else [""] * len(stems)
    return [""] * len(stems)


def same_people(training: Collection[str], held_out: Collection[str]) -> set[str]:
    """Returns the groups that two splits have in common, unless each has merely been numbered or sorted."""
    shared = set(training) & set(held_out)
    first, second = (sorted(each, key=_numbers) for each in (training, held_out))
    starts_again = all(one == other for one, other in zip(first, second, strict=False))
    are_kinds = len(shared) == len(held_out) and not any(map(_numbers, shared))
    subjects = {group for group in shared if _SUBJECT.fullmatch(group)}
    return subjects if starts_again or are_kinds else {group for group in shared if re.search(r"[^\W\d_]", group)}


def _numbers(name: str) -> list[int]:
    return [word for word in words_of(name) if isinstance(word, int)]


def _starts(stems: Sequence[str], split: Callable[[str], list[str]], glue: str, count: int) -> list[str]:
    return [glue.join(parts[:count]) if len(parts := split(stem)) > count else "" for stem in stems]


def _endings_repeat(groups: Sequence[str], stems: Sequence[str]) -> bool:
    """Whether the groups count their files anew, as slices and frames are counted."""
    endings = [stem[len(group) :] for group, stem in zip(groups, stems, strict=True) if group]
    return len(set(endings)) <= 0.6 * len(endings) and len(set(endings)) > 1


def _are_sorted_into_kinds(groups: Sequence[str], stems: Sequence[str]) -> bool:
    """Whether one numbered collection has been dealt out to the folders, as to one for each class."""
    by_number = defaultdict(list)
    for group, stem in zip(groups, stems, strict=True):
        if found := re.fullmatch(r"(\D*)(\d{1,7})", os.path.basename(stem)):
            by_number[found[1], int(found[2])].append(group)
    in_order = [found[0] for _, found in sorted(by_number.items())]
    changes = sum(one != other for one, other in itertools.pairwise(in_order))
    return len(by_number) == len(stems) and changes > 3 * len(set(groups))
