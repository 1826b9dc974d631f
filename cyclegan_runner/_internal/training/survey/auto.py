"""The rules of `extends: auto` for the method, the networks and the length. See docs/auto.md."""

import contextlib
import math

import numpy as np

from cyclegan_runner._internal.ground.methods.projected import PIXELS_TO_PAINT
from cyclegan_runner._internal.ground.methods.recipe import Budget, Keys, Situation, largest_crop
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.dataset.truth import pairs_in
from cyclegan_runner._internal.services.downloads.hub import RESNET18, HubModel
from cyclegan_runner._internal.services.pictures.scans import CT_WINDOW
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner._internal.training.survey.unpaired import Unpaired
from cyclegan_runner.utils.errors import UsageError

_BONE_WEIGHT = 3  # It raises bone's Dice coefficient by about 0.1, and the mean error by half a Hounsfield unit.
_MINUTES_TO_PAINT = 10  # With less, the painter translates no better than `projected`.
# By `Unpaired.agreement`. Measured: 0.75 or more within one contrast, 0.3 for light and heat, and −0.3 for T1 and T2.
_SAME_CONTRAST, _NEGATIVE = 0.5, -0.6


def choose_method(choices: Choices, a: Profile, b: Profile, examples: Examples) -> None:
    """Chooses `model.structure`, by whether the files are paired and whether they are photos or measurements."""
    if not choices.is_open("model.structure"):
        return
    if choices.dataset.paired:
        _choose_for_pairs(choices, a, b, examples)
    elif choices.config.dataset.pairs_a:
        choices.note("Only some files are paired, so the method is cyclegan")
    elif choices.config.dataset.labels:
        choices.note("One domain has label maps, so the method is cyclegan")
    else:
        _choose_without_pairs(choices, a, b)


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


def _are_drawings(domain: Profile) -> bool:
    """Whether most of a typical picture is blank paper."""
    blank = [np.mean(np.abs(each.values - np.median(each.values)) < 4) for each in domain.usual_samples]
    return bool(np.median(blank) > 0.5)


def _choose_without_pairs(choices: Choices, a: Profile, b: Profile) -> None:
    settings, relation = choices.config.dataset, Unpaired(a, b)
    are_colours = a.is_photos and b.is_photos and settings.channels == 3
    if are_colours and relation.are_scenes_of_the_world and not (relation.is_one_faded or _has_a_truth(choices)):
        get_weights(RESNET18, choices.config.model.features, {"model.structure": "cyclegan"})
        has_time = (choices.config.trainer.minutes or math.inf) >= _MINUTES_TO_PAINT
        method = "painter" if has_time and largest_crop(a, b) >= PIXELS_TO_PAINT else "projected"
        choices.choose("The photos are not paired, and differ in their look", {"model.structure": method})
        return
    agreement = relation.agreement
    is_other_kind = a.is_grey != b.is_grey or (a.is_scans and b.is_scans)
    if agreement is None or agreement > (_SAME_CONTRAST if is_other_kind else -0.2) or _are_ct(a, b):
        choices.choose("The files are not paired, and nothing may be invented", {"model.structure": "faithful"})
    elif a.is_scans and b.is_scans:
        raise undecided(
            "these scans are not paired, and their contrasts differ. Unpaired training keeps bright tissue bright, "
            "which is wrong for T1 to T2 and the like. Put a few pairs in pairsA and pairsB beside trainA. Or does "
            "bright tissue stay bright?",
            {"model.structure": "faithful"},
        )
    elif agreement < _NEGATIVE and settings.channels_of("a") == settings.channels_of("b"):
        keys = {"model.structure": "faithful", "model.generator.inverts": True}
        choices.choose("The files are not paired, and one domain is like the other's negative", keys)
    else:
        get_weights(RESNET18, choices.config.model.features, {"model.structure": "faithful"})
        choices.choose("The files are not paired, and their contrasts differ", {"model.structure": "neighbours"})


def _are_ct(*domains: Profile) -> bool:
    return all(sample.is_ct for domain in domains for sample in domain.usual_samples)


def _has_a_truth(choices: Choices) -> bool:
    """Whether held-out files are pairs. A look has no true answer."""
    dataset, truth = choices.dataset, choices.config.evaluation.truth
    with contextlib.suppress(UsageError):  # The loader names it.
        return any(pairs_in(dataset.cases(each), truth, quiet=True) for each in ("val", "test") if dataset.has(each))
    return False


def choose_recipe(choices: Choices, budget: Budget, a: Profile, b: Profile) -> None:
    """Lets the method choose its crop, and then the networks for that crop."""
    choices.choose(*choices.method.crop(Situation(choices.config, budget, a, b, choices.is_open)))
    recipe = choices.method.recipe(Situation(choices.config, budget, a, b, choices.is_open))
    choices.choose(f"The networks are sized for {budget.name}", recipe)


def choose_length(choices: Choices, budget: Budget, a: Profile, b: Profile) -> None:
    """Chooses the number of epochs and their length, unless the user has given minutes or epochs."""
    config = choices.config
    if config.trainer.minutes or not choices.is_open("trainer.num_epochs"):
        return
    images = max(a.picture_count, b.picture_count)
    is_short = images * config.dataset.crops_per_image < budget.steps * config.trainer.batch_size
    steps = {"trainer.steps_per_epoch": budget.steps} if is_short or a.is_scenes or b.is_scenes else {}
    choices.choose("No --minutes are given", {"trainer.num_epochs": budget.epochs, **steps})


def get_weights(weights: HubModel, where: str, without: Keys) -> None:
    """Gets the weights, or refuses with the keys that do `without` them. A failed download must not change a choice."""
    try:
        weights.find(where, otherwise=" Or do without them.")
    except UsageError as error:
        raise undecided(str(error), dict(without)) from None
