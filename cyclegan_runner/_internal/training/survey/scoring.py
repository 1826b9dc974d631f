"""Chooses which scores a run takes, how often, and on how many images. See docs/auto.md."""

import contextlib
import math

import numpy as np

from cyclegan_runner._internal.ground.config.defaults import metric_for_a_truth
from cyclegan_runner._internal.ground.methods.recipe import QUICK_CPU, Budget
from cyclegan_runner._internal.ground.scores import score_named
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.dataset.truth import pairs_in
from cyclegan_runner._internal.services.downloads.hub import DINOV2
from cyclegan_runner._internal.services.pictures.likeness import fit_of
from cyclegan_runner._internal.training.survey.auto import get_weights
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_SHARE = 0.05  # Of the run's time.
_FEWEST_IN_A_SET, _FEWEST_PAIRS, _MOST = 30, 8, 200
_DINOV2_SECONDS = {1: 0.19, 2: 0.02}  # For an image, by `Budget.width`: measured on one core, and guessed for a GPU.
# What a result and its baselines cost without DINOv2, on one core: for each picture, and for each value in it.
_PAIR_SECONDS, _UNPAIRED_SECONDS, _VALUE_SECONDS = 0.01, 0.04, 5e-7
_SLAB_COST = 5  # Overlapping windows and flips make a volume's values this much dearer.


def choose_main_score(choices: Choices, examples: Examples) -> None:
    """Lets validation pairs pick the best model of a run that trains without pairs."""
    config = choices.config
    is_scored = config.evaluation.freq or (config.exp.auto and choices.is_open("evaluation.freq"))
    if (
        is_scored
        and not choices.dataset.paired
        and choices.is_open("evaluation.metric")
        and _validates_on_pairs(choices, examples)
    ):
        choices.choose("The validation files are pairs", {"evaluation.metric": metric_for_a_truth(config.dataset)})


def _validates_on_pairs(choices: Choices, examples: Examples) -> bool:
    dataset, truth = choices.dataset, choices.config.evaluation.truth
    with contextlib.suppress(UsageError):  # The loader names it.
        if dataset.has("val"):
            return bool(pairs_in(dataset.cases("val"), truth, quiet=True))
        if (
            truth
            and examples.partners.correspond
            and fit_of([(each.a.thumbnail, each.b.thumbnail) for each in examples.all]).are_pairs
        ):
            share = {"val_fraction": "auto"} if choices.is_open("dataset.val_fraction") else {}
            return bool(
                pairs_in(dataset.with_settings(dataset.settings.with_keys(share)).splits.val, truth, quiet=True)
            )
    return False


def choose_scoring(choices: Choices, budget: Budget, b: Profile, has_held_out: bool) -> None:
    """Chooses the scores of `extends: auto`, so that they take a twentieth of the time at most."""
    config, is_open, is_paired = choices.config, choices.is_open, choices.dataset.paired
    is_asked_for = not is_open("evaluation.freq")
    if is_asked_for and not config.evaluation.freq:
        return
    if not (is_asked_for or has_held_out):
        choices.note("There are too few cases to hold any out, so there are no scores")
        return
    directions = 2 if choices.method.has_way_back else 1
    seconds = _SHARE * 60 * (config.trainer.minutes or budget.usual_minutes)
    # DINOv2 sees both domains' real images once, a baseline's results once, and the model's at each scoring.
    with_features = int(seconds / _DINOV2_SECONDS[budget.width] / (2 + (1 + budget.scorings) * directions))
    # Pairs are scored on the validation cases and, at the end, on the test cases.
    of_a_case = (_PAIR_SECONDS if is_paired else _UNPAIRED_SECONDS) + _VALUE_SECONDS * _values_of_a_case(config, b)
    affordable = seconds / of_a_case / directions / 2
    scorings = 1 if budget is QUICK_CPU and is_paired and affordable < _FEWEST_PAIRS else budget.scorings
    schedule = {"evaluation.freq": math.ceil(config.trainer.num_epochs / scorings)}
    fewest = _FEWEST_PAIRS if is_paired else _FEWEST_IN_A_SET
    by_pixels = {"evaluation.features": None, "evaluation.max_images": int(np.clip(affordable, fewest, _MOST))}

    if not all(is_open(f"evaluation.{key}") for key in ("metric", "features", "inception")):
        choices.choose("Held-out images are scored", schedule | {"evaluation.max_images": budget.scored_images})
    elif score_named(config.evaluation.metric).of == "pair":
        choices.choose("Whole held-out cases are scored against their truth", schedule | by_pixels)
    elif (b.is_photos or not is_paired) and (with_features >= _FEWEST_IN_A_SET or is_asked_for):
        get_weights(DINOV2, DINOV2.default, {"evaluation.features": None})
        images = max(_FEWEST_IN_A_SET, min(budget.scored_images, with_features))
        choices.choose("Held-out images are scored by their features", schedule | {"evaluation.max_images": images})
    elif is_paired and not config.model.generator.redraws:  # There, the error would pick the most blurred epoch.
        choices.choose("Held-out pairs are scored against their true images", schedule | by_pixels)
    elif not is_paired and (choices.dataset.has("val") or not is_open("dataset.val_fraction")):
        choices.choose("DINOv2 would take too long, so held-out images are scored without it", schedule | by_pixels)
    else:  # So short a run is best at its end, and had better train on all its files.
        at_the_end = {"evaluation.freq": config.trainer.num_epochs}
        choices.choose("DINOv2 would take too long, so the last epoch is scored without it", at_the_end | by_pixels)
        choices.choose("No epoch has to be picked", {"dataset.val_fraction": 0})


def _values_of_a_case(config: Config, b: Profile) -> float:
    """Returns the cost, in values, of what is scored as one: a photo, a volume, a video's frame or a scene's tile."""
    sizes = [
        math.prod(config.dataset.crop if reader.is_scene else reader.plane_shape)
        * (1 if reader.format.is_video else reader.plane_count)
        for reader in b.readers
    ]
    return float(np.median(sizes)) * config.dataset.channels_of("b") * (_SLAB_COST if config.dataset.depth else 1)
