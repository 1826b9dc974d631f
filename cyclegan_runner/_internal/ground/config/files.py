"""Finds config files, follows `extends`, and reads `key=value` overrides."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.migrations import is_written_by_a_run, migrated
from cyclegan_runner._internal.ground.config.plugins import anchor_plugins
from cyclegan_runner._internal.ground.config.syntax import decode, parse_json, parse_yaml, yaml_string
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.config.validation import check_keys
from cyclegan_runner._internal.ground.system.project import CONFIGS
from cyclegan_runner.utils.errors import UsageError, did_you_mean

MAX_BYTES = 256 * 1024
_FOLDER_KEYS = [
    *(f"dataset.{split}_{domain}" for split in ("train", "test", "val", "masks") for domain in "ab"),
    "dataset.annotations",
]


def shipped_configs() -> list[Path]:
    return sorted(CONFIGS.glob("*.yml"))


def find_config(name: str | os.PathLike[str], beside: Path = Path(), asking: Path | None = None) -> Path:
    """Finds the config file at that path, or else the one of that bare name in `configs/`.

    A bare name never means the file that is `asking`, so a user's mri.yml can extend `mri`.
    """
    given = Path(os.path.expanduser(name))
    candidates = [beside / given]
    if len(given.parts) == 1:
        folders = (beside, Path("configs"), CONFIGS)
        candidates += [folder / f"{given}{suffix}" for folder in folders for suffix in ("", ".yml", ".yaml", ".json")]
    if asking and not given.suffix:
        candidates = [candidate for candidate in candidates if os.path.realpath(candidate) != os.path.realpath(asking)]
    for candidate in candidates:
        if os.path.exists(candidate) and not candidate.is_dir():
            return candidate
    shipped = [path.stem for path in shipped_configs()]
    raise UsageError(
        f"there is no config file {beside / given}.{did_you_mean(given.stem, shipped)} "
        f"The shipped configs are {', '.join(shipped)}."
    )


def read_config(path: Path, extended_by: tuple[Path, ...] = ()) -> tuple[Tree, list[Path]]:
    """Returns a file's settings on top of those that it extends, and all the files that were read."""
    if path.resolve() in (file.resolve() for file in extended_by):
        raise UsageError(f"`extends` goes in a circle: {' → '.join(map(str, (*extended_by, path)))}.")
    settings, files = _with_parents(_read_one(path), str(path), path.parent, (*extended_by, path))
    return settings, [path, *files]


def read_dict(config: Mapping[str, Any], source: str) -> tuple[Tree, list[Path]]:
    """Reads a dict from Python as `read_config` reads a file. Its keys may be nested or dotted."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
            return value.tolist()
        raise UsageError(f"{source}: {value!r} cannot be stored with the run. Name code as 'file.py:name'.")

    # Going through JSON gives a dict the same meaning as a file, and proves that the run can store it.
    return _with_parents(parse_json(json.dumps(dict(config), default=plain), source), source, Path(), ())


def read_override_dict(overrides: Mapping[str, Any] | None) -> Tree:
    """Turns overrides from Python, which are values by dotted key, into settings."""
    if not isinstance(overrides, Mapping | None) or "extends" in (overrides or {}):
        raise UsageError(f"overrides is {overrides!r}, but should map keys to values: {{'trainer.batch_size': 4}}.")
    return read_dict(overrides or {}, "overrides")[0]


def _with_parents(settings: Tree, source: str, folder: Path, chain: tuple[Path, ...]) -> tuple[Tree, list[Path]]:
    parent = settings.pop("extends", None)
    check = migrated if is_written_by_a_run(settings) else check_keys
    settings = anchor_plugins(check(settings, source), folder)
    if parent is None:
        return settings, []
    if not isinstance(parent, str):
        raise UsageError(f"{source}: extends is {parent!r}, but takes one file's name.")
    inherited, files = read_config(find_config(parent, folder, chain[-1] if chain else None), chain)
    return layer(inherited, settings), files


def read_overrides(overrides: Iterable[str]) -> Tree:
    """Turns the command line's `key=value` words into settings."""
    settings: Tree = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not re.fullmatch(r"[\w.-]+", key):
            raise UsageError(f"{override!r} is neither a flag nor an override. Write one as trainer.batch_size=4.")
        # YAML would drop the rest of `name=run #2` as a comment, and would take `{case}_MR` for a mapping.
        value = (
            text if re.match(r"[^\"'\[{]*\s#|#|\{case\}", text) else parse_yaml(text, override, tuple(key.split(".")))
        )
        settings = tree.merge(settings, check_keys(tree.nest(key, value), "command line"))
    return anchor_plugins(settings, Path())


def override(key: str, text: str) -> str:
    """Returns the override `key=text`, quoted if it would otherwise be read as something other than this text."""
    is_plain = re.fullmatch(r"[\w/][\w./-]*", text) and parse_yaml(text, key, tuple(key.split("."))) == text
    return f"{key}={text if is_plain or text.startswith('{case}') else yaml_string(text)}"


def layer(lower: Tree, upper: Tree) -> Tree:
    """Merges `upper` on top of `lower`.

    If `upper` names another data set, the folders that `lower` gives are dropped.
    """
    for key in ("dataset.name", "dataset.path"):
        if tree.get(upper, key) not in (None, tree.get(lower, key)):
            lower = tree.without(lower, "dataset.name", "dataset.path", *_FOLDER_KEYS)
    if tree.get(upper, "dataset.train_a") and tree.get(upper, "dataset.train_b"):
        lower = tree.without(lower, "dataset.name", "dataset.path")
    return tree.merge(lower, upper)


def _read_one(path: Path) -> Tree:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES // 1024} KiB, too large for a config. Is it the right file?")
        text = decode(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    settings = (parse_json if path.suffix.lower() == ".json" else parse_yaml)(text, str(path))
    if not isinstance(settings, dict | None):
        raise UsageError(f"{path} should hold sections such as `exp:` and `dataset:`, with their keys below them.")
    return settings or {}
