"""Accounts for the images that are in neither domain: masks among the pictures, each case's mask, and all others."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.ground.system.project import data_set_at
from cyclegan_runner._internal.services.dataset.cases import Case
from cyclegan_runner._internal.services.dataset.masks import LOSS_MASK
from cyclegan_runner._internal.services.dataset.partners import words_of
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.dataset.profile import Profile, sample_of
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.table import SUFFIXES
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.names import patterns_in
from cyclegan_runner.utils.errors import UsageError, some_of

_MASK_WORDS = frozenset("mask masks body bodymask roi".split())
_TRIED, _MOST_WORDS = 4, 8


def ignore_masks(choices: Choices, domains: tuple[Profile, Profile]) -> None:
    """Leaves out label maps that lie among other pictures, and that a word in their names or folders marks."""
    if choices.is_open("dataset.ignore"):
        found = sorted({word for each in domains for word in _mask_words(each)})
        choices.choose(f"The files named {some_of(found)} are masks, and no pictures", {"dataset.ignore": found})


def _mask_words(domain: Profile) -> Iterator[str]:
    words = [{word for word in words_of(name) if isinstance(word, str)} for name in domain.files.names]
    counts, rest = Counter(word for each in words for word in each), list(range(len(words)))
    # A word of its own says more than an extension, and so comes first.
    usual = [
        word for word, count in counts.most_common(3 * _MOST_WORDS) if len(words) / 10 <= count <= 0.7 * len(words)
    ]
    for word in sorted(usual, key=lambda word: (f".{word}" in SUFFIXES, word))[:_MOST_WORDS]:
        marked, others = ([number for number in rest if (word in words[number]) == has] for has in (True, False))
        if len(marked) > 1 and _are_flat(domain, marked) and others and not _are_flat(domain, others):
            rest = others
            yield word


def _are_flat(domain: Profile, numbers: list[int]) -> bool:
    """Whether a few of these files are label maps. Blank ones say nothing."""
    found = []
    for number in spread_over(numbers, 4 * _TRIED):
        with contextlib.suppress(ImageError):
            sample = sample_of(domain.reader(number))
            if sample.extremes[0] < sample.extremes[1]:
                found.append(sample.is_flat)
        if len(found) == _TRIED or not all(found):
            break
    return bool(found) and all(found)


def choose_regions(choices: Choices, a: Profile) -> None:
    """Chooses `dataset.regions` if each case has a mask beside its files that covers much of the picture."""
    dataset = choices.dataset
    if not (dataset.paired and a.files.patterns and choices.is_open("dataset.regions")):
        return
    names = dataset.listing.contents(a.files.folder).images
    for word, pattern in patterns_in(names).items():
        is_one_file = "*" not in pattern.rpartition("{case}")[2]
        if word.lower() in _MASK_WORDS and is_one_file and not _is_a_domain(pattern, names, choices):
            with contextlib.suppress(UsageError, ImageError):  # A case may have none.
                masked = dataset.with_settings(dataset.settings.with_keys({"regions": pattern, "screen": False}))
                [cases] = map(masked.with_masks, masked.cases("train").values())
                if np.median([_covered(case) for case in spread_over(cases, 3)]) > 0.3:
                    choices.choose("Each case's mask says where losses and scores count", {"dataset.regions": pattern})
                    return


def _is_a_domain(pattern: str, names: list[str], choices: Choices) -> bool:
    example = next(filter(NamePatterns(pattern).hit, names))
    return any(NamePatterns(each).hit(example) for each in (choices.config.dataset.match or {}).values())


def _covered(case: Case) -> float:
    """Returns the share of what a case's middle plane shows that its mask covers. A lesion's covers little."""
    [pictures] = map(case.finished, case.planes([case.lead.middle()[0]]))
    shade = pictures["a"].values.mean(axis=2)
    return float(np.mean(pictures[LOSS_MASK].values[shade >= shade.mean(), 0] > 0))


def name_unused(choices: Choices, cases: int) -> None:
    """Names the images that no key takes. A few strays get a warning, and a whole kind of file gets a note."""
    if not choices.config.dataset.path or not os.path.isdir(root := data_set_at(choices.config.dataset.path)):
        return
    kinds, least = defaultdict(list), max(2, min(cases / 2, 20))
    with contextlib.suppress(UsageError):  # A folder that is not used need not be readable.
        unused = choices.dataset.unused()
        forms = [re.sub(r"\d{2,}|(?<![^\W_])\d", "0", os.path.basename(name)) for name in unused]
        counts = Counter(forms)
        for name, form in zip(unused, forms, strict=True):  # A kind is a way of naming files, or else a folder.
            kinds[form if counts[form] >= least else os.path.dirname(name) or name].append(name)
    whole = [names for names in kinds.values() if len(names) >= least]
    if strays := sorted(name for names in kinds.values() if len(names) < least for name in names):
        log.warning(
            "%d image(s) in %s are in neither domain, and go unused: %s.", len(strays), root, some_of(strays, 20)
        )
    if whole:
        choices.note(f"Not used: {some_of((f'{len(names)} images like {names[0]}' for names in whole), 20)}")
