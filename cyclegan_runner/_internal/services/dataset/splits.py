"""Keeps the training, validation and test files apart, and takes those that are lacking from the training files."""

import hashlib
import itertools
import os
from collections import Counter

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.overlap import Overlap
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

Split = dict[str, Cases]  # By the domains that they hold: "a" and "b", or "ab" for pairs.
# A digest of each name that is held out of the training folder: by the same keys, and for test files by `test <key>`.
# Under `contents <that key>` each of those digests stands beside its file's `Files.content`.
SplitRecord = dict[str, list[str]]

# `val_fraction: auto` holds out a share of the groups, within these limits. If it cannot, it holds out none.
_AUTO_SHARE, _MOST_SHARE, _MOST_GROUPS, _FEWEST_IMAGES = 0.1, 0.25, 500, 4
_FEW_GROUPS = 64


class Splits:
    """The training, validation and test cases, and the record of those that were taken from the training folders."""

    def __init__(self, settings: DatasetConfig, train: Split, val: Split, test: Split) -> None:
        """Takes the cases in each split's folders. Afterwards no file is in two of `train`, `val` and `test`."""
        self._settings = settings
        self._overlap = Overlap(cases for split in (train, val, test) for cases in split.values())
        self._test_folders = {} if settings.fold else test  # A fold leaves those for the ensemble.
        self._val_folders = self._without(val, [*test.values()], "validation")
        self._candidates = self._without(train, [*test.values(), *self._val_folders.values()], "training")
        if emptied := [cases for key, cases in train.items() if key not in self._candidates]:
            raise UsageError(
                f"every file in {emptied[0].folders} is also held out, so nothing is left to train on. Give the test "
                "and validation folders other files and patients, or set dataset.splits_may_overlap=true."
            )
        untested = {key: cases for key, cases in self._candidates.items() if settings.test_fraction and key not in test}
        if settings.test_fraction and not untested:
            log.warning("dataset.test_fraction has no effect, since the data set has test folders.")
        for_test = {key: self._choose(cases, "test_fraction") for key, cases in untested.items()}
        if settings.fold:
            for_test = {key: self._fold_of(cases) for key, cases in self._candidates.items()}
        tested = _record({f"test {key}": cases for key, cases in for_test.items()})
        self.hold_out(tested)
        if lost := [cases for key, cases in self._candidates.items() if key not in self.train]:
            raise self._nothing_left(lost[0], "folds" if settings.fold else "test_fraction")
        lacking = {key: cases for key, cases in self.train.items() if key not in self._val_folders}
        if not lacking and settings.val_fraction not in (0, "auto"):
            log.warning("dataset.val_fraction has no effect, since the data set has validation folders.")
        chosen = {key: self._choose(cases, "val_fraction") for key, cases in lacking.items() if settings.val_fraction}
        self.hold_out(tested | (_record(chosen) if all(chosen.values()) else {}))
        if self.train.keys() < train.keys():  # The chosen cases have files or patients in common with all others.
            if settings.val_fraction != "auto":
                raise self._nothing_left(next(train[key] for key in train if key not in self.train), "val_fraction")
            self.hold_out(tested)

    def hold_out(self, record: SplitRecord) -> None:
        """Makes test and validation files of the training files that `record` has, whatever their names now are."""
        self.record = record
        self.gone, self.changed = Counter[str](), Counter[str]()
        """For "test" and "val": how many recorded cases are nowhere, and how many have left only their name."""
        tested, rest = self._divided(self._candidates, "test")
        taken, self.train = self._divided(rest, "val")
        self.test, self.val = tested | self._test_folders, taken | self._val_folders
        self.taken = {
            name: sorted({case.name for cases in split.values() for case in cases})
            for name, split in (("test", tested), ("val", taken))
        }
        self._overlap.forget_files()

    def count_missing(self, split: str) -> int:
        """Counts the cases that the record holds out for "test" or "val", and that are not there as they were."""
        return self.gone[split] + self.changed[split]

    def without_held_out(self, pairs: Cases) -> Cases:
        """Returns extra training pairs, without those that are validation or test files too."""
        if kept := self._without({"ab": pairs}, [*self.test.values(), *self.val.values()], "training"):
            return kept["ab"]
        raise UsageError(f"every pair in {pairs.folders} is also held out. Take pairs of training cases.")

    def _divided(self, split: Split, purpose: str) -> tuple[Split, Split]:
        """Divides a split into the cases that the record has for "test" or "val", and those that are left."""
        rest, taken = {}, {}
        for key, cases in split.items():
            held = self._recorded(cases, key if purpose == "val" else f"test {key}", purpose)
            if held:
                taken[key] = cases.subset(sorted(held))
            if others := [file for file in range(len(cases)) if file not in held]:
                rest[key] = cases.subset(others) if held else cases
        return taken, self._without(rest, [*taken.values()], "training")

    def _recorded(self, cases: Cases, key: str, purpose: str) -> set[int]:
        """Finds the numbers of the recorded cases: by their content or, failing that, by their name."""
        if not (names := set(self.record.get(key, ()))):
            return set()
        named = {number: digest for number, case in enumerate(cases) if (digest := name_digest(case.name)) in names}
        entries = [entry.split() for entry in self.record.get(f"contents {key}", ())]
        wanted, files = {content for _, content in entries}, cases.lead
        found = {number: content for number in named if (content := files.content(number)) in wanted} if wanted else {}
        if lost := wanted - {*found.values()}:
            sizes = {int(content.partition(":")[0]) for content in lost}
            others = (number for number in range(len(cases)) if files.size(number) in sizes)
            found |= {number: content for number in others if (content := files.content(number)) in lost}
            lost -= {*found.values()}
        unknown = {name for name, content in entries if content in lost} if entries else names
        self.gone[purpose] += len(unknown - {*named.values()})
        self.changed[purpose] += len(unknown & {*named.values()}) if entries else 0
        return {*found, *(number for number, digest in named.items() if digest in unknown)}

    def _choose(self, cases: Cases, key: str) -> Cases:
        """Picks cases to hold out by their names and patient ids, so every run on this data picks the same."""
        fraction, names = getattr(self._settings, key), [case.name for case in cases]
        groups = names if self._settings.splits_may_overlap else self._overlap.groups(cases)
        ranked = _odd_ones_last(sorted(set(groups), key=name_digest), cases, groups)
        if fraction == "auto":
            count = min(round(_AUTO_SHARE * len(ranked)), _MOST_GROUPS)
            while count < len(ranked) and not _have_enough_images(cases, groups, set(ranked[:count])):
                count += 1
            if count > _MOST_SHARE * len(ranked):
                return cases.subset([])
        elif (count := max(1, round(fraction * len(ranked)))) == len(ranked):
            raise self._nothing_left(cases, key)
        held = set(ranked[:count])
        return cases.subset([number for number, group in enumerate(groups) if group in held])

    def _fold_of(self, cases: Cases) -> Cases:
        """Deals the patients out to the folds by their names, and returns this fold's cases."""
        groups, count = self._overlap.groups(cases), self._settings.folds
        if len(ranked := sorted(set(groups), key=name_digest)) < count:
            raise UsageError(f"{cases.folders} has {len(ranked)} case(s), which is too few for {count} folds.")
        held = set(ranked[self._settings.fold - 1 :: count])
        return cases.subset([number for number, group in enumerate(groups) if group in held])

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


def _record(held_out: Split) -> SplitRecord:
    record: SplitRecord = {}
    for key, cases in held_out.items():
        entries = sorted({(name_digest(case.name), cases.lead.content(number)) for number, case in enumerate(cases)})
        record |= {key: sorted({name for name, _ in entries}), f"contents {key}": list(map(" ".join, entries))}
    return record


def name_digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _odd_ones_last(ranked: list[str], cases: Cases, groups: list[str]) -> list[str]:
    """Moves the groups that the screen leaves out to the end. Among few, one might be all that is held out."""
    if not cases.screen or len(ranked) > _FEW_GROUPS:
        return ranked
    members = {group: [cases[n] for n, each in enumerate(groups) if each == group] for group in ranked}
    return sorted(ranked, key=lambda group: all(case.objection() for case in members[group]))


def _have_enough_images(cases: Cases, groups: list[str], held: set[str]) -> bool:
    counts = (cases[number].count_parts() for number, group in enumerate(groups) if group in held)
    return any(total >= _FEWEST_IMAGES for total in itertools.accumulate(counts))
