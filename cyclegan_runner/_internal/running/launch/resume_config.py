"""A resume's config: the checkpoint's, then the keys edited in the file since, then the overrides."""

import dataclasses
import os
from typing import Any, TypedDict

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import SURVEYED, epochs_in, resolve
from cyclegan_runner._internal.ground.config.files import layer
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.stored import as_stored
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.system.project import DEMO_CONFIG
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.running.launch.pace import Pace
from cyclegan_runner._internal.running.launch.same_data import DataSample
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.training.plugins.registry import planned_method
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

# These belong to a launch, and never come from a checkpoint.
_OF_THE_LAUNCH = (
    *(f"exp.{key}" for key in ("name", "experiment_dir", "if_exists", "source_dir")),
    *(f"trainer.{key}" for key in ("max_steps", "max_minutes", "use_horovod", "n_gpus", "profile", "detect_anomaly")),
)
# These decide the shapes of the stored arrays.
_SHAPES = (
    "model.structure",
    "dataset.channels",
    *(
        f"model.{key}"
        for key in ("generator.stages", "generator.brush", "generator.adds_input", "discriminator.stages")
    ),
    *(f"model.generator.{key}" for key in ("model", "filters", "blocks", "upsample", "downsample", "optimizer")),
    *(f"model.discriminator.{key}" for key in ("model", "filters", "layers", "downsample", "spectral_norm")),
    *(f"model.{key}" for key in ("discriminator.optimizer", "discriminator.depth_strides", "generator.depth_strides")),
    "dataset.neighbours",
    "dataset.classes",
)
_SPLIT = tuple(f"dataset.{key}" for key in ("val_fraction", "test_fraction", "folds", "fold", "splits_may_overlap"))
# Each of these has a default that depends on whether the data has such folders.
_WEIGHTS_OF_FOLDERS = {"model.generator.keep_weight": "masks", "model.generator.pair_weight": "pairs"}
_DECAY_START = ("trainer", "decay_start_epoch")
_SCHEDULE = ("minutes", "num_epochs", "steps_per_epoch", "decay_start_epoch")  # The `trainer` keys of an extension.
TRAINING_DATA = ("dataset.path", "dataset.train_a", "dataset.train_b", "dataset.match.a", "dataset.match.b")

Changes = dict[str, tuple[Any, Any]]  # Each changed key's old and new value.


class History(TypedDict):
    """The run's past configs and data. Each checkpoint keeps them, so that a resume can tell what has changed."""

    files: dict[str, Tree]  # What each config file held when it was last used; the latest comes last.
    decay_start_was_set: bool  # If the user has not set it, it changes with `num_epochs`.
    is_demo: bool
    data: DataSample
    schedules: list[dict[str, Any]]  # The values of `_SCHEDULE` that each extension has replaced, oldest first.
    pace: Pace | None  # With `trainer.minutes`. It overrides `trainer.steps_per_epoch`, unless the user changes that.


def first_history(request: Request, data: DataSample) -> History:
    return History(
        files={request.source: request.from_file},
        decay_start_was_set=tree.get(request.settings, _DECAY_START) is not None,
        is_demo=request.source == str(DEMO_CONFIG),
        data=data,
        schedules=[],
        pace=None,
    )


def config_at(checkpoint: Checkpoint) -> Config:
    return resolve(as_stored(checkpoint.document("config"), checkpoint.path), str(checkpoint.path))


