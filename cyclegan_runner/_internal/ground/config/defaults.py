"""Fills in the defaults that depend on other keys."""

import os
import re

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.methods import generator_named, method_named
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.config.validation import validate
from cyclegan_runner.utils.schema import Config

# These say how the networks see the files. If the user leaves them open, the survey chooses them once for a run.
SURVEYED = (
    *(f"dataset.{key}" for key in "channels value_range pages slice_axis spacing pixel_size crops_per_image".split()),
    "dataset.labels",
    "dataset.data_loader.fit_resize",
)


def resolve(settings: Tree, source: str, overrides: Tree | None = None) -> Config:
    """Validates the settings and fills in all the rest. `source` and `overrides` tell messages where a key is from."""
    method, settings = method_named(tree.get(settings, "model.structure")), _named_after_data(settings)
    partly_filled = validate(tree.merge(method.defaults, settings), source, overrides)
    partly_filled = validate(tree.merge(defaults_for(partly_filled), settings), source)  # Some depend on others.
    return validate(tree.merge(defaults_for(partly_filled), settings), source)


def defaults_for(config: Config) -> Tree:
    """The defaults that replace the schema's, given this config's method, generator, length, data and scoring."""
    method, generator, crop = method_named(config.model.structure), config.model.generator, config.dataset.crop
    derived: Tree = {
        "dataset": {"val_fraction": "auto" if config.evaluation.freq else 0},
        "model": {"generator": generator_named(generator.model).defaults(crop)},
        "trainer": {"decay_start_epoch": config.trainer.num_epochs * method.constant_lr_share},
    }
    if config.trainer.minutes:  # Few epochs in a short run, since each ends with a checkpoint and a sample sheet.
        derived["trainer"]["num_epochs"] = min(200, max(2, round(2 * config.trainer.minutes**0.5)))
    if config.dataset.name:
        derived["dataset"]["path"] = f"datasets/{config.dataset.name}"
    if config.dataset.masks_a or config.dataset.masks_b:
        derived["model"]["generator"]["keep_weight"] = 10
    return tree.merge(method.defaults, derived)


def _named_after_data(settings: Tree) -> Tree:
    """With `extends: auto`, a run without a name gets that of its data's folder."""
    folder = tree.get(settings, "dataset.path") or tree.get(settings, "dataset.name")
    if tree.get(settings, "exp.auto") is not True or not isinstance(folder, str):
        return settings
    name = re.sub(r"[\\\x00-\x1f\x7f-\x9f]", "_", os.path.basename(os.path.abspath(os.path.expanduser(folder))))
    name = name.encode(errors="replace")[:200].decode(errors="ignore").lstrip(". ").strip()
    return tree.merge({"exp": {"name": name or "data"}}, settings)
