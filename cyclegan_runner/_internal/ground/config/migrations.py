"""Brings the settings that a run has stored up to date, whichever release wrote them.

A stored config has no format number. It lists every key of its time, so its keys tell its age.
"""

import re

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.config.validation import check_keys
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import NOT_IN_WANDB_PROJECTS

# For each key that was added after the first release: the value that describes what runs did until then.
# A new method's own keys need no entry, since no earlier run reads them.
# A stored run gets these, and never today's defaults, which may change.
BEFORE_THE_KEY_EXISTED: Tree = {
    "exp": {"auto": False, "label": None},
    "dataset": {
        "match": None,
        "ignore": [],
        "screen": False,
        "group_by_name": False,
        "unclipped": [],
        "no_data": None,
        "enlarge": 1,
        "test_fraction": 0,
        "folds": 0,
        "fold": 0,
        "spacing": None,
        "slice_spacing": None,
        "neighbours": 0,
        "regions": None,
        "pairs_a": None,
        "pairs_b": None,
        "crops_per_image": 1,
        "val_fraction": 0,
        "splits_may_overlap": True,
        "masks_a": None,
        "masks_b": None,
        "annotations": None,
        "classes": [],
        "labels": [],
        "pages": "channels",
        "slice_axis": "auto",
        "pixel_size": None,
        "calibrate": False,
        "correct_scenes": False,
        "cache_megabytes": 2000,
        "skip_formats": "animation avif dicom heic metaimage nifti nrrd numpy scene slide video".split(),
        "data_loader": {"options": {}, "random_turn": False, "window": None},
    },
    "model": {
        "features": "timm/resnet18.a1_in1k",
        "align": False,
        "losses": {},
        "options": {},
        "generator": {
            "options": {},
            "beta2": None,
            "pixel_weight": 0.2,
            "feature_weight": 1,
            "texture_weight": 0.3,
            "gate_weight": 0.05,
            "inverts": False,
            "keeps_levels": False,
            "bone_weight": 0,
            "brush": "soft",
            "stages": 3,
            "keep_weight": 0,
            "label_weight": 0,
            "pair_weight": 0,
            "uncertainty_weight": 0,
            "adds_input": False,
            "variety_weight": 2,
            "jitter": False,
            "noise": 0,
            "redraws": False,
            "perceptual_weight": 0,
            "calm_weight": 0,
            "depth_strides": [],
        },
        "discriminator": {"options": {}, "beta2": None, "stages": 3, "depth_strides": []},
    },
    "trainer": {"minutes": None, "recompute": False, "callbacks": {}},
    "evaluation": {"inception": False, "metrics": {}, "truth": "auto"},
    "notify": {"warnings": True, "private": "auto"},  # "auto", so that old runs' data is private too.
    "tracking": {"mlflow": False, "wandb": False},
}
# For each format that is newer than `dataset.skip_formats`: a key that the same release brought.
FORMAT_CAME_WITH = {"metaimage": "dataset.match", "nrrd": "dataset.match", "numpy": "dataset.screen"}
# Values that exist so that stored runs keep their behaviour. The manual's tables leave them out.
ONLY_IN_STORED_RUNS = {"model.generator.brush": "soft", "dataset.data_loader.pair_order": "ba_halves"}


def is_written_by_a_run(settings: Tree) -> bool:
    return tree.get(settings, "exp.source_dir", ...) is not ...


def migrated(settings: Tree, source: str) -> Tree:
    """Rewrites the keys and values that no longer exist, and refuses keys that this release does not know."""
    reading = _replace_reading_rules, _skip_later_formats, _keep_folders_unswapped
    for migrate in (*reading, _drop_old_privacy_default, _mend_wandb_names):
        settings = migrate(settings)
    try:
        return check_keys(settings, source)
    except UsageError as error:
        raise UsageError(f"{error} If a newer release has written this file, upgrade cyclegan-runner.") from None


def _replace_reading_rules(settings: Tree) -> Tree:
    """Replaces `dataset.reading_rules` with the keys that stand for it.

    It is 1 for a run that read files as the first release did, and otherwise 2.
    """
    if (rules := tree.get(settings, "dataset.reading_rules")) is None:
        return settings
    at_first = {key: BEFORE_THE_KEY_EXISTED["dataset"][key] for key in ("pages", "skip_formats")}
    replacement = at_first if rules == 1 else {"skip_formats": []}
    return tree.merge(tree.without(settings, "dataset.reading_rules"), {"dataset": replacement})


def _skip_later_formats(settings: Tree) -> Tree:
    """Adds to `dataset.skip_formats` what the run's release could not read, so that it trains on the same files."""
    if (skipped := tree.get(settings, "dataset.skip_formats")) is None:
        return settings
    later = [name for name, key in FORMAT_CAME_WITH.items() if tree.get(settings, key, ...) is ...]
    return tree.merge(settings, tree.nest("dataset.skip_formats", list(dict.fromkeys([*skipped, *later]))))


def _drop_old_privacy_default(settings: Tree) -> Tree:
    """Drops `notify.private: false` from a stored config that lacks `splits_may_overlap`.

    Such a config predates the value `auto`, so its `false` is a default that nobody chose.
    """
    is_from_before_auto = tree.get(settings, "dataset.splits_may_overlap") is None
    is_default = is_from_before_auto and not tree.get(settings, "notify.private")
    return tree.without(settings, "notify.private") if is_default else settings


def _keep_folders_unswapped(settings: Tree) -> Tree:
    """Turns `pair_order: ba` into `ba_halves` in a stored config that lacks `dataset.spacing`.

    In such a run, `ba` swapped the halves of an image, but not two folders.
    """
    key = "dataset.data_loader.pair_order"
    is_affected = tree.get(settings, key) == "ba" and tree.get(settings, "dataset.spacing", ...) is ...
    return tree.merge(settings, tree.nest(key, "ba_halves")) if is_affected else settings


def _mend_wandb_names(settings: Tree) -> Tree:
    """Corrects stored tags and project names that W&B would refuse."""
    if not isinstance(wandb := tree.get(settings, "tracking.wandb"), dict):
        return settings
    tags = [str(tag)[:64] for tag in wandb.get("tags", ()) if tag]
    project = re.sub(NOT_IN_WANDB_PROJECTS, "-", wandb.get("project") or "")[:128] or None
    return tree.merge(settings, tree.nest("tracking.wandb", {"tags": tags, "project": project}))
