"""The rules of `extends: auto` for the method. See docs/auto.md."""

import contextlib

import numpy as np

from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.dataset.truth import pairs_in
from cyclegan_runner._internal.services.downloads.hub import RESNET18
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.scans import CT_WINDOW
from cyclegan_runner._internal.training.survey.auto import get_weights
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner._internal.training.survey.unpaired import Unpaired
from cyclegan_runner.utils.errors import UsageError

_BONE_WEIGHT = 3  # It raises bone's Dice coefficient by about 0.1, and the mean error by half a Hounsfield unit.
# By `Unpaired.agreement`. Measured: 0.7 or more within one contrast, 0.3 for light and heat, and −0.2 for T1 and T2.
_SURELY_THE_SAME, _SAME_CONTRAST, _UNRELATED, _NEGATIVE = 0.8, 0.5, -0.2, -0.6
_PAPER, _FULL_INK = (
    0.25,
    0.8,
)  # The least share of bare paper, and the least strength of the strongest tenth of the ink.
_SAME_SPREAD = 0.25  # In standard deviations: how far the quantiles of scans of one contrast lie apart.


def choose_method(choices: Choices, a: Profile, b: Profile, examples: Examples) -> None:
    """Chooses `model.structure`, by whether the files are paired and whether they are photos or measurements."""
    relation = Unpaired(a, b)
    if not choices.is_open("model.structure"):
        pass
    elif choices.dataset.paired:
        _choose_for_pairs(choices, a, b, examples)
    elif choices.config.dataset.pairs_a:
        choices.note("Only some files are paired, so the method is cyclegan")
    elif choices.config.dataset.labels:
        choices.note("One domain has label maps, so the method is cyclegan")
    else:
        _choose_without_pairs(choices, a, b, relation)
    model, has_own_range = choices.config.model, any(map(choices.config.dataset.has_auto_range, "ab"))
    if (
        "model.generator.keeps_levels" in choices.method.keys
        and not (model.generator.inverts or has_own_range)
        and relation.have_the_same_levels
    ):
        why = "The domains' levels differ no more than their files do, so only noise and blur are corrected"
        choices.choose(why, {"model.generator.keeps_levels": True})


def _choose_for_pairs(choices: Choices, a: Profile, b: Profile, examples: Examples) -> None:
    settings = choices.config.dataset
    is_measured = settings.range_choice("b") or not b.is_photos or settings.no_data is not None
    channels = settings.channels_of("a"), settings.channels_of("b")
    if "b" not in settings.labels and (is_measured or examples.is_restoration):
        adds_input = examples.is_restoration and channels[0] == channels[1]
        keys = {"model.structure": "regression", "model.generator.adds_input": adds_input}
        choices.choose("The results should be right, more than look real", keys)
        if _are_ct(b) and not adds_input and settings.range_of("b") == CT_WINDOW:
            choices.choose("Thin bone is easily missed", {"model.generator.bone_weight": _BONE_WEIGHT})
    elif not settings.labels and a.is_photos and b.is_grey and not a.is_grey and not _are_drawings(b):
        get_weights(RESNET18, choices.config.model.features, {"model.structure": "pix2pix"})
        keys = {"model.structure": "regression", "model.generator.model": "pretrained_unet"}
        choices.choose("A grey target of a colour photo is a measurement, such as heat or depth", keys)
    else:
        choices.choose("The targets are pictures or label maps", {"model.structure": "pix2pix"})
        if "b" not in settings.labels and channels[1] == 3:
            _take_pretrained_networks(choices, "The targets should look real")


def _are_drawings(domain: Profile) -> bool:
    """Whether most of a typical picture is blank paper."""
    blank = [np.mean(np.abs(each.values - np.median(each.values)) < 4) for each in domain.usual_samples]
    return bool(np.median(blank) > 0.5)


