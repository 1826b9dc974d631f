"""Keeps the training, validation and test files apart, and takes those that are lacking from the training files."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import AllHeldOutError
from cyclegan_runner.data_loader._overlap import Overlap
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

Sources = dict[str, Source]  # By the domains that each source holds: "a" and "b", or "ab" for pairs.
# A digest of each name that is held out of the training folder: by the same keys, and for test files by `test <key>`.
Record = dict[str, list[str]]

# `val_fraction: auto` holds out a share of the cases, within these limits. If it cannot, it holds out none.
_AUTO_SHARE, _MOST_SHARE, _MOST_CASES, _FEWEST_IMAGES = 0.1, 0.25, 500, 4


class Splits:
    def __init__(self, settings: DatasetConfig, train: Sources, val: Sources, test: Sources) -> None:
        """The sources are the folders' files. Afterwards no file is in two of `train`, `val` and `test`."""
        self._settings = settings
        self._overlap = Overlap(source for split in (train, val, test) for source in split.values())
        self._test_folders = test
        self._val_folders = self._without(val, [*test.values()], "validation")
        self._candidates = self._without(train, [*test.values(), *self._val_folders.values()], "training")
        if emptied := [source for key, source in train.items() if key not in self._candidates]:
            raise AllHeldOutError(
                f"every file in {_folders(emptied[0])} is also held out, so nothing is left to train on. Give the test "
                "and validation folders other files and patients, or set dataset.splits_may_overlap=true."
            )
        if test and settings.test_fraction:
            log.warning("dataset.test_fraction has no effect, since the data set has test folders.")
        untested = self._candidates if settings.test_fraction and not test else {}
        tested = {f"test {key}": self._choose(source, "test_fraction") for key, source in untested.items()}
        self.hold_out(tested)
        if lost := [source for key, source in self._candidates.items() if key not in self.train]:
            raise self._nothing_left(lost[0], "test_fraction")
        lacking = {key: source for key, source in self.train.items() if key not in self._val_folders}
        if not lacking and settings.val_fraction not in (0, "auto"):
            log.warning("dataset.val_fraction has no effect, since the data set has validation folders.")
        chosen = {key: self._choose(source, "val_fraction") for key, source in lacking.items() if settings.val_fraction}
        self.hold_out(tested | (chosen if all(chosen.values()) else {}))
        if self.train.keys() < train.keys():  # The chosen cases have files or patients in common with all others.
            if settings.val_fraction != "auto":
                raise self._nothing_left(next(train[key] for key in train if key not in self.train), "val_fraction")
            self.hold_out(tested)

    def hold_out(self, record: Record) -> None:
        """Makes test and validation files of the training files that `record` names."""
        self.record = record
        tested, rest = self._divided(self._candidates, lambda key: record.get(f"test {key}"))
        taken, self.train = self._divided(rest, lambda key: None if key in self._val_folders else record.get(key))
        self.test, self.val = tested | self._test_folders, self._val_folders | taken
        self.taken = {
            split: sorted({stem for source in sources.values() for stem in source.stems()})
            for split, sources in (("test", tested), ("val", taken))
        }
        self._overlap.forget_files()

    def without_held_out(self, pairs: Source) -> Source:
        """Further training files, less those that are validation or test files too."""
        if kept := self._without({"ab": pairs}, [*self.test.values(), *self.val.values()], "training"):
            return kept["ab"]
        raise AllHeldOutError(f"every pair in {_folders(pairs)} is also held out. Take pairs of training cases.")

    def _divided(self, sources: Sources, digests_for: Callable[[str], list[str] | None]) -> tuple[Sources, Sources]:
        """The files whose names have these digests, and those that are left to train on."""
        rest, taken = {}, {}
        for key, source in sources.items():
            digests = set(digests_for(key) or ())
            held = {file for file, stem in enumerate(source.stems() if digests else ()) if _digest(stem) in digests}
            if held:
                taken[key] = source.subset(sorted(held), is_training=False)
            if others := [file for file in range(source.file_count) if file not in held]:
                rest[key] = source.subset(others, is_training=True) if held else source
        return taken, self._without(rest, [*taken.values()], "training")

    def _choose(self, source: Source, key: str) -> list[str]:
        """Picks files to hold out by their names and patient ids alone, so every run on this data picks the same."""
        fraction, stems = getattr(self._settings, key), source.stems()
        cases = stems if self._settings.splits_may_overlap else self._overlap.cases(source)
        ranked = sorted(set(cases), key=_digest)
        if fraction == "auto":
            images = Counter[str]()
            for items in source.by_file():
                images[cases[source.locate(items[0])[0]]] += len(items)
            count = min(round(_AUTO_SHARE * len(ranked)), _MOST_CASES)
            while count < len(ranked) and sum(images[case] for case in ranked[:count]) < _FEWEST_IMAGES:
                count += 1
            if count > _MOST_SHARE * len(ranked):
                return []
        elif (count := max(1, round(fraction * len(ranked)))) == len(ranked):
            raise self._nothing_left(source, key)
        held = set(ranked[:count])
        return sorted({_digest(stem) for stem, case in zip(stems, cases, strict=True) if case in held})

    def _without(self, split: Sources, held_out: list[Source], purpose: str) -> Sources:
        """The split without what is held out. A source that has nothing left is dropped."""
        kept = {}
        for key, source in split.items():
            shared = self._overlap.find(source, held_out) if held_out else {}
            others = [file for file in range(source.file_count) if file not in shared]
            will_be_refused = purpose == "training" and not others and not self._settings.splits_may_overlap
            if shared and not will_be_refused:
                outcome = "flatter the scores" if self._settings.splits_may_overlap else f"are left out of {purpose}"
                examples = some_of(shared.values(), limit=2)
                log.warning("%d %s file(s) are also held out, and %s: %s.", len(shared), purpose, outcome, examples)
            if not shared or self._settings.splits_may_overlap:
                kept[key] = source
            elif others:
                kept[key] = source.subset(others, is_training=purpose == "training")
        return kept

    def _nothing_left(self, source: Source, key: str) -> UsageError:
        return UsageError(
            f"dataset.{key}={getattr(self._settings, key)} would leave none of the {source.file_count} file(s) "
            f"in {_folders(source)} to train on. Files and patients are held out whole: lower it, or add files."
        )


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _folders(source: Source) -> str:
    return " and ".join(dict.fromkeys(map(str, source.folders.values())))
