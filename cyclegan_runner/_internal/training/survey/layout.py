"""Finds the two domains in a folder that has no `trainA` and `trainB`, by the names of its files and folders."""

import contextlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.services.folders.listing import Listing, list_images
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.formats.table import SUFFIXES, split_suffix, suffix_of
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.domain import spread_over
from cyclegan_runner._internal.training.survey.pairing import is_side_by_side
from cyclegan_runner.data_loader._internal import dataset_root, find_folder
from cyclegan_runner.utils.errors import UsageError, some_of

_LAST_WORD = re.compile(r"(?P<case>.+)(?P<role>[-_. ][^-_. ]+)")
_FIRST_WORD = re.compile(r"(?P<role>[^-_. ]+[-_. ])(?P<case>.+)")
_MOST_ROLES, _MOST_PROPOSALS = 8, 6
_FEWEST_PLANES = 3  # Two numbered names are more likely T1 and T2.
# The words for an input, and for its target, that leave no doubt about the direction.
_EVIDENT = [("a", "b"), ("mr mri t1 t1w t2 t2w cbct", "ct"), ("input inputs source src", "target targets output gt")]
_LIKELY_INPUTS = "t1 t1w plain native pre low raw"  # These only order the proposals.


def find_domains(choices: Choices) -> None:
    """Chooses `dataset.match` or the domains' folders if the names make them evident, and otherwise proposes them."""
    settings = choices.config.dataset
    if settings.match:
        return
    is_wanted_as_pairs = settings.data_loader.type == "paired" or choices.config.exp.auto
    if any(own := [find_folder(settings, "train", domain) for domain in "ab"]):
        if is_wanted_as_pairs and own[0] and own[1]:
            _match_across_folders(choices, own[0], own[1])
        return
    folder = find_folder(settings, "train") or dataset_root(settings)
    listing = list_images(folder)
    could_be_side_by_side = is_wanted_as_pairs and folder != dataset_root(settings) and _are_pictures(folder, listing)
    if (could_be_side_by_side and not choices.config.exp.auto) or not listing.images:
        return
    options = _by_top_folder(folder, listing.images) or _by_pattern(listing.images)
    inputs = [name for name in options if "*" in name or _says(name, _LIKELY_INPUTS)]
    pairs = sorted(itertools.permutations(options, 2), key=lambda pair: pair[0] not in inputs)
    evident = _evident_pairs(options)
    answers = [_keys(options[a], options[b]) for a, b in evident + [pair for pair in pairs if pair not in evident]]
    if len(inputs) == 1 and "*" in inputs[0] and len(options) > 2:  # A stack of planes, and a file for each stain.
        answers.insert(0, _keys(options[inputs[0]], [options[name] for name in options if name not in inputs]))
    if len(evident) == 1:
        choices.choose("The names tell the domains apart", answers[0])
    elif answers and not (could_be_side_by_side and _halves_look_like_pairs(folder, listing)):
        roles = some_of(options, limit=_MOST_ROLES)
        raise undecided(
            f"which files in {folder} are the input, and which the target? There are {roles}.",
            *answers[:_MOST_PROPOSALS],
        )
    elif could_be_side_by_side:
        choices.choose(
            "There is one training folder, so its images are pairs side by side", {"dataset.data_loader.type": "paired"}
        )
    elif is_wanted_as_pairs and folder != dataset_root(settings):
        raise UsageError(
            f"{folder} holds volumes, which are never two pictures side by side. Put the inputs in trainA and the "
            "targets in trainB, or say which is which with dataset.match."
        )


def _match_across_folders(choices: Choices, *folders: Path) -> None:
    """Finds partners such as trainA/07_MR.nii and trainB/07_CT.nii."""
    listed = [
        [name for name in os.listdir(folder) if suffix_of(name) in SUFFIXES or (folder / name).is_dir()]
        for folder in folders
    ]
    for split in (_by_last_word, _by_first_word):
        found = [[split(name) for name in names if not name.startswith(".")] for names in listed]
        cases, patterns = ([{hit[part] if hit else "" for hit in hits} for hits in found] for part in (0, 1))
        if cases[0] == cases[1] and "" not in cases[0] and all(len(each) == 1 for each in patterns):
            a, b = (each.pop() for each in patterns)
            if split_suffix(a)[0] != split_suffix(b)[0]:
                choices.choose("The names in both folders differ by one word", _keys(a, b))
                return


