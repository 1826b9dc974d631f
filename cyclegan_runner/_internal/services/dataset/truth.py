"""Finds a truth among the held-out files of unpaired data: files of like names that show the same thing."""

import contextlib
from typing import Literal

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.cases import Cases, matched_by_name
from cyclegan_runner._internal.services.dataset.glimpse import Glimpse, some_in_runs
from cyclegan_runner._internal.services.dataset.partners import find_partners
from cyclegan_runner._internal.services.dataset.splits import Split
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.likeness import fit_of
from cyclegan_runner.utils.errors import UsageError

_MOST_COMPARED = 16


def pairs_in(split: Split, truth: bool | Literal["auto"] = "auto", quiet: bool = False) -> Cases | None:
    """Returns a split's cases as pairs, or None if they are none. `truth` is the value of `evaluation.truth`."""
    if "ab" in split or not truth or split.keys() != {"a", "b"}:
        return split.get("ab")
    files, first = {domain: split[domain].lead for domain in "ab"}, split["a"]
    if truth is True:
        return Cases(first.settings, first.split, matched_by_name(files, quiet))
    partners = find_partners(*(list(map(each.stem, each.names)) for each in files.values()))
    if not partners.correspond:
        return None
    with contextlib.suppress(UsageError):  # Volumes that lie at different places are no pairs.
        pairs = Cases(first.settings, first.split, matched_by_name(files, quiet=True))
        if _show_the_same(pairs.at_full_size()):
            return pairs
    if not (quiet or partners.may_be_chance):
        log.info(
            "The held-out files in %s have like names, but do not clearly show the same thing, so they are not scored "
            "as pairs. If they are pairs, set evaluation.truth=true.",
            " and ".join(cases.folders for cases in split.values()),
        )
    return None


def _show_the_same(pairs: Cases) -> bool:
    thumbnails, numbers = [], some_in_runs(len(pairs), _MOST_COMPARED)
    for case in map(pairs.__getitem__, numbers):
        with contextlib.suppress(ImageError):  # Such as two photos of different sizes.
            planes = case.some_planes()
            a, b = (Glimpse([plane[domain] for plane in planes]).thumbnail for domain in "ab")
            thumbnails.append((a, b))
    return 2 * len(thumbnails) > len(numbers) and fit_of(thumbnails).are_pairs
