"""The survey's steps, in their order, and its record."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.spread import spread_over
from cyclegan_runner._internal.ground.system.stored import Document, stamped
from cyclegan_runner._internal.services.folders.data_files import data_folders
from cyclegan_runner._internal.training.survey.alignment import Misalignment, choose_alignment
from cyclegan_runner._internal.training.survey.cache import choose_cache
from cyclegan_runner._internal.training.survey.choices import Choice, Choices
from cyclegan_runner._internal.training.survey.domain import Domain
from cyclegan_runner._internal.training.survey.layout import find_domains, find_pairs
from cyclegan_runner._internal.training.survey.pairing import is_side_by_side
from cyclegan_runner._internal.training.survey.reading import choose_reading
from cyclegan_runner._internal.training.survey.recipes import choose_length, choose_method, choose_scoring, choose_size
from cyclegan_runner._internal.training.survey.scale import choose_scale
from cyclegan_runner._internal.training.survey.values import choose_values
from cyclegan_runner.data_loader._internal import Location, locate, missing_folder, side_by_side_folder
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config, DatasetConfig

_TEST_SHARE, _MOST_TEST_CASES, _FEWEST_CASES = 0.15, 500, 3
_FACTS = {
    "kinds": "{} image(s)",
    "sizes": " of {}",
    "axes": "; axes {}",
    "pixel sizes": "; pixels of {}",
    "channels": "; {} channel(s)",
    "types": " of {}",
    "values": ", from {}",
}


@dataclass(frozen=True)
class Survey:
    found: dict[str, Document] = field(default_factory=dict)
    """What each domain's training files are like."""
    choices: list[Choice] = field(default_factory=list)
    misalignment: Misalignment | None = None

    def lines(self) -> Iterator[str]:
        for name, facts in self.found.items():
            described = "".join(words.format(facts[fact]) for fact, words in _FACTS.items() if fact in facts)
            yield f"{name}: {facts['files']} {described}."
        yield from (f"  {choice}" for choice in self.choices)

    def document(self, held_out: dict[str, list[str]]) -> Document:
        """What `survey.json` holds."""
        choices = [{"why": choice.why, "keys": choice.values} for choice in self.choices]
        return stamped({"found": self.found, "chosen": choices, "held_out": held_out})


def surveyed(request: Request, thorough: bool = False) -> tuple[Request, Survey | None]:
    """The request with what the survey has chosen. `thorough` also measures what no choice depends on."""
    chosen, found = survey(request.settings, request.config, request.cpu, thorough)
    return request.with_choices(chosen), found


def survey(settings: Tree, config: Config, cpu: bool = False, thorough: bool = False) -> tuple[Tree, Survey | None]:
    """Values for the keys that `settings` leave open. A plugin's loader reads its own files, and gets no survey."""
    if is_plugin(config.dataset.data_loader.type):
        if config.exp.auto:
            raise UsageError(
                "`extends: auto` chooses by the files, and cannot read those of your own loader. Leave it out."
            )
        return {}, None
    if not any(map(os.path.isdir, data_folders(config.dataset))):  # The loader says so. --print-config needs no data.
        return {}, None
    choices = Choices(settings, config)
    with _warnings_muted():
        find_domains(choices)
        find_pairs(choices)
        a, b = _domains(choices.config)
        if not (a.readers and b.readers):  # The loader says why no file can be read.
            return choices.chosen, None
        before = choices.config
        choose_reading(choices, a, b)
        a, b = (a, b) if choices.config is before else _domains(choices.config)
        choose_values(choices, a, b)
        size = None
        if choices.config.exp.auto:
            choose_method(choices, a, b)
            size = choose_size(choices, a, b, cpu)
        choose_scale(choices, a, b)
        choose_cache(choices, a, b)
        misalignment = choose_alignment(choices, a, b, thorough)
        has_held_out = _hold_out_cases(choices, a, b)
        if size:
            choose_length(choices, size, a, b)
            choose_scoring(choices, size, b, has_held_out)
        return choices.chosen, Survey({each.name: each.facts() for each in (a, b)}, choices.made, misalignment)


def _domains(config: Config) -> tuple[Domain, Domain]:
    settings = config.dataset
    if settings.data_loader.type == "paired" and (folder := side_by_side_folder(settings, "train")):
        a, b = (Domain(each, Location(folder), settings, settings.data_loader.pair_order.index(each)) for each in "ab")
        if not is_side_by_side([reader.path for reader in spread_over(a.readers, 16)], settings.crop):
            raise UsageError(
                f"the files in {folder} do not look like pairs side by side: they have no middle seam, and their "
                "halves are not square. If they are single images, put them in trainA and trainB. If they are pairs, "
                "give dataset.image_size the shape of a half, as [height, width]."
            )
        return a, b
    a, b = (
        Domain(letter, locate(settings, "train", letter) or _missing(settings, letter), settings) for letter in "ab"
    )
    return a, b


def _missing(settings: DatasetConfig, letter: str) -> NoReturn:
    raise missing_folder(settings, "train", letter)


def _hold_out_cases(choices: Choices, a: Domain, b: Domain) -> bool:
    """Returns whether the run has anything to be scored on."""
    settings, cases = choices.config.dataset, min(a.case_count, b.case_count)

    def has(split: str) -> bool:
        return all(locate(settings, split, letter) for letter in "ab") or bool(side_by_side_folder(settings, split))

    if (choices.config.exp.auto or settings.match) and not has("test") and cases >= _FEWEST_CASES:
        share = float(f"{min(_TEST_SHARE, _MOST_TEST_CASES / cases):.2g}")
        choices.choose("There is no test folder, so whole cases are held out", {"dataset.test_fraction": share})
    return has("test") or has("val") or bool(choices.config.dataset.test_fraction)


@contextlib.contextmanager
def _warnings_muted() -> Iterator[None]:
    """The loader opens the same files, and gives the same warnings."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    log.filters.insert(0, is_shown)  # First, so that no other filter takes a muted warning for one that was given.
    try:
        yield
    finally:
        log.removeFilter(is_shown)
