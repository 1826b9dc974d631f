"""Settings as nested dicts, addressed by dotted keys."""

from collections.abc import Iterator
from typing import Any

Tree = dict[str, Any]
Key = tuple[str, ...]


def get(tree: Tree, key: str, default: Any = None) -> Any:
    value: Any = tree
    for part in key.split("."):
        if not isinstance(value, dict) or part not in value:
            return default
        value = value[part]
    return value


def nest(key: str | Key, value: Any) -> Tree:
    """`nest("a.b", 1)` is `{"a": {"b": 1}}`."""
    for part in reversed(key.split(".") if isinstance(key, str) else key):
        value = {part: value}
    return dict(value)


def leaves(tree: Tree, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def flatten(tree: Tree) -> dict[str, Any]:
    return {".".join(key): value for key, value in leaves(tree)}


def merge(*trees: Tree) -> Tree:
    """A new tree in which later trees win, key by key."""
    merged: Tree = {}
    for tree in trees:
        for name, value in tree.items():
            if isinstance(value, dict):
                value = merge(merged[name] if isinstance(merged.get(name), dict) else {}, value)
            merged[name] = value
    return merged


def without(tree: Tree, *keys: str) -> Tree:
    pruned = merge(tree)
    for key in keys:
        parent, _, name = key.rpartition(".")
        section = get(pruned, parent) if parent else pruned
        if isinstance(section, dict):
            section.pop(name, None)
    return pruned


def changed(old: Tree, new: Tree) -> Tree:
    """The part of `new` that `old` lacks, or has with another value."""
    before = dict(leaves(old))
    return merge(*(nest(key, value) for key, value in leaves(new) if key not in before or before[key] != value))
