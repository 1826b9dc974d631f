"""The survey's steps, in their order, and its record."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.system.stored import Document, stamped
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.training.plugins.registry import planned_method
from cyclegan_runner._internal.training.survey.alignment import Misalignment, choose_alignment
from cyclegan_runner._internal.training.survey.annotations import choose_annotations
from cyclegan_runner._internal.training.survey.auto import choose_length, choose_recipe
from cyclegan_runner._internal.training.survey.budget import choose_budget
from cyclegan_runner._internal.training.survey.channels import choose_channels, choose_labels
from cyclegan_runner._internal.training.survey.choices import Choice, Choices
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner._internal.training.survey.geometry import choose_flips, choose_resolution
from cyclegan_runner._internal.training.survey.layout import find_domains, find_pairs, refuse_single_images
from cyclegan_runner._internal.training.survey.leftovers import choose_regions, ignore_masks, name_unused
from cyclegan_runner._internal.training.survey.method_choice import choose_method
from cyclegan_runner._internal.training.survey.offsets import ask_about_offsets
from cyclegan_runner._internal.training.survey.pairing import choose_pairing
from cyclegan_runner._internal.training.survey.reading import choose_reading
from cyclegan_runner._internal.training.survey.scale import choose_scale
from cyclegan_runner._internal.training.survey.scoring import choose_main_score, choose_scoring
from cyclegan_runner._internal.training.survey.values import choose_clipping, choose_no_data, choose_ranges
from cyclegan_runner.utils.errors import UsageError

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
    """What the survey has found in the data, and what it has chosen."""

    found: dict[str, Document] = field(default_factory=dict)
    """What each domain's training files are like."""
    choices: list[Choice] = field(default_factory=list)
    misalignment: Misalignment | None = None

    def lines(self) -> Iterator[str]:
        """Yields the lines for the log: one for each domain, and one for each choice."""
        for name, facts in self.found.items():
            described = "".join(words.format(facts[fact]) for fact, words in _FACTS.items() if fact in facts)
            yield f"{name}: {facts['files']} {described}."
        yield from (f"  {choice}" for choice in self.choices)

    def document(self, held_out: dict[str, list[str]]) -> Document:
        """Returns what `survey.json` holds."""
        choices = [{"why": choice.why, "keys": choice.values} for choice in self.choices]
        return stamped({"found": self.found, "chosen": choices, "held_out": held_out})


def surveyed(request: Request, dataset: Dataset, thorough: bool = False) -> tuple[Request, Survey | None]:
    """Returns the request with what the survey has chosen. `thorough` also measures what no choice depends on."""
    choices = Choices(request.settings, request.config, dataset, planned_method(request))
    found = survey(choices, request.cpu, thorough)
    return request.with_choices(choices.chosen, choices.method), found


def survey(choices: Choices, cpu: bool = False, thorough: bool = False) -> Survey | None:
    """Chooses the keys that the user has left open. A plugin's loader reads its own files, and gets no survey."""
    config = choices.config
    if is_plugin(config.dataset.data_loader.type):
        if config.exp.auto:
            raise UsageError(
                "`extends: auto` chooses by the files, and cannot read those of your own loader. Leave it out."
            )
        return None
    if not any(map(os.path.isdir, choices.dataset.folders)):  # The loader says so. --print-config needs no data.
        return None
    find_domains(choices)
    find_pairs(choices)
    a, b = _profiles(choices.dataset)
    if not (a.readers and b.readers):  # The loader says why no file can be read.
        return None
    refuse_single_images(choices.dataset)
    ignore_masks(choices, (a, b))
    choose_reading(choices, *_profiles(choices.dataset))
    a, b = _profiles(choices.dataset)  # The same ones, unless other files are now read, or cut in another way.
    ask_about_offsets(choices, a, b)
    choose_labels(choices, a, b)
    choose_pairing(choices, examples := Examples(a, b))
    choose_annotations(choices, a, b)
    if choices.config.dataset.annotations:  # Masks may have been taken out of A.
        a, b = _profiles(choices.dataset)
        examples = Examples(a, b)
    choose_no_data(choices, examples)
    choose_channels(choices, a, b)
    choose_ranges(choices, a, b, examples)
    choose_resolution(choices, examples)
    choose_regions(choices, a)
    a, b = _profiles(choices.dataset)  # The inputs may now be enlarged.
    examples = examples if choices.config.dataset.enlarge == 1 else Examples(a, b)
    budget = None
    if config.exp.auto:
        choose_method(choices, a, b, examples)
        choose_recipe(choices, budget := choose_budget(choices, cpu), a, b)
    choose_clipping(choices)
    choose_flips(choices, examples, a, b)
    choose_scale(choices, a, b)
    misalignment = choose_alignment(choices, a, examples, thorough)
    name_unused(choices, min(len(a.files.names), len(b.files.names)))
    has_held_out = _hold_out_cases(choices, a, b)
    choose_main_score(choices, examples)
    if budget:
        choose_length(choices, budget, a, b)
        choose_scoring(choices, budget, b, has_held_out)
    return Survey({each.name: each.facts() for each in (a, b)}, choices.made, misalignment)


def _profiles(dataset: Dataset) -> tuple[Profile, Profile]:
    return dataset.profile("a"), dataset.profile("b")


def _hold_out_cases(choices: Choices, a: Profile, b: Profile) -> bool:
    """Chooses `dataset.test_fraction` if that is needed, and returns whether the run has anything to be scored on."""
    settings, has = choices.config.dataset, choices.dataset.has
    if settings.folds:
        return True
    cases = min(each.count_groups(settings.group_by_name) for each in (a, b))
    if (choices.config.exp.auto or settings.match) and not has("test") and cases >= _FEWEST_CASES:
        share = float(f"{min(_TEST_SHARE, _MOST_TEST_CASES / cases):.2g}")
        choices.choose(
            f"There is no test folder for both domains, so some of the {cases} cases are held out, each whole",
            {"dataset.test_fraction": share},
        )
    return has("test") or has("val") or bool(choices.config.dataset.test_fraction)
