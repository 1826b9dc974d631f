"""The config as a DotMap that a program may edit, and how those edits become overrides.

The DotMap has one private entry, `LAUNCH`, which holds its `Origin`.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dotmap import DotMap

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import layer
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.tree import Key, Tree
from cyclegan_runner._internal.ground.config.validation import check_keys
from cyclegan_runner.utils.errors import UsageError

LAUNCH = "_launch"


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """The request whose values a DotMap shows.

    Once the builders have seen the DotMap, this also holds that DotMap and its `Launch`.
    """

    request: Request
    config: DotMap | None = None
    launch: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the launch, with its sockets and locks, out of a pickled or deep-copied config."""
        return Origin, (self.request,)


class EditableConfig(DotMap):
    """A DotMap that remembers which keys a program has assigned, since an assigned value may equal the default."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        is_copy = args and isinstance(args[0], EditableConfig)
        self.__dict__["assigned_names"] = set(args[0].assigned_names) if is_copy else set()

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.assigned_names.add(name)


def editable(request: Request) -> DotMap:
    """Returns the request's config as a DotMap that a program may edit."""
    config = EditableConfig(_dynamic=False)
    write_back(config, request)
    config[LAUNCH] = Origin(request)
    return config


def write_back(config: DotMap, request: Request) -> None:
    """Makes the DotMap show the request's values."""
    for name, section in request.config.model_dump(mode="json").items():
        config[name] = EditableConfig(section, _dynamic=False)


def values_of(config: DotMap) -> Tree:
    """Returns the DotMap's settings as nested dicts, without its private entries. Refuses unknown keys."""
    return check_keys({name: value for name, value in config.toDict().items() if not name.startswith("_")}, "config")


def request_of(config: DotMap) -> Request:
    """Returns the DotMap's request, with a program's edits as overrides. Without edits, it is the same object."""
    if LAUNCH not in config:
        raise UsageError("the config must come from process_config().")
    request: Request = config[LAUNCH].request
    before, now = request.config.model_dump(mode="json"), values_of(config)
    leaves = dict(tree.leaves(now))
    set_again = (tree.nest(key, leaves[key]) for key in _assigned_keys(config) if key in leaves)
    assigned = tree.merge(tree.changed(before, now), *set_again)
    deleted = list(tree.removed(before, now))
    if not (assigned or deleted):
        return request

    # Only a new name or path drops the other folders: a program that sets train_a and train_b keeps its test images.
    data_set = {
        "dataset": {key: value for key, value in assigned.get("dataset", {}).items() if key in ("name", "path")}
    }
    settings = tree.merge(layer(tree.without(request.settings, *deleted), data_set), assigned)
    return dataclasses.replace(
        request,
        overrides=layer(tree.without(request.overrides, *deleted), assigned),
        deleted=(*request.deleted, *deleted),
        settings=settings,
        config=resolve(settings, "config"),
    )


def _assigned_keys(section: DotMap, prefix: Key = ()) -> Iterator[Key]:
    for name, value in section.items():
        if isinstance(value, DotMap):
            yield from _assigned_keys(value, (*prefix, name))
        elif isinstance(section, EditableConfig) and name in section.assigned_names:
            yield (*prefix, name)