def resumed(checkpoint: Checkpoint, request: Request, may_extend: bool) -> tuple[Request, History, Changes, bool]:
    """Works out a resume's config, and refuses the changes that a run cannot take.

    Returns the request with that config, the history to store from now on, what differs from the checkpoint, and
    whether the run is extended: with `may_extend`, `trainer.minutes` adds that much training.
    """
    stored = config_at(checkpoint).model_dump(mode="json")
    history = {"data": {}, "schedules": [], "pace": None} | checkpoint.document("launch")["history"]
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
    asked, schedules = _with_schedule(asked, stored["trainer"], history["schedules"], may_extend)
    is_extended = len(schedules) > len(history["schedules"])
    if schedules:  # The file's values no longer apply, so removing them changes nothing.
        removed -= {("trainer", key) for key in _SCHEDULE}
    set_now = is_extended or tree.get(asked, _DECAY_START) is not None
    was_set = set_now or (history["decay_start_was_set"] and _DECAY_START not in removed)
    base = tree.without(stored, *removed, *([] if was_set else [_DECAY_START]))
    for key, folders in _WEIGHTS_OF_FOLDERS.items():
        if _has(folders, with_moved_data(base, asked)) != _has(folders, stored):
            weight = tree.get(request.settings, key)
            base = tree.without(base, key) if weight is None else tree.merge(base, tree.nest(key, weight))
    now = request.config.model_dump(mode="json")
    settings = tree.merge(with_moved_data(base, asked), *(tree.nest(key, tree.get(now, key)) for key in _OF_THE_LAUNCH))
    request = dataclasses.replace(request, config=resolve(settings, request.source, request.overrides))
    config = resolve(settings, request.source, method=planned_method(request))

    before, after = tree.flatten(stored), tree.flatten(config.model_dump(mode="json"))
    before, after = redact_all([before, after])  # A secret is not stored, so giving it again is no change.
    changes = {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and key not in (*_OF_THE_LAUNCH, "model.pretrained", "model.features")
    }
    _refuse_changes(changes, checkpoint, request.checkpoint == "auto" and not request.is_restart, is_extended)
    new_history = History(
        files=files,
        decay_start_was_set=was_set,
        is_demo=history["is_demo"],
        data=history["data"],
        schedules=schedules,
        pace=None if is_extended or "trainer.steps_per_epoch" in changes else history["pace"],
    )
    return dataclasses.replace(request, settings=settings, config=config), new_history, changes, is_extended


def _with_schedule(
    asked: Tree, stored: Tree, schedules: list[dict[str, Any]], may_extend: bool
) -> tuple[Tree, list[dict[str, Any]]]:
    """Returns what is asked, with the epochs of an extension if it asks for one, and the schedules to remember.

    A value that an extension has replaced is no change when it comes again, as it does from the run's first command.
    """
    wanted, own = asked.get("trainer", {}), {key: stored[key] for key in _SCHEDULE}
    minutes, num_epochs = wanted.get("minutes"), wanted.get("num_epochs") or 0
    replaced = {key for key in _SCHEDULE for each in schedules if wanted.get(key, ...) == each[key]}
    has_more_epochs = num_epochs > own["num_epochs"]
    # The run's own minutes, with more epochs, ask for more epochs of the same length.
    if not (may_extend and minutes) or (has_more_epochs and (minutes == own["minutes"] or "minutes" in replaced)):
        return tree.without(asked, *(("trainer", key) for key in replaced)), schedules
    for key in ("steps_per_epoch", "decay_start_epoch"):
        if wanted.get(key, own[key]) != own[key] and key not in replaced:
            raise UsageError(f"{flag('minutes')} sets trainer.{key} for the added epochs. Give only one of the two.")
    num_epochs = num_epochs if has_more_epochs else own["num_epochs"] + epochs_in(minutes)
    return tree.merge(asked, {"trainer": own | {"minutes": minutes, "num_epochs": num_epochs}}), [*schedules, own]


def with_moved_data(stored: Tree, asked: Tree) -> Tree:
    """Puts `asked` on top of a run's settings. Folders inside its data set move with that, if they are there too."""
    old, new = (tree.get(each, "dataset.path") for each in (stored, asked))
    if not (old and new) or old == new:
        return layer(stored, asked)
    moved = {}
    for key, path in stored["dataset"].items():
        if (
            key.endswith(("_a", "_b", "regions", "annotations"))
            and path
            and tree.get(asked, ("dataset", key), ...) is ...
        ):
            inner = os.path.relpath(path, old)
            if not inner.startswith("..") and os.path.exists(there := os.path.join(new, inner)):
                moved[key] = there
    return tree.merge(layer(stored, asked), {"dataset": moved})


def _has(folders: str, settings: Tree) -> bool:
    return any(tree.get(settings, f"dataset.{folders}_{domain}") for domain in "ab")


def _refuse_changes(changes: Changes, checkpoint: Checkpoint, auto: bool, is_extended: bool) -> None:
    for key, (old, new) in changes.items():
        change = f"{key} is {old} in {checkpoint.path}, and {new} now"
        if key in _SHAPES or (key == "model.generator.label_weight" and not (old and new)):
            raise UsageError(f"{change}, so the stored state would not fit. Undo that, or start a new exp.name.")
        if key == "trainer.minutes" and not is_extended:
            raise UsageError(
                f"{change}. A run keeps the schedule that it began with. Once it has finished, "
                f"{flag('chkpt', 'latest')} with {flag('minutes', new or 'N')} trains it for that much longer."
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
