"""Joins the runs that differ only in their seed or their fold into one entry, and finds it a short name."""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.results.comparison.formats import shown
from cyclegan_runner._internal.results.comparison.results import Result
from cyclegan_runner._internal.results.comparison.table import differing_keys, keys_worth_showing
from cyclegan_runner._internal.services.runs.folder import is_sweep

_REPEATS = ("exp.seed", "dataset.fold")


@dataclass(frozen=True)
class Entry:
    """One method with one choice of settings."""

    label: str
    """It holds no path."""
    seeds: list[list[Result]]
    """For each seed: its run, or its folds."""

    @property
    def first(self) -> Result:
        return self.seeds[0][0]


def entries_of(results: list[Result]) -> list[Entry]:
    """Returns the entries in the order of their first runs."""
    keys = [key for key in differing_keys(results) if key not in _REPEATS]
    groups: dict[tuple[str, int], dict[int, list[Result]]] = {}
    seen = Counter[tuple[str, int, int]]()
    for result in results:
        config = result.config
        setting = json.dumps([config.exp.label, result.status.state == "finished", *map(result.settings.get, keys)])
        # A second run with the very same settings is no further seed: the code or the data may have changed.
        seen[repeat := (setting, config.exp.seed, config.dataset.fold)] += 1
        groups.setdefault((setting, seen[repeat]), {}).setdefault(config.exp.seed, []).append(result)
    entries = [Entry(_name_of(seeds := list(by_seed.values())), seeds) for by_seed in groups.values()]
    return [replace(entry, label=_told_apart(entry, entries) + _caveat(entry)) for entry in entries]


def _name_of(seeds: list[list[Result]]) -> str:
    """Returns `exp.label`, else the name of the runs' sweep, else their name without its number."""
    first = seeds[0][0]
    if label := first.config.exp.label:
        return label
    parents = [folds[0].run.path.resolve().parent for folds in seeds]
    names = [
        parent.name if is_sweep(parent) else folds[0].run.name for parent, folds in zip(parents, seeds, strict=True)
    ]
    if len(set(names)) == 1:
        return names[0]
    stems = {re.sub(r"[\W_]*(seed|(?<![^\W_])s)?[\W_]*\d+$", "", name) for name in names}  # As in `unet-seed1`.
    return (stems.pop() if len(stems) == 1 else "") or names[0]


def _told_apart(entry: Entry, entries: list[Entry]) -> str:
    """Adds to a label the keys in which its entry differs from the others with that label, or else a number."""
    twins = [other for other in entries if other.label == entry.label]
    if len(twins) == 1:
        return entry.label
    keys = [key for key in keys_worth_showing([other.first for other in twins]) if key not in _REPEATS]

    def values_of(one: Entry) -> str:
        named = tree.short_names(keys).items()
        return ", ".join(f"{name}={_without_folders(shown(one.first.settings.get(key), None))}" for key, name in named)

    if sum(values_of(other) == values_of(entry) for other in twins) > 1:
        return f"{entry.label} {[other is entry for other in twins].index(True) + 1}"
    parents = {other.first.run.path.resolve().parent for other in entries}
    is_one_sweep = len(parents) == 1 and not entry.first.config.exp.label
    return values_of(entry) if is_one_sweep else f"{entry.label} ({values_of(entry)})"


def _without_folders(value: str) -> str:
    return value.rstrip("/").rpartition("/")[2]


def _caveat(entry: Entry) -> str:
    folds, fewest = entry.first.config.dataset.folds, min(map(len, entry.seeds))
    notes = [f"{fewest} of {folds} folds"] if fewest < folds else []
    notes += [] if entry.first.status.state == "finished" else ["unfinished"]
    return f" ({', '.join(notes)})" if notes else ""
