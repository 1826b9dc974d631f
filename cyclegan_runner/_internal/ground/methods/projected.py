"""The two methods on frozen features: their keys, checks and recipes. See `models/projected.py` and `painter.py`."""

import functools
from typing import TYPE_CHECKING

from cyclegan_runner._internal.ground.keys import Amount
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.pretrained import PIXELS_TO_PAINT
from cyclegan_runner._internal.ground.methods.recipe import (
    QUICK_CPU,
    Keys,
    Situation,
    gan_recipe,
    network_keys,
    usual_crop,
)
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config


class ProjectedKeys(MethodKeys):
    """The loss weights that the projected method and the painter share."""

    pixel_weight: Amount = 0.2
    """Weight of the distance between the pixels of output and input: 0.4 for the painter."""
    feature_weight: Amount = 1
    """The same for their frozen features: 0 for the painter. Higher keeps more of the input; lower changes more."""


class PainterKeys(MethodKeys):
    """The loss weights that only the painter has."""

    texture_weight: Amount = 0.9
    """Weight of the loss on new fine texture. Higher keeps smooth areas smooth."""
    gate_weight: Amount = 0.7
    """Weight of the loss on an open gate. Lower changes more of the picture."""


def _recipe(situation: Situation, batch: int, **both: int) -> Keys:
    width = situation.width
    shared = {"lr": 0.002 / width, **both}
    return gan_recipe(situation, {"filters": 16 * width, **shared}, {"filters": 32 * width, **shared}, batch)


def _projected_recipe(situation: Situation) -> Keys:
    return _recipe(situation, batch=8 if situation.width > 1 or min(situation.config.dataset.crop) <= 64 else 4)


def _painter_recipe(situation: Situation) -> Keys:
    stages = 3 if situation.budget is QUICK_CPU else 4  # The fourth stage helps only after some 3,000 steps.
    return _recipe(situation, batch=8 if situation.width > 1 else 2, stages=stages)


def _check_painter(config: "Config") -> None:
    if (generator := config.model.generator.model) != "painter":  # Its losses call that generator's gate.
        raise UsageError(f"painter needs its own generator, and not {generator}. Remove model.generator.model.")


_AVERAGING = {"trainer.average": "ema", "trainer.average_decay": 0.98}
_PROJECTED = {"model": "projected", "lr": 0.002, "beta1": 0}
# Without momentum, one large gradient moves a weight by up to lr / √(1 − beta2). At 0.999 that can wreck the decoder.
_PAINTER = {"model": "painter", "stages": 4, "lr": 0.002, "beta1": 0, "beta2": 0.99}
_PAINTER_GENERATOR = _PAINTER | {"filters": 16, "clipnorm": 1, "pixel_weight": 0.4, "feature_weight": 0}

BUILT_IN = {
    "projected": Method(
        "models.projected:Projected",
        "trainers.projected_trainer:ProjectedTrainer",
        defaults=network_keys(_PROJECTED | {"filters": 16}, _PROJECTED | {"filters": 32})
        | {"model.gan_loss": "hinge", "trainer.batch_size": 8, **_AVERAGING},
        keys=ProjectedKeys.dotted(),
        recipe=_projected_recipe,
        uses_frozen_features=True,
    ),
    "painter": Method(
        "models.painter:Painter",
        "trainers.painter_trainer:PainterTrainer",
        defaults=network_keys(_PAINTER_GENERATOR, _PAINTER | {"filters": 32})
        | {"model.gan_loss": "cross_entropy", "trainer.batch_size": 2, **_AVERAGING},
        keys=(*ProjectedKeys.dotted(), *PainterKeys.dotted()),
        check=_check_painter,
        recipe=_painter_recipe,
        crop=functools.partial(usual_crop, wanted=PIXELS_TO_PAINT),
        uses_frozen_features=True,
    ),
}
