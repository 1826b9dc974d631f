"""The rules of `extends: auto` for the method, the networks, the length and the scores. See docs/auto.md."""

import math

import numpy as np

from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.projected import PIXELS_TO_PAINT
from cyclegan_runner._internal.ground.methods.recipe import CPU, Budget, Situation, largest_crop
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18, HubModel
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_MINUTES_TO_PAINT = 10  # With less, the painter translates no better than `projected`.
_SAME_SPREAD = 0.25  # In standard deviations: how far the quantiles of scans of one contrast lie apart.
_SCORING_SHARE, _FEWEST_SCORED = 0.05, 32
_DINOV2_SECONDS = {1: 0.19, 2: 0.02}  # For an image, by `Budget.width`: measured on one core, and guessed for a GPU.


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
        _get_weights(choices, RESNET18, choices.config.model.features)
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


def choose_scoring(choices: Choices, budget: Budget, b: Profile, has_held_out: bool) -> None:
    """Chooses which scores are taken during training, how often, and on how many images."""
    config, is_open = choices.config, choices.is_open
    is_asked_for, is_paired = not is_open("evaluation.freq"), config.dataset.data_loader.type == "paired"
    if is_asked_for and not config.evaluation.freq:
        return
    if not (is_asked_for or has_held_out):
        choices.note("There are too few cases to hold any out, so there are no scores")
        return
    schedule = {
        "evaluation.freq": math.ceil(config.trainer.num_epochs / budget.scorings),
        "evaluation.max_images": budget.scored_images,
    }
    affordable = _affordable_images(config, budget, choices.method)
    has_time = affordable >= _FEWEST_SCORED
    if not all(is_open(f"evaluation.{key}") for key in ("metric", "features", "inception")):
        choices.choose("Held-out images are scored", schedule)
    elif is_paired and not config.evaluation.features:
        choices.choose("Whole held-out cases are scored against their truth", schedule | {"evaluation.max_images": 200})
    elif (b.is_photos or not is_paired) and (has_time or is_asked_for):
        _get_weights(choices, DINOV2, DINOV2.default)
        fewer = {"evaluation.max_images": max(_FEWEST_SCORED, min(budget.scored_images, affordable))}
        choices.choose("Held-out images are scored by their features", schedule | fewer)
    elif is_paired:
        by_pixels = {"evaluation.metric": "mae", "evaluation.features": None, "evaluation.max_images": 200}
        choices.choose("Held-out pairs are scored against their true images", schedule | by_pixels)
    elif not has_time:
        choices.note("Scores would take too much of the time, so they are left to `evaluate`")


def _affordable_images(config: Config, budget: Budget, method: Method) -> int:
    """Returns how many images can be scored in the share of the run's time that scores may take.

    DINOv2 sees both domains' real images once, and each direction's results at each scoring.
    """
    passes = 2 + budget.scorings * (2 if method.has_way_back else 1)
    minutes = config.trainer.minutes or (20 if budget is CPU else 200)
    return int(_SCORING_SHARE * 60 * minutes / _DINOV2_SECONDS[budget.width] / passes)


def _get_weights(choices: Choices, weights: HubModel, where: str) -> None:
    """Gets the weights, or refuses with the keys that do without them. A failed download must not change a choice."""
    try:
        weights.find(where, otherwise=" Or do without them.")
    except UsageError as error:
        if weights is RESNET18:
            raise undecided(str(error), {"model.structure": "cyclegan"}) from None
        if choices.config.dataset.data_loader.type == "paired":
            raise undecided(str(error), {"evaluation.metric": "mae", "evaluation.features": None}) from None
        raise undecided(str(error), {"evaluation.freq": 0}) from None
