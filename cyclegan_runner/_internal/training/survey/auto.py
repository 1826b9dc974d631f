"""The rules of `extends: auto` for the method, the networks and the length. See docs/auto.md."""

import math

import numpy as np

from cyclegan_runner._internal.ground.methods.projected import PIXELS_TO_PAINT
from cyclegan_runner._internal.ground.methods.recipe import Budget, Keys, Situation, largest_crop
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.downloads.hub import RESNET18, HubModel
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.errors import UsageError

_MINUTES_TO_PAINT = 10  # With less, the painter translates no better than `projected`.
_SAME_SPREAD = 0.25  # In standard deviations: how far the quantiles of scans of one contrast lie apart.


def choose_method(choices: Choices, a: Profile, b: Profile, examples: Examples) -> None:
    """Chooses `model.structure`, by whether the files are paired and whether they are photos or measurements."""
    if not choices.is_open("model.structure"):
        return
    settings = choices.config.dataset
    if choices.dataset.paired:
        is_measured = settings.range_choice("b") or not b.is_photos or settings.no_data is not None
        if "b" not in settings.labels and (is_measured or examples.is_restoration):
            adds_input = examples.is_restoration and settings.channels_of("a") == settings.channels_of("b")
            keys = {"model.structure": "regression", "model.generator.adds_input": adds_input}
            choices.choose("The results should be right, more than look real", keys)
        else:
            choices.choose("The targets are pictures or label maps", {"model.structure": "pix2pix"})
    elif settings.pairs_a:
        choices.note("Only some files are paired, so the method is cyclegan")
    elif a.is_photos and b.is_photos and settings.channels == 3:
        get_weights(RESNET18, choices.config.model.features, {"model.structure": "cyclegan"})
        has_time = (choices.config.trainer.minutes or math.inf) >= _MINUTES_TO_PAINT
        method = "painter" if has_time and largest_crop(a, b) >= PIXELS_TO_PAINT else "projected"
        choices.choose("The photos are not paired", {"model.structure": method})
    elif a.is_scans and b.is_scans and _has_other_contrast(a, b):
        raise undecided(
            "these scans are not paired, and their contrasts differ. Unpaired training keeps bright tissue bright, "
            "which is wrong for T1 to T2 and the like. Put a few pairs in pairsA and pairsB beside trainA. Or does "
            "bright tissue stay bright?",
            {"model.structure": "cyclegan"},
        )
    else:
        choices.note("The files are not paired, so the method is cyclegan")


def _has_other_contrast(a: Profile, b: Profile) -> bool:
    """Whether the tissue's values are spread differently in two domains of scans without units."""
    shapes = []
    for domain in (a, b):
        tissue = [each.values[each.values > each.values.mean() / 2] for each in domain.usual_samples if not each.is_ct]
        if not tissue or domain.most(reader.has_absolute_units for reader in domain.readers):
            return False
        ranks = [np.quantile(each, np.linspace(0.05, 0.95, 10)) for each in tissue if each.size]
        shapes.append(np.median([(each - each.mean()) / (each.std() + 1e-30) for each in ranks] or [0], axis=0))
    return bool(np.abs(shapes[0] - shapes[1]).max() > _SAME_SPREAD)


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
