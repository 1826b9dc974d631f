"""The keys and the recipe of the faithful method. Its losses are in `models/faithful.py`."""

import math
from typing import TYPE_CHECKING

from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.networks import unet_halvings
from cyclegan_runner._internal.ground.methods.recipe import SMALLEST_CROP, Keys, Situation, largest_crop, network_keys
from cyclegan_runner._internal.ground.methods.regression import GENERATOR
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config

_SMALLEST_SIDE = 24  # What its discriminator needs.


class FaithfulKeys(MethodKeys):
    """What the faithful method may change."""

    inverts: bool = False
    """What is bright in A is dark in B. `auto` measures that."""
    keeps_levels: bool = False
    """A and B are in the same units, and only noise and blur are corrected. `auto` measures that."""


def _check(config: "Config") -> None:
    if min(config.dataset.crop) < _SMALLEST_SIDE:
        raise UsageError(f"faithful needs a dataset.image_size of {_SMALLEST_SIDE} or more.")
    settings, generator = config.dataset, config.model.generator
    if generator.keeps_levels and (generator.inverts or settings.channels_of("a") != settings.channels_of("b")):
        raise UsageError("model.generator.keeps_levels needs domains with the same channels, and no `inverts`.")


def _crop(situation: Situation) -> tuple[str, Keys]:
    # Many small crops show the discriminator more different pictures in a step, which steadies it.
    side = max(SMALLEST_CROP, min(situation.budget.crop // 2, largest_crop(situation.a, situation.b)))
    return "Small crops, at the files' own resolution", {
        "dataset.image_size": side,
        "dataset.data_loader.fit_resize": False,
    }


def _recipe(situation: Situation) -> Keys:
    crop, width = situation.config.dataset.crop, situation.width
    blocks = max(1, min(unet_halvings(crop), int(math.log2(min(crop))) - 3))
    generator = {"filters": 16 * width, "blocks": blocks, "lr": 0.002 / width**2}
    return network_keys(generator, {}) | {"trainer.batch_size": 2 if situation.config.dataset.is_3d else 16}


BUILT_IN = {
    "faithful": Method(
        "models.faithful:Faithful",
        "trainers.faithful_trainer:FaithfulTrainer",
        defaults=network_keys(GENERATOR, {}) | {"trainer.batch_size": 16, "dataset.data_loader.fit_resize": False},
        keys=FaithfulKeys.dotted(),
        check=_check,
        recipe=_recipe,
        crop=_crop,
        takes_slabs=True,
        is_adversarial=False,
        predicts_values=True,
    )
}
