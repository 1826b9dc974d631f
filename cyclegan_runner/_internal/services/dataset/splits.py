"""Keeps the training, validation and test files apart, and takes those that are lacking from the training files."""

import hashlib
import itertools
import os
from collections.abc import Callable

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.overlap import Overlap
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

Split = dict[str, Cases]  # By the domains that they hold: "a" and "b", or "ab" for pairs.
# A digest of each name that is held out of the training folder: by the same keys, and for test files by `test <key>`.
SplitRecord = dict[str, list[str]]

# `val_fraction: auto` holds out a share of the groups, within these limits. If it cannot, it holds out none.
_AUTO_SHARE, _MOST_SHARE, _MOST_GROUPS, _FEWEST_IMAGES = 0.1, 0.25, 500, 4


class Splits:
    """The training, validation and test cases, and the record of those that were taken from the training folders."""

    def __init__(self, settings: DatasetConfig, train: Split, val: Split, test: Split) -> None:
        """Takes the cases in each split's folders. Afterwards no file is in two of `train`, `val` and `test`."""
        self._settings = settings
        self._overlap = Overlap(cases for split in (train, val, test) for cases in split.values())
        self._test_folders = test
        self._val_folders = self._without(val, [*test.values()], "validation")
        self._candidates = self._without(train, [*test.values(), *self._val_folders.values()], "training")
        if emptied := [cases for key, cases in train.items() if key not in self._candidates]:
            raise UsageError(
                f"every file in {emptied[0].folders} is also held out, so nothing is left to train on. Give the test "
                "and validation folders other files and patients, or set dataset.splits_may_overlap=true."
            )
        if test and settings.test_fraction:
            log.warning("dataset.test_fraction has no effect, since the data set has test folders.")
        untested = self._candidates if settings.test_fraction and not test else {}
        tested = {f"test {key}": self._choose(cases, "test_fraction") for key, cases in untested.items()}
        self.hold_out(tested)
        if lost := [cases for key, cases in self._candidates.items() if key not in self.train]:
            raise self._nothing_left(lost[0], "test_fraction")
        lacking = {key: cases for key, cases in self.train.items() if key not in self._val_folders}
        if not lacking and settings.val_fraction not in (0, "auto"):
            log.warning("dataset.val_fraction has no effect, since the data set has validation folders.")
        chosen = {key: self._choose(cases, "val_fraction") for key, cases in lacking.items() if settings.val_fraction}
        self.hold_out(tested | (chosen if all(chosen.values()) else {}))
        if self.train.keys() < train.keys():  # The chosen cases have files or patients in common with all others.
            if settings.val_fraction != "auto":
                raise self._nothing_left(next(train[key] for key in train if key not in self.train), "val_fraction")
            self.hold_out(tested)

    def hold_out(self, record: SplitRecord) -> None:
        """Makes test and validation files of the training files that `record` names."""
        self.record = record
        tested, rest = self._divided(self._candidates, lambda key: record.get(f"test {key}"))
        taken, self.train = self._divided(rest, lambda key: None if key in self._val_folders else record.get(key))
        self.test, self.val = tested | self._test_folders, self._val_folders | taken
        self.taken = {
            name: sorted({case.name for cases in split.values() for case in cases})
            for name, split in (("test", tested), ("val", taken))
        }
        self._overlap.forget_files()

    def count_missing(self, split: str) -> int:
        """Counts the names that the record holds out for "test" or "val", and that no training file has any more."""
        keys = {f"test {key}" if split == "test" else key: cases for key, cases in self._candidates.items()}
        wanted = {key: set(self.record.get(key, ())) for key in keys}
        return sum(len(wanted[key] - {name_digest(case.name) for case in keys[key]}) for key in keys if wanted[key])

    def without_held_out(self, pairs: Cases) -> Cases:
        """Returns extra training pairs, without those that are validation or test files too."""
        if kept := self._without({"ab": pairs}, [*self.test.values(), *self.val.values()], "training"):
            return kept["ab"]
        raise UsageError(f"every pair in {pairs.folders} is also held out. Take pairs of training cases.")

    def _divided(self, split: Split, digests_for: Callable[[str], list[str] | None]) -> tuple[Split, Split]:
        """Divides a split into the cases whose names have these digests, and those that are left to train on."""
        rest, taken = {}, {}
        for key, cases in split.items():
            digests = set(digests_for(key) or ())
            held = (
                {number for number, case in enumerate(cases) if name_digest(case.name) in digests} if digests else set()
            )
            if held:
                taken[key] = cases.subset(sorted(held))
            if others := [file for file in range(len(cases)) if file not in held]:
                rest[key] = cases.subset(others) if held else cases
        return taken, self._without(rest, [*taken.values()], "training")

    def _choose(self, cases: Cases, key: str) -> list[str]:
        """Picks cases to hold out by their names and patient ids alone, so every run on this data picks the same."""
        fraction, names = getattr(self._settings, key), [case.name for case in cases]
        groups = names if self._settings.splits_may_overlap else self._overlap.groups(cases)
        ranked = sorted(set(groups), key=name_digest)
        if fraction == "auto":
            count = min(round(_AUTO_SHARE * len(ranked)), _MOST_GROUPS)
            while count < len(ranked) and not _have_enough_images(cases, groups, set(ranked[:count])):
                count += 1
            if count > _MOST_SHARE * len(ranked):
                return []
        elif (count := max(1, round(fraction * len(ranked)))) == len(ranked):
            raise self._nothing_left(cases, key)
        held = set(ranked[:count])
        return sorted({name_digest(name) for name, group in zip(names, groups, strict=True) if group in held})

    def _without(self, split: Split, held_out: list[Cases], purpose: str) -> Split:
        """Returns the split without what is held out. A domain that has nothing left is dropped."""
        kept = {}
        for key, cases in split.items():
            shared = self._overlap.find(cases, held_out) if held_out else {}
            others = [file for file in range(len(cases)) if file not in shared]
            will_be_refused = purpose == "training" and not others and not self._settings.splits_may_overlap
            if shared and not will_be_refused:
                outcome = "flatter the scores" if self._settings.splits_may_overlap else f"are left out of {purpose}"
                examples = some_of(shared.values(), limit=2)
                log.warning("%d %s file(s) are also held out, and %s: %s.", len(shared), purpose, outcome, examples)
            if not shared or self._settings.splits_may_overlap:
                kept[key] = cases
            elif others:
                kept[key] = cases.subset(others)
        return kept

    def _nothing_left(self, cases: Cases, key: str) -> UsageError:
        return UsageError(
            f"dataset.{key}={getattr(self._settings, key)} would leave none of the {len(cases)} file(s) "
            f"in {cases.folders} to train on. Files and patients are held out whole: lower it, or add files."
        )


def name_digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _have_enough_images(cases: Cases, groups: list[str], held: set[str]) -> bool:
    counts = (cases[number].count_parts() for number, group in enumerate(groups) if group in held)
    return any(total >= _FEWEST_IMAGES for total in itertools.accumulate(counts))