def _are_drawn(domain: Profile) -> bool:
    """Whether the pictures are flat colours, or full ink on plain paper. Cells and scans have shades on their black."""
    verdicts = []
    for sample in domain.usual_samples:
        shades = sample.values.mean(axis=1) / type_range(sample.values.dtype)[1]
        ink = np.abs(shades - (shades.mean() > 0.5))
        is_inked = np.mean(ink < 0.02) > _PAPER and np.quantile(ink, 1 - np.mean(ink >= 0.02) / 10) > _FULL_INK
        verdicts.append(sample.is_flat or is_inked)
    return 2 * sum(verdicts) > len(verdicts)


def _choose_without_pairs(choices: Choices, a: Profile, b: Profile, relation: Unpaired) -> None:
    settings = choices.config.dataset
    are_colours = a.is_photos and b.is_photos and settings.channels == 3
    if are_colours and relation.are_scenes_of_the_world and not (relation.is_one_faded or _has_a_truth(choices)):
        _take_pretrained_networks(choices, "The photos are not paired, and differ in their look")
        return
    if settings.annotations and a.is_photos and b.is_photos and _are_drawn(a):
        _take_pretrained_networks(choices, "The labelled pictures are drawn, and so are no measurements")
        return
    if a.is_scans and b.is_scans and _have_other_contrasts(a, b, relation.agreement):
        raise undecided(
            "these scans are not paired, and their contrasts differ. Unpaired training keeps bright tissue bright, "
            "which is wrong for T1 to T2 and the like. Put a few pairs in pairsA and pairsB beside trainA. Or does "
            "bright tissue stay bright?",
            {"model.structure": "faithful"},
        )
    agreement, is_other_kind = relation.agreement, a.is_grey != b.is_grey
    if agreement is None or a.is_scans or agreement > (_SAME_CONTRAST if is_other_kind else _UNRELATED):
        choices.choose("The files are not paired, and nothing may be invented", {"model.structure": "faithful"})
    elif agreement < _NEGATIVE and not is_other_kind:
        keys = {"model.structure": "faithful", "model.generator.inverts": True}
        choices.choose("The files are not paired, and one domain is like the other's negative", keys)
    else:
        get_weights(RESNET18, choices.config.model.features, {"model.structure": "faithful"})
        choices.choose("The files are not paired, and their contrasts differ", {"model.structure": "neighbours"})


def _take_pretrained_networks(choices: Choices, why: str) -> None:
    """Chooses the generator on frozen features, from which the method's recipe takes the rest."""
    if choices.is_open("model.generator.model"):
        get_weights(RESNET18, choices.config.model.features, {"model.structure": choices.config.model.structure})
    choices.choose(why, {"model.generator.model": "pretrained"})


def _have_other_contrasts(a: Profile, b: Profile, agreement: float | None) -> bool:
    """Decides for two domains of scans. Where the `agreement` leaves a doubt, the spread of their values settles it."""
    if _are_ct(a, b):
        return False
    if agreement is not None and not _SAME_CONTRAST < agreement < _SURELY_THE_SAME:
        return agreement <= _SAME_CONTRAST
    shapes = []
    for domain in (a, b):
        tissue = [each.values[each.values > each.values.mean() / 2] for each in domain.usual_samples if not each.is_ct]
        if not tissue or domain.most(reader.has_absolute_units for reader in domain.readers):
            return False
        ranks = [np.quantile(each, np.linspace(0.05, 0.95, 10)) for each in tissue if each.size]
        shapes.append(np.median([(each - each.mean()) / (each.std() + 1e-30) for each in ranks] or [0], axis=0))
    return bool(np.abs(shapes[0] - shapes[1]).max() > _SAME_SPREAD)


def _are_ct(*domains: Profile) -> bool:
    return all(sample.is_ct for domain in domains for sample in domain.usual_samples)


def _has_a_truth(choices: Choices) -> bool:
    """Whether held-out files are pairs. A look has no true answer."""
    dataset, truth = choices.dataset, choices.config.evaluation.truth
    with contextlib.suppress(UsageError):  # The loader names it.
        return any(pairs_in(dataset.cases(each), truth, quiet=True) for each in ("val", "test") if dataset.has(each))
    return False
