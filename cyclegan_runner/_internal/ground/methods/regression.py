"""Regression's keys and defaults, and its recipes for 2-D, 2.5-D and 3-D. Its loss is in `models/regression.py`."""

import math
from typing import TYPE_CHECKING

from cyclegan_runner._internal.ground.keys import Amount
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.networks import unet_halvings
from cyclegan_runner._internal.ground.methods.recipe import (
    GPU,
    SMALLEST_CROP,
    Keys,
    Situation,
    largest_crop,
    network_keys,
    usual_crop,
)
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config

_THICK = 3  # Slices that are this many pixels apart have little in common with those further away.
_SIDE_IN_3D, _FEWEST_SLICES_IN_3D = 96, 16
_SIDE_TO_RECOGNISE = 128
_BATCH_PIXELS = 8 * 32 * 32  # The pixels in one batch, on a CPU.


class RegressionKeys(MethodKeys):
    """What regression's network predicts."""

    adds_input: bool = False
    """It learns a change to its input, and so keeps rare things, such as a lesion. `auto` sets it for restoration."""
    bone_weight: Amount = 0
    """For CT targets: how much more an error counts in bone, which is rare. `auto` sets 3."""
    uncertainty_weight: Amount = 0
    """Weight of the loss by which it learns its own error. By default 0.02 with `plain_unet` and `pretrained_unet`."""


def _derived_defaults(config: "Config") -> Keys:
    is_unbounded = config.model.generator.model in ("plain_unet", "pretrained_unet")
    return {"model.generator.uncertainty_weight": 0.02} if is_unbounded else {}


def _check(config: "Config") -> None:
    if config.model.generator.adds_input and config.dataset.channels_of("a") != config.dataset.channels_of("b"):
        raise UsageError("model.generator.adds_input needs inputs and targets with equally many channels.")
    if config.model.generator.bone_weight and config.dataset.has_auto_range("b"):
        raise UsageError("model.generator.bone_weight is for CT targets, with one dataset.value_range for all.")


def _crop(situation: Situation) -> tuple[str, Keys]:
    a, b, is_open = situation.a, situation.b, situation.is_open
    if situation.config.model.generator.model == "pretrained_unet":
        return whole_crop(situation)
    # In the time that a CPU has, many small crops teach more than a few large ones.
    room = largest_crop(a, a) // (2 if situation.width == 1 else 1)
    side = max(SMALLEST_CROP, min(situation.budget.crop, room))
    slices = min(a.fewest_slices, b.fewest_slices)
    if not slices or situation.config.dataset.is_3d or not is_open("dataset.neighbours"):
        return "The crop suits the pictures and the device", {"dataset.image_size": side}
    thickness = a.typical_slice / a.typical_pixel if a.typical_slice and a.typical_pixel else 1
    suits_3d = thickness < _THICK and slices >= _FEWEST_SLICES_IN_3D
    if situation.budget is GPU and suits_3d and is_open("dataset.image_size"):
        side = min(side, _SIDE_IN_3D)
        depth = max(8, 8 * int(min(side / thickness, a.typical_slices) / 8))
        return "3-D, with a patch that is about a cube in mm", {"dataset.image_size": [depth, side, side]}
    neighbours = min(2 if thickness < _THICK else 1, (slices - 1) // 2)
    why = "2.5-D, since 3-D needs thin slices, a large GPU and time"
    return why, {"dataset.image_size": side, "dataset.neighbours": neighbours}


def _recipe(situation: Situation) -> Keys:
    dataset, width = situation.config.dataset, situation.width
    if situation.config.model.generator.model == "pretrained_unet":
        return whole_recipe(situation)
    blocks = max(1, min(unet_halvings(dataset.crop), int(math.log2(min(dataset.crop))) - 4 + width, 4))
    batch = max(2, _BATCH_PIXELS // math.prod(dataset.crop)) if width == 1 else 16
    return {
        "dataset.data_loader.fit_resize": False,  # A measured result must not be blurred by shrinking.
        "dataset.data_loader.random_turn": True,
        "model.generator.filters": 16 * width,
        "model.generator.blocks": blocks,
        "model.generator.lr": 0.002 / width**2,
        "trainer.batch_size": 2 if dataset.is_3d else batch,
    }


def whole_crop(situation: Situation) -> tuple[str, Keys]:
    """Chooses a crop that shows most of a photo, from which `pretrained_unet` can tell what things are."""
    return usual_crop(situation, wanted=_SIDE_TO_RECOGNISE)


def whole_recipe(situation: Situation) -> Keys:
    """Sizes `pretrained_unet`. A photo's sky stays at the top, so there are no turns."""
    width = situation.width
    keys = network_keys({"filters": 16 * width, "lr": 0.001 / width}, {})
    return keys | {"trainer.batch_size": 2 if width == 1 else 16, "dataset.data_loader.random_fit": True}


GENERATOR = {"model": "plain_unet", "optimizer": "conv_muon", "lr": 0.001, "beta1": 0.9, "beta2": 0.99}
BUILT_IN = {
    "regression": Method(
        "models.regression:Regression",
        "trainers.regression_trainer:RegressionTrainer",
        defaults=network_keys(GENERATOR, {}) | {"trainer.batch_size": 8},
        keys=RegressionKeys.dotted(),
        derived_defaults=_derived_defaults,
        check=_check,
        recipe=_recipe,
        crop=_crop,
        needs_pairs=True,
        takes_slabs=True,
        is_adversarial=False,
        predicts_values=True,
    )
}
