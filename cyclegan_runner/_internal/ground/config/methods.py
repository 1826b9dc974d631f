"""The built-in methods, loaders and networks, by the names that a config uses.

Classes are given as `module:name`, so that reading a config does not load TensorFlow.
"""

import operator
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Method:
    """All that the runner knows about one `model.structure`."""

    model: str
    trainer: str = "trainers.one_way_trainer:OneWayTrainer"
    defaults: Tree = field(default_factory=dict)
    """Its settings, where they differ from the schema's."""
    keys: tuple[str, ...] = ()
    """The keys that it reads and that some other method does not."""
    constant_lr_share: float = 0.5
    """The share of the epochs before the learning rate starts to fall, unless the config says."""
    needs_pairs: bool = False
    parallel_passes: int = 1
    """How many passes of its step are independent, so that a CPU can run them side by side."""


_CUT_NETWORKS: Tree = {
    "model": {
        "generator": {"downsample": "blur", "upsample": "blur", "init": "xavier"},
        "discriminator": {"downsample": "blur", "init": "xavier"},
    },
}
METHODS = {
    "cyclegan": Method(
        "models.cyclegan:CycleGan",
        "trainers.cyclegan_trainer:CycleGanTrainer",
        keys=("model.generator.recons_weight", "model.generator.identity_weight", "trainer.fake_pool_size"),
        parallel_passes=2,
    ),
    "cut": Method(
        "models.cut:Cut",
        defaults=tree.merge(_CUT_NETWORKS, {"trainer": {"num_epochs": 400}}),
        keys=("model.generator.nce_weight",),
    ),
    "fastcut": Method(
        "models.cut:FastCut",
        defaults=tree.merge(_CUT_NETWORKS, {"model": {"generator": {"nce_weight": 10}}}),
        keys=("model.generator.nce_weight",),
        constant_lr_share=0.75,
    ),
    "pix2pix": Method(
        "models.pix2pix:Pix2Pix",
        defaults={
            "dataset": {"data_loader": {"type": "paired"}},
            "model": {"gan_loss": "cross_entropy", "generator": {"model": "unet", "dropout": True}},
        },
        keys=("model.generator.l1_weight",),
        needs_pairs=True,
    ),
    "projected": Method(
        "models.projected:Projected",
        "trainers.projected_trainer:ProjectedTrainer",
        defaults={
            "model": {
                "gan_loss": "hinge",
                "generator": {"model": "projected", "filters": 16, "lr": 0.002, "beta1": 0},
                "discriminator": {"model": "projected", "filters": 32, "lr": 0.002, "beta1": 0},
            },
            "trainer": {"batch_size": 8, "average": "ema", "average_decay": 0.98},
        },
        keys=("model.generator.feature_weight", "model.generator.pixel_weight"),
    ),
}
# The keys that name code, and each one's built-in choices. Any of them may name a plugin instead.
CHOICES = {
    "dataset.data_loader.type": {
        "cyclegan": "data_loader.cyclegan_dataloader:CycleGanDataLoader",
        "paired": "data_loader.paired_dataloader:PairedDataLoader",
    },
    "model.structure": {name: method.model for name, method in METHODS.items()},
    "model.generator.model": {
        **{name: f"models.networks:{name}" for name in ("resnet", "light", "unet")},
        "projected": "models._projected_networks:generator",
    },
    "model.discriminator.model": {
        "patchgan": "models.networks:patchgan",
        "projected": "models._projected_networks:heads",
    },
}


def method_named(structure: object) -> Method:
    """The record of a built-in method. A plugin gets one with nothing special in it."""
    return METHODS.get(str(structure), Method(str(structure)))


def uses_frozen_features(config: Config) -> bool:
    return "projected" in (config.model.structure, config.model.discriminator.model)


def check_names(config: Config) -> None:
    """Refuses an unknown method, loader or network, and parts that cannot work together."""
    for key, known in CHOICES.items():
        name = operator.attrgetter(key)(config)
        if name not in known and not is_plugin(name):
            raise UsageError(
                f"{key} is {name!r}, which is unknown.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or give your own as file.py:name."
            )
    if method_named(config.model.structure).needs_pairs and config.dataset.data_loader.type == "cyclegan":
        raise UsageError(f"{config.model.structure} needs pairs of images. Set dataset.data_loader.type=paired.")
    if config.model.generator.model == "projected" and config.model.structure in METHODS.keys() - {"projected"}:
        raise UsageError("model.generator.model: projected is only for model.structure: projected. Set that too.")
    if config.model.generator.keep_weight:
        _check_masks(config)


def _check_masks(config: Config) -> None:
    dataset, structure = config.dataset, config.model.structure
    if dataset.channels_of("a") != dataset.channels_of("b"):
        raise UsageError(
            "masks and model.generator.keep_weight compare output with input, so dataset.channels must be equal."
        )
    is_built_in = structure in METHODS and not is_plugin(dataset.data_loader.type)
    if is_built_in and not (dataset.masks_a or (dataset.masks_b and structure == "cyclegan")):
        raise UsageError(f"model.generator.keep_weight needs masks, and {structure} has none. Set dataset.masks_a.")
