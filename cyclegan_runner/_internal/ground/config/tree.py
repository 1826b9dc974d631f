"""Settings as nested dicts, addressed by dotted keys."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
Key = tuple[str, ...]  # A dotted key's parts. Free-form options may have dots inside a part.


def get(tree: Tree, key: str | Key, default: Any = None) -> Any:
    value: Any = tree
    for part in _parts(key):
        if not isinstance(value, dict) or part not in value:
            return default
        value = value[part]
    return value


def nest(key: str | Key, value: Any) -> Tree:
    """Makes a tree that holds one value: `nest("a.b", 1)` is `{"a": {"b": 1}}`."""
    for part in reversed(_parts(key)):
        value = {part: value}
    return dict(value)


def nested(values: Mapping[str, Any]) -> Tree:
    """Turns values by dotted key into a tree. It is the opposite of `flatten`."""
    return merge(*(nest(key, value) for key, value in values.items()))


def leaves(tree: Tree, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def flatten(tree: Tree) -> dict[str, Any]:
    return {".".join(key): value for key, value in leaves(tree)}


def merge(*trees: Tree) -> Tree:
    """Returns a new tree in which later trees win, key by key."""
    merged: Tree = {}
    for tree in trees:
        for name, value in tree.items():
            if isinstance(value, dict):
                value = merge(merged[name] if isinstance(merged.get(name), dict) else {}, value)
            merged[name] = value
    return merged


def without(tree: Tree, *keys: str | Key) -> Tree:
    """Returns a new tree that lacks these keys."""
    pruned = merge(tree)
    for key in keys:
        *parents, name = _parts(key)
        if isinstance(section := get(pruned, tuple(parents)), dict):
            section.pop(name, None)
    return pruned


def changed(old: Tree, new: Tree) -> Tree:
    """Returns the part of `new` that `old` lacks, or has with another value."""
    before = dict(leaves(old))
    return merge(*(nest(key, value) for key, value in leaves(new) if key not in before or before[key] != value))


def removed(old: Tree, new: Tree, prefix: Key = ()) -> Iterator[Key]:
    """Yields the keys and sections of `old` that `new` lacks."""
    for name, value in old.items():
        if name not in new:
            yield (*prefix, name)
        elif isinstance(value, dict) and isinstance(new[name], dict):
            yield from removed(value, new[name], (*prefix, name))


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Returns each dotted key's shortest unique ending: `seed`, or `generator.lr` beside another `lr`."""
    endings = {key: [".".join(_parts(key)[-n:]) for n in range(1, len(_parts(key)) + 1)] for key in keys}
    uses = Counter(ending for own in endings.values() for ending in own)
    return {key: next((ending for ending in own if uses[ending] == 1), key) for key, own in endings.items()}


def _parts(key: str | Key) -> Key:
    return tuple(key.split(".")) if isinstance(key, str) else key
