"""The defaults and the recipe of the method that learns from nearest neighbours. See `models/neighbours.py`."""

from typing import TYPE_CHECKING

from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.recipe import network_keys
from cyclegan_runner._internal.ground.methods.regression import GENERATOR, whole_crop, whole_recipe
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config


def _check(config: "Config") -> None:
    if any(side % 16 for side in config.dataset.crop):
        raise UsageError("neighbours needs a dataset.image_size that is a multiple of 16.")


BUILT_IN = {
    "neighbours": Method(
        "models.neighbours:Neighbours",
        "trainers.regression_trainer:RegressionTrainer",
        defaults=network_keys(GENERATOR | {"model": "pretrained_unet"}, {}) | {"trainer.batch_size": 2},
        check=_check,
        recipe=whole_recipe,
        crop=whole_crop,
        is_adversarial=False,
        uses_frozen_features=True,
    )
}
