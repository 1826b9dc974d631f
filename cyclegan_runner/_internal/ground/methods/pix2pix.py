"""The keys, defaults and recipe of pix2pix. Its losses are in `models/pix2pix.py`."""

from cyclegan_runner._internal.ground.keys import Amount
from cyclegan_runner._internal.ground.methods import pretrained
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.networks import unet_halvings
from cyclegan_runner._internal.ground.methods.recipe import Keys, Situation, gan_recipe, patchgan_layers


class Pix2PixKeys(MethodKeys):
    """The loss weights of pix2pix."""

    l1_weight: Amount = 100
    """Weight of the L1 loss."""
    perceptual_weight: Amount = 0
    """Weight of the L1 loss between the frozen features of a translation and of its truth."""


def _recipe(situation: Situation) -> Keys:
    if pretrained.is_chosen(situation):
        return pretrained.recipe(situation, {"redraws": True, "l1_weight": 5, "perceptual_weight": 2})
    scale = situation.width**2
    generator = {"filters": 16 * scale, "lr": 0.0008 / scale, "dropout": False}
    if situation.width == 1:
        generator["blocks"] = max(2, unet_halvings(situation.config.dataset.crop) - 2)
    return gan_recipe(situation, generator, {"filters": 16 * scale, "layers": patchgan_layers(situation)}, batch=4)


BUILT_IN = {
    "pix2pix": Method(
        "models.pix2pix:Pix2Pix",
        "trainers.pix2pix_trainer:Pix2PixTrainer",
        defaults={"model.gan_loss": "cross_entropy", "model.generator.model": "unet", "model.generator.dropout": True},
        keys=(*Pix2PixKeys.dotted(), "model.generator.jitter"),
        recipe=_recipe,
        crop=pretrained.crop,
        needs_pairs=True,
        takes_slabs=True,
    )
}
