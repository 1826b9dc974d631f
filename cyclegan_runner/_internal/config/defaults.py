"""Defaults that follow from other keys, and the keys that a choice leaves without effect."""

import math
from collections.abc import Iterator
from typing import Any

from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.plugins import is_plugin
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner._internal.config.validation import all_keys, validate
from cyclegan_runner.utils.schema import Config

_CUT: Tree = {
    "model": {
        "generator": {"downsample": "blur", "upsample": "blur", "init": "xavier"},
        "discriminator": {"downsample": "blur", "init": "xavier"},
    },
}
METHOD_DEFAULTS: dict[str, Tree] = {
    "cyclegan": {},
    "cut": tree.merge(_CUT, {"trainer": {"num_epochs": 400}}),
    "fastcut": tree.merge(_CUT, {"model": {"generator": {"nce_weight": 10}}}),
    "pix2pix": {
        "dataset": {"data_loader": {"type": "paired"}},
        "model": {"gan_loss": "cross_entropy", "generator": {"model": "unet", "dropout": True}},
    },
}


def resolve(settings: Tree, source: str, overrides: Tree | None = None) -> Config:
    """Validates the settings and fills in all the rest."""
    given = validate(settings, source, overrides)
    method = METHOD_DEFAULTS.get(given.model.structure, {})
    config = validate(tree.merge(method, settings), source)
    return validate(tree.merge(method, _derived(config), settings), source)


def _derived(config: Config) -> Tree:
    generator, crop = config.model.generator, config.dataset.crop
    halvings = min(8, (math.gcd(*crop) & -math.gcd(*crop)).bit_length() - 1)
    derived: Tree = {
        "model": {"generator": {"blocks": halvings if generator.model == "unet" else 9 if min(crop) >= 256 else 6}},
        "trainer": {
            "decay_start_epoch": config.trainer.num_epochs * (0.75 if config.model.structure == "fastcut" else 0.5)
        },
    }
    if generator.model == "light":
        derived["model"]["generator"]["upsample"] = "resize"
    if generator.model == "unet":
        derived["model"]["generator"] |= {"upsample": "transpose", "downsample": "stride"}
    if config.dataset.name:
        derived["dataset"] = {"path": f"datasets/{config.dataset.name}"}
    return derived


def keys_without_effect(config: Config) -> Iterator[str]:
    """A warning for each key that is set although nothing reads it."""
    values = config.model_dump()
    fields = dict(all_keys())
    for key, switch, applies in _CONDITIONS:
        choice = tree.get(values, switch)
        if tree.get(values, key) != fields[key].default and not applies(choice) and not is_plugin(choice):
            yield f"{key} has no effect with {switch}: {choice}."


def _one_of(*choices: Any) -> Any:
    return lambda choice: choice in choices


# A key, the key that decides whether it is read, and the built-in choices that read it.
_CONDITIONS = [
    ("model.generator.recons_weight", "model.structure", _one_of("cyclegan")),
    ("model.generator.identity_weight", "model.structure", _one_of("cyclegan")),
    ("trainer.fake_pool_size", "model.structure", _one_of("cyclegan")),
    ("model.generator.nce_weight", "model.structure", _one_of("cut", "fastcut")),
    ("model.generator.l1_weight", "model.structure", _one_of("pix2pix")),
    ("model.options", "model.structure", _one_of()),
    ("model.generator.options", "model.generator.model", _one_of()),
    ("model.generator.downsample", "model.generator.model", _one_of("resnet", "light")),
    ("model.discriminator.options", "model.discriminator.model", _one_of()),
    ("dataset.data_loader.options", "dataset.data_loader.type", _one_of()),
    ("dataset.data_loader.pair_order", "dataset.data_loader.type", _one_of("paired")),
    ("dataset.data_loader.random_fit", "dataset.data_loader.fit_resize", _one_of(True)),
    ("trainer.label_smoothing", "model.gan_loss", _one_of("lsgan", "cross_entropy")),
    ("trainer.lr_schedule", "trainer.use_lr_decay", _one_of(True)),
    ("trainer.lr_step_epochs", "trainer.lr_schedule", _one_of("step")),
    ("trainer.lr_step_factor", "trainer.lr_schedule", _one_of("step")),
    ("trainer.average_decay", "trainer.average", _one_of("ema")),
    ("trainer.average_start_epoch", "trainer.average", _one_of("ema", "swa")),
]