def _are_pictures(folder: Path, listing: Listing) -> bool:
    """Whether the first file that opens is a photo or a video, and not a scan."""
    for name in listing.images:
        with contextlib.suppress(ImageError):
            reader = open_file(folder / name, Reading())
            return not (reader.series_id or reader.can_be_recut or reader.kind == "DICOM")
    return True


def _halves_look_like_pairs(folder: Path, listing: Listing) -> bool:
    return is_side_by_side([folder / name for name in spread_over(listing.images, 16)], (1, 1))


def _by_top_folder(folder: Path, names: list[str]) -> dict[str, Path | str]:
    """Two folders that each hold a domain, such as `horse/` and `zebra/`. Two patients' folders are not that."""
    tops = sorted({name.partition("/")[0] for name in names if "/" in name})
    if not _evident_pairs(tops) and (len(tops) != 2 or _by_pattern(names)):
        return {}
    return {top: folder / top for top in tops[:_MOST_ROLES]}


def _by_pattern(names: list[str]) -> dict[str, Path | str]:
    """The few patterns, such as `{case}_MR.nii.gz` or `{case}/T1`, that each fit the same cases. By their word."""
    readings = [_patterns_of(map(split, names)) for split in (_in_case_folders, _by_last_word, _by_first_word)]
    return dict(max(readings, key=lambda words: (bool(_evident_pairs(words)), bool(words))))


def _patterns_of(splits: Iterable[tuple[str, str] | None]) -> dict[str, str]:
    cases: dict[str, set[str]] = defaultdict(set)
    for case, pattern in filter(None, splits):
        cases[pattern].add(case)
    cases = _with_planes_joined(cases)
    most = max(map(len, cases.values()), default=0)
    common = sorted(pattern for pattern, fitting in cases.items() if 2 * len(fitting) > most)
    words = {split_suffix(pattern.replace("{case}", ""))[0].strip("/-_. "): pattern for pattern in common}
    words = {word: pattern for word, pattern in words.items() if not word.isdecimal()}
    is_plausible = 2 <= len(words) <= _MOST_ROLES and set.intersection(*(cases[each] for each in words.values()))
    return words if is_plausible else {}


def _evident_pairs(words: Collection[str]) -> list[tuple[str, str]]:
    sides = [[[word for word in words if _says(word, side)] for side in pair] for pair in _EVIDENT]
    return [pair for inputs, targets in sides for pair in itertools.product(inputs, targets)]


def _with_planes_joined(cases: dict[str, set[str]]) -> dict[str, set[str]]:
    """Patterns such as `{case}_z0.png` to `{case}_z12.png` become one with a `*`, which stacks the files."""
    starred = {pattern: re.sub(r"(?<=[a-zA-Z])\d+(?=\.\D+$)", "*", pattern) for pattern in cases}
    counts, joined = Counter(starred.values()), defaultdict[str, set[str]](set)
    for pattern, fitting in cases.items():
        joined[starred[pattern] if counts[starred[pattern]] >= _FEWEST_PLANES else pattern] |= fitting
    return joined


def _in_case_folders(name: str) -> tuple[str, str] | None:
    case, *inner = name.split("/")
    return (case, f"{{case}}/{inner[0].replace(case, '{case}') if len(case) > 2 else inner[0]}") if inner else None


def _by_last_word(name: str) -> tuple[str, str] | None:
    stem, suffix = _top_name(name)
    return (found["case"], f"{{case}}{found['role']}{suffix}") if (found := _LAST_WORD.fullmatch(stem)) else None


def _by_first_word(name: str) -> tuple[str, str] | None:
    stem, suffix = _top_name(name)
    return (found["case"], f"{found['role']}{{case}}{suffix}") if (found := _FIRST_WORD.fullmatch(stem)) else None


def _top_name(name: str) -> tuple[str, str]:
    return (name.partition("/")[0], "") if "/" in name else split_suffix(name)


def _says(name: str, words: str) -> bool:
    return name.lower() in words.split()


def _keys(a: Path | str, b: Any) -> dict[str, Any]:
    if isinstance(a, Path):
        return {"dataset.train_a": os.fspath(a), "dataset.train_b": os.fspath(b)}
    return {"dataset.match": {"a": a, "b": b}}
