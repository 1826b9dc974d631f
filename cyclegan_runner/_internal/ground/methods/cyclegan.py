"""CycleGAN's keys, checks and recipe. Its losses are in `models/cyclegan.py`."""

from typing import TYPE_CHECKING

from cyclegan_runner._internal.ground.keys import Amount
from cyclegan_runner._internal.ground.methods import pretrained
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.recipe import Keys, Situation, gan_recipe, patchgan_layers
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner.utils.schema import Config


class CycleGanKeys(MethodKeys):
    """CycleGAN's loss weights."""

    recons_weight: Amount = 10
    """Weight of the cycle loss. At 0 its passes are skipped."""
    identity_weight: Amount = 5
    """Absolute weight of the identity loss. At 0 its passes are skipped."""
    calm_weight: Amount = 0
    """Weight of the loss on new fine texture, which costs most on smooth areas."""
    pair_weight: Amount = 0
    """Weight of the L1 loss on `dataset.pairs_a` and `pairs_b`. By default 20 if there are any."""


def _check(config: "Config") -> None:
    dataset = config.dataset
    if dataset.data_loader.type not in ("cyclegan", "paired"):  # A plugin's loader brings its own pairs.
        return
    if bool(dataset.pairs_a) != bool(dataset.pairs_b):
        raise UsageError("dataset.pairs_a and dataset.pairs_b go together. Set both.")
    if (dataset.pairs_a or config.model.generator.pair_weight) and dataset.data_loader.type == "paired":
        raise UsageError("dataset.pairs_a and pair_weight add pairs to unpaired data, and this run's data is paired.")


def _recipe(situation: Situation) -> Keys:
    if pretrained.is_chosen(situation):
        losses = {"recons_weight": 1, "identity_weight": 0.5, "calm_weight": 0.6, "noise": 8}
        if pretrained.is_tiny(situation):  # Shapes have to change, and the cycle keeps all of B's variety in reach.
            losses = {"recons_weight": 2, "identity_weight": 0}
        return {**pretrained.recipe(situation, losses), "trainer.fake_pool_size": 0}
    width = situation.width
    both = {"filters": 24 * width, "lr": 0.0006 / width}
    generator = {"model": "light", "blocks": 2 if width == 1 else 6, "recons_weight": 5, "identity_weight": 0}
    return gan_recipe(situation, generator | both, {"layers": patchgan_layers(situation)} | both, batch=1)


BUILT_IN = {
    "cyclegan": Method(
        "models.cyclegan:CycleGan",
        "trainers.cyclegan_trainer:CycleGanTrainer",
        keys=(
            *CycleGanKeys.dotted(),
            "model.generator.jitter",
            "trainer.fake_pool_size",
            "dataset.masks_b",
            "dataset.pairs_a",
            "dataset.pairs_b",
        ),
        derived_defaults=lambda config: {"model.generator.pair_weight": 20} if config.dataset.pairs_a else {},
        crop=pretrained.crop,
        check=_check,
        recipe=_recipe,
        takes_slabs=True,
        has_way_back=True,
        parallel_passes=2,
    )
}
