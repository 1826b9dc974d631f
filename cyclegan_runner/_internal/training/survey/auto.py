"""The rules of `extends: auto` for the networks and the length. See docs/auto.md."""

from cyclegan_runner._internal.ground.methods.recipe import Budget, Keys, Situation
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.downloads.hub import HubModel
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner.utils.errors import UsageError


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
