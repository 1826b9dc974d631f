"""The built-in methods, loaders and networks, by the names that a config uses.

Classes are given as `module:name`, so that reading a config does not load TensorFlow.
"""

import operator
from dataclasses import dataclass, field

from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.plugins import is_plugin
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


@dataclass(frozen=True)
class Method:
    """All that the runner knows about one `model.structure`."""

    model: str
    trainer: str = "trainers.one_way_trainer:OneWayTrainer"
    defaults: Tree = field(default_factory=dict)
    """Its paper's settings, where they differ from the schema's."""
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
}
# The keys that name code, and each one's built-in choices. Any of them may name a plugin instead.
CHOICES = {
    "dataset.data_loader.type": {
        "cyclegan": "data_loader.cyclegan_dataloader:CycleGanDataLoader",
        "paired": "data_loader.paired_dataloader:PairedDataLoader",
    },
    "model.structure": {name: method.model for name, method in METHODS.items()},
    "model.generator.model": {name: f"models.networks:{name}" for name in ("resnet", "light", "unet")},
    "model.discriminator.model": {"patchgan": "models.networks:patchgan"},
}


def method_named(structure: object) -> Method:
    """The record of a built-in method. A plugin gets one with nothing special in it."""
    return METHODS.get(str(structure), Method(str(structure)))


def check_names(config: Config) -> None:
    """Refuses an unknown method, loader or network, and a method whose loader cannot serve it."""
    for key, known in CHOICES.items():
        name = operator.attrgetter(key)(config)
        if name not in known and not is_plugin(name):
            raise UsageError(
                f"{key} is {name!r}, which is unknown.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or give your own as file.py:name."
            )
    if method_named(config.model.structure).needs_pairs and config.dataset.data_loader.type == "cyclegan":
        raise UsageError(f"{config.model.structure} needs pairs of images. Set dataset.data_loader.type=paired.")
