"""Fills in the defaults that depend on other keys."""

import math
import os
import re

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.config.validation import validate
from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.networks import generator_named
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.scores import score_named
from cyclegan_runner.utils.schema import Config, DatasetConfig

# These say how the networks see the files. If the user leaves them open, the survey chooses them once for a run.
SURVEYED = (
    *(f"dataset.{key}" for key in "channels value_range pages slice_axis spacing pixel_size crops_per_image".split()),
    *(f"dataset.{key}" for key in "slice_spacing labels unclipped enlarge ignore annotations classes".split()),
    *(f"dataset.data_loader.{key}" for key in ("fit_resize", "random_flip", "random_turn")),
)


def resolve(settings: Tree, source: str, overrides: Tree | None = None, method: Method | None = None) -> Config:
    """Validates the settings, and fills in all the rest.

    `source` and `overrides` tell messages where a key is from. A plugin's defaults count only if its `method` is
    given, so that opening a config never runs a user's code.
    """
    method, settings = method or built_in_method(tree.get(settings, "model.structure")), _named_after_data(settings)
    partly_filled = validate(tree.merge(_fixed_defaults(method), settings), source, overrides)
    for _ in range(3):  # Some depend on others: the patch gives the generator, that its blocks, and those the strides.
        partly_filled = validate(tree.merge(defaults_for(partly_filled, method), settings), source)
    return partly_filled


def defaults_for(config: Config, method: Method) -> Tree:
    """Returns the defaults that replace the schema's, for this config's method, generator, length, data and scoring."""
    generator, crop = config.model.generator, config.dataset.crop
    derived: Tree = {
        "dataset": {"val_fraction": "auto" if config.evaluation.freq else 0},
        "model": {"generator": generator_named(generator.model).defaults(crop)},
        "trainer": {"decay_start_epoch": config.trainer.num_epochs * method.constant_lr_share},
    }
    if config.trainer.minutes:
        derived["trainer"]["num_epochs"] = epochs_in(config.trainer.minutes)
    if config.dataset.name:
        derived["dataset"]["path"] = f"datasets/{config.dataset.name}"
    if config.dataset.masks_a or config.dataset.masks_b:
        derived["model"]["generator"]["keep_weight"] = 10
    if config.dataset.annotations:
        derived["model"]["generator"]["label_weight"] = 1
    own = tree.nested(method.derived_defaults(config))
    return tree.merge(_fixed_defaults(method), derived, own, _for_3d(config), _for_paired_scores(config, method))


def epochs_in(minutes: float) -> int:
    """Returns how many epochs to divide a time into: few if it is short, since each ends with a save and a sheet."""
    return min(200, max(2, round(2 * math.sqrt(minutes))))


def _fixed_defaults(method: Method) -> Tree:
    return tree.nested({**({"dataset.data_loader.type": "paired"} if method.needs_pairs else {}), **method.defaults})


def _for_3d(config: Config) -> Tree:
    if not config.dataset.is_3d:
        return {}
    generator = {"model": "plain_unet", "depth_strides": _depth_strides(config.dataset, config.model.generator.blocks)}
    discriminator = {"depth_strides": _depth_strides(config.dataset, config.model.discriminator.layers)}
    return {"model": {"generator": generator | {"dropout": False}, "discriminator": discriminator}}


def _depth_strides(dataset: DatasetConfig, levels: int) -> tuple[int, ...]:
    """Returns each level's stride along the depth, 1 or 2.

    The depth is halved where slices are under twice as thick as pixels are wide, and at least two remain.
    """
    thickness = dataset.slice_spacing / dataset.spacing if dataset.slice_spacing and dataset.spacing else 1
    depth, strides = dataset.depth, []
    for _ in range(levels):
        strides.append(2 if thickness < 2 and depth % 2 == 0 and depth >= 4 else 1)
        depth, thickness = depth // strides[-1], thickness * strides[-1] / 2
    return tuple(strides)


def _for_paired_scores(config: Config, method: Method) -> Tree:
    """Returns the defaults that score paired measurements against their truth.

    Measurements should be right rather than look real. Any other run without features gets a score that needs none.
    """
    dataset = config.dataset
    is_right_or_wrong = dataset.range_choice("b") or "b" in dataset.labels or method.predicts_values
    metric = metric_for_a_truth(dataset) if dataset.data_loader.type == "paired" else "texture"
    if dataset.data_loader.type != "paired" or not is_right_or_wrong:
        return {} if config.evaluation.features else {"evaluation": {"metric": metric}}
    needs_features = config.evaluation.inception or score_named(config.evaluation.metric).needs_features
    return {"evaluation": {"metric": metric, **({} if needs_features else {"features": None})}}


def metric_for_a_truth(dataset: DatasetConfig) -> str:
    """Returns the main score against a truth. Without units, a file's gain would swamp the error."""
    return "correlation" if dataset.has_auto_range("b") else "mae"


def _named_after_data(settings: Tree) -> Tree:
    """Names a run after its data's folder, if it has `extends: auto` and no name."""
    folder = tree.get(settings, "dataset.path") or tree.get(settings, "dataset.name")
    if tree.get(settings, "exp.auto") is not True or not isinstance(folder, str):
        return settings
    name = re.sub(r"[\\\x00-\x1f\x7f-\x9f]", "_", os.path.basename(os.path.abspath(os.path.expanduser(folder))))
    name = name.encode(errors="replace")[:200].decode(errors="ignore").lstrip(". ").strip()
    return tree.merge({"exp": {"name": name or "data"}}, settings)
