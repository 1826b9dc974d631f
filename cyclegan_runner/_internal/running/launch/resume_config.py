"""A resume's config: the checkpoint's, then the keys edited in the file since, then the overrides."""

import dataclasses
from typing import Any, TypedDict

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import SURVEYED, resolve
from cyclegan_runner._internal.ground.config.files import layer
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.stored import as_stored
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.system.project import DEMO_CONFIG
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.training.plugins.registry import planned_method
from cyclegan_runner.utils.errors import UsageError

# These belong to a launch, and never come from a checkpoint.
_OF_THE_LAUNCH = (
    *(f"exp.{key}" for key in ("name", "experiment_dir", "if_exists", "source_dir")),
    *(f"trainer.{key}" for key in ("max_steps", "max_minutes", "use_horovod", "n_gpus", "profile", "detect_anomaly")),
)
# These decide the shapes of the stored arrays.
_SHAPES = (
    "model.structure",
    "dataset.channels",
    *(f"model.{key}" for key in ("generator.stages", "generator.brush", "discriminator.stages")),
    *(f"model.generator.{key}" for key in ("model", "filters", "blocks", "upsample", "downsample", "optimizer")),
    *(f"model.discriminator.{key}" for key in ("model", "filters", "layers", "downsample", "spectral_norm")),
    *(f"model.{key}" for key in ("discriminator.optimizer", "discriminator.depth_strides", "generator.depth_strides")),
    "dataset.neighbours",
)
_SPLIT = ("dataset.val_fraction", "dataset.test_fraction", "dataset.splits_may_overlap")
# Each of these has a default that depends on whether the data has such folders.
_WEIGHTS_OF_FOLDERS = {"model.generator.keep_weight": "masks", "model.generator.pair_weight": "pairs"}
_DECAY_START = ("trainer", "decay_start_epoch")
TRAINING_DATA = ("dataset.path", "dataset.train_a", "dataset.train_b", "dataset.match.a", "dataset.match.b")

Changes = dict[str, tuple[Any, Any]]  # Each changed key's old and new value.


class History(TypedDict):
    """The config files' past contents. Each checkpoint keeps them, so that a resume can tell what has been edited."""

    files: dict[str, Tree]  # What each config file held when it was last used; the latest comes last.
    decay_start_was_set: bool  # If the user has not set it, it changes with `num_epochs`.
    is_demo: bool


def first_history(request: Request) -> History:
    return History(
        files={request.source: request.from_file},
        decay_start_was_set=tree.get(request.settings, _DECAY_START) is not None,
        is_demo=request.source == str(DEMO_CONFIG),
    )


def resumed(checkpoint: Checkpoint, request: Request) -> tuple[Request, History, Changes]:
    """Works out a resume's config, and refuses the changes that a run cannot take.

    Returns the request with that config, the history to store from now on, and what differs from the checkpoint.
    """
    stored = resolve(as_stored(checkpoint.document("config"), checkpoint.path), str(checkpoint.path)).model_dump(
        mode="json"
    )
    history: History = checkpoint.document("launch")["history"]
    files = dict(history["files"])
    edited: Tree = {}
    removed = set(request.deleted)
    if history["is_demo"] or not request.file_is_default:  # Leaving out --config does not ask for the demo.
        known = files.pop(request.source, None)
        last = known if known is not None else list(files.values())[-1]
        edited = tree.changed(last, request.from_file)
        if known is not None:
            gone = dict(tree.leaves(known)).keys() - dict(tree.leaves(request.from_file)).keys()
            # Without its `use`, a plugin such as trainer.callbacks.NAME goes as a whole, with its options.
            removed |= {key[:3] if key[3:] == ("use",) and "options" not in key else key for key in gone}
            removed -= {tuple(key.split(".")) for key in SURVEYED}  # No survey runs again, to choose another value.
        files[request.source] = request.from_file

    asked = layer(tree.without(edited, *request.deleted), request.overrides)
    set_now = tree.get(asked, _DECAY_START) is not None
    was_set = set_now or (history["decay_start_was_set"] and _DECAY_START not in removed)
    base = tree.without(stored, *removed, *([] if was_set else [_DECAY_START]))
    for key, folders in _WEIGHTS_OF_FOLDERS.items():
        if _has(folders, layer(base, asked)) != _has(folders, stored):
            weight = tree.get(request.settings, key)
            base = tree.without(base, key) if weight is None else tree.merge(base, tree.nest(key, weight))
    now = request.config.model_dump(mode="json")
    settings = tree.merge(layer(base, asked), *(tree.nest(key, tree.get(now, key)) for key in _OF_THE_LAUNCH))
    request = dataclasses.replace(request, config=resolve(settings, request.source, request.overrides))
    config = resolve(settings, request.source, method=planned_method(request))

    before, after = tree.flatten(stored), tree.flatten(config.model_dump(mode="json"))
    before, after = redact_all([before, after])  # A secret is not stored, so giving it again is no change.
    changes = {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and key not in (*_OF_THE_LAUNCH, "model.pretrained", "model.features")
    }
    _refuse_changes(changes, checkpoint, request.checkpoint == "auto" and not request.is_restart)
    history = History(files=files, decay_start_was_set=was_set, is_demo=history["is_demo"])
    return dataclasses.replace(request, settings=settings, config=config), history, changes


def _has(folders: str, settings: Tree) -> bool:
    return any(tree.get(settings, f"dataset.{folders}_{domain}") for domain in "ab")


def _refuse_changes(changes: Changes, checkpoint: Checkpoint, auto: bool) -> None:
    for key, (old, new) in changes.items():
        change = f"{key} is {old} in {checkpoint.path}, and {new} now"
        if key in _SHAPES:
            raise UsageError(f"{change}, so the stored state would not fit. Undo that, or start a new exp.name.")
        if key == "trainer.minutes":
            raise UsageError(
                f"{change}. A run keeps the schedule that it began with. To train on, raise trainer.num_epochs."
            )
        if key in _SPLIT and changes.keys().isdisjoint(TRAINING_DATA):
            raise UsageError(
                f"{change}. A run keeps its split, or it would be scored on files that it has trained on. "
                "Undo that, or start a new run."
            )
        if auto and key.startswith("model."):
            raise UsageError(
                f"{change}. {flag('chkpt', 'auto')} does not change a model: start a new exp.name, "
                f"or use {flag('chkpt', 'latest')} to continue with the change."
            )
