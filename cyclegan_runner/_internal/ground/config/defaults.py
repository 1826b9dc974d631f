"""Fills in the defaults that depend on other keys."""

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.methods import generator_named, method_named
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.config.validation import validate
from cyclegan_runner.utils.schema import Config


def resolve(settings: Tree, source: str, overrides: Tree | None = None) -> Config:
    """Validates the settings and fills in all the rest. `source` and `overrides` tell messages where a key is from."""
    method = method_named(tree.get(settings, "model.structure"))
    partly_filled = validate(tree.merge(method.defaults, settings), source, overrides)
    return validate(tree.merge(defaults_for(partly_filled), settings), source)


def defaults_for(config: Config) -> Tree:
    """The defaults that replace the schema's, given this config's method, generator, length, data and scoring."""
    method, generator, crop = method_named(config.model.structure), config.model.generator, config.dataset.crop
    derived: Tree = {
        "dataset": {"val_fraction": "auto" if config.evaluation.freq else 0},
        "model": {"generator": generator_named(generator.model).defaults(crop)},
        "trainer": {"decay_start_epoch": config.trainer.num_epochs * method.constant_lr_share},
    }
    if config.dataset.name:
        derived["dataset"]["path"] = f"datasets/{config.dataset.name}"
    if config.dataset.masks_a or config.dataset.masks_b:
        derived["model"]["generator"]["keep_weight"] = 10
    return tree.merge(method.defaults, derived)
