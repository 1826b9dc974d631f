"""The built-in methods, loaders and networks, by the names that a config uses.

Classes are given as `module:name`, so that reading a config does not load TensorFlow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner.utils.schema import Config, GeneratorConfig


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
    takes_slabs: bool = False
    """It works in 2.5-D and 3-D."""
    is_adversarial: bool = True
    predicts_values: bool = False
    """Its results are read as measurements. So its loss is masked, and its targets' brightest spots are kept."""
    parallel_passes: int = 1
    """How many parts of its step a CPU should run side by side: whole passes or, in a small network, single ops."""
    uses_frozen_features: bool = False
    needs_generator: str | None = None
    """The one generator whose parts its losses call."""


def _resnet_defaults(crop: tuple[int, ...]) -> Tree:
    return {"blocks": 9 if min(crop) >= 256 else 6}


@dataclass(frozen=True)
class Network:
    """All that the runner knows about one generator or discriminator."""

    build: str
    keys: tuple[str, ...] = ()
    """The keys of its section that it reads and that some other network does not."""
    defaults: Callable[[tuple[int, ...]], Tree] = _resnet_defaults
    """A generator's settings that depend on the crop, or that differ from the schema's."""
    multiple: Callable[[GeneratorConfig], int] = lambda _: 4
    """What a generator's crop must be a multiple of."""
    uses_frozen_features: bool = False
    only_for: str | None = None
    """The one built-in method that can train it."""
    has_3d_form: bool = False


def unet_halvings(crop: tuple[int, ...]) -> int:
    """How often all sides divide by 2, up to the paper's 8."""
    return min(8, (math.gcd(*crop) & -math.gcd(*crop)).bit_length() - 1)


def _unet_defaults(crop: tuple[int, ...]) -> Tree:
    return {"blocks": unet_halvings(crop), "upsample": "transpose", "downsample": "stride"}


_RESNET_KEYS = ("blocks", "dropout", "upsample", "downsample", "init")
GENERATORS = {
    "resnet": Network("models.networks:resnet", _RESNET_KEYS),
    "light": Network(
        "models.networks:light", _RESNET_KEYS, lambda crop: _resnet_defaults(crop) | {"upsample": "resize"}
    ),
    "unet": Network(
        "models.networks:unet", ("blocks", "dropout", "upsample", "init"), _unet_defaults, lambda g: 2**g.blocks
    ),
    "plain_unet": Network(
        "models.plain_unet:plain_unet",
        ("blocks", "depth_strides"),
        lambda crop: {"blocks": min(3, unet_halvings(crop)), "filters": 32},
        lambda g: 2**g.blocks,
        has_3d_form=True,
    ),
    "projected": Network(
        "models._projected_networks:generator", multiple=lambda _: 16, uses_frozen_features=True, only_for="projected"
    ),
    "painter": Network(
        "models._projected_networks:painter",
        ("brush", "stages"),
        multiple=lambda g: 2 ** (g.stages + 1),
        uses_frozen_features=True,
        only_for="painter",
    ),
}
DISCRIMINATORS = {
    "patchgan": Network(
        "models.networks:patchgan",
        ("layers", "spectral_norm", "downsample", "init", "depth_strides"),
        has_3d_form=True,
    ),
    "projected": Network("models._projected_networks:heads", uses_frozen_features=True),
    "painter": Network("models._projected_networks:painter_heads", ("stages",), uses_frozen_features=True),
}
NETWORKS = {"model.generator": GENERATORS, "model.discriminator": DISCRIMINATORS}

_CUT_NETWORKS: Tree = {
    "model": {
        "generator": {"downsample": "blur", "upsample": "blur", "init": "xavier"},
        "discriminator": {"downsample": "blur", "init": "xavier"},
    },
}
# Without momentum, one large gradient moves a weight by up to lr / √(1 − beta2). At 0.999 that can wreck the decoder.
_PAINTER_NETWORKS = {"model": "painter", "stages": 4, "lr": 0.002, "beta1": 0, "beta2": 0.99}
_PAINTER_PRICES = {"pixel_weight": 0.4, "feature_weight": 0}
_REGRESSION_OPTIMIZER = {"optimizer": "conv_muon", "lr": 0.001, "beta1": 0.9, "beta2": 0.99}
METHODS = {
    "cyclegan": Method(
        "models.cyclegan:CycleGan",
        "trainers.cyclegan_trainer:CycleGanTrainer",
        keys=(
            "model.generator.recons_weight",
            "model.generator.identity_weight",
            "trainer.fake_pool_size",
            "model.generator.pair_weight",
            "dataset.masks_b",
            "dataset.pairs_a",
            "dataset.pairs_b",
        ),
        takes_slabs=True,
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
        takes_slabs=True,
    ),
    "regression": Method(
        "models.regression:Regression",
        "trainers.regression_trainer:RegressionTrainer",
        defaults={
            "dataset": {"data_loader": {"type": "paired"}},
            "model": {"generator": {"model": "plain_unet", **_REGRESSION_OPTIMIZER}},
            "trainer": {"batch_size": 8},
        },
        keys=("model.generator.uncertainty_weight",),
        needs_pairs=True,
        takes_slabs=True,
        is_adversarial=False,
        predicts_values=True,
        parallel_passes=2,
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
        uses_frozen_features=True,
    ),
    "painter": Method(
        "models.painter:Painter",
        "trainers.painter_trainer:PainterTrainer",
        defaults={
            "model": {
                "gan_loss": "cross_entropy",
                "generator": {"filters": 16, "clipnorm": 1, **_PAINTER_NETWORKS, **_PAINTER_PRICES},
                "discriminator": {"filters": 32, **_PAINTER_NETWORKS},
            },
            "trainer": {"batch_size": 2, "average": "ema", "average_decay": 0.98},
        },
        keys=(
            "model.generator.feature_weight",
            "model.generator.pixel_weight",
            "model.generator.texture_weight",
            "model.generator.gate_weight",
        ),
        uses_frozen_features=True,
        needs_generator="painter",
        parallel_passes=2,
    ),
}
# The keys that name code, and each one's built-in choices. Any of them may name a plugin instead.
CHOICES = {
    "dataset.data_loader.type": {
        "cyclegan": "data_loader.cyclegan_dataloader:CycleGanDataLoader",
        "paired": "data_loader.paired_dataloader:PairedDataLoader",
    },
    "model.structure": {name: method.model for name, method in METHODS.items()},
    **{f"{section}.model": {name: row.build for name, row in rows.items()} for section, rows in NETWORKS.items()},
}


def method_named(structure: object) -> Method:
    """The record of a built-in method. A plugin gets one with all the defaults."""
    return METHODS.get(str(structure), Method(str(structure)))


def generator_named(name: str) -> Network:
    return GENERATORS.get(name, Network(name))


def uses_frozen_features(config: Config) -> bool:
    model = config.model
    parts = (
        method_named(model.structure),
        generator_named(model.generator.model),
        DISCRIMINATORS.get(model.discriminator.model),
    )
    return any(part and part.uses_frozen_features for part in parts)
