"""Finds config files, follows `extends`, and reads `key=value` overrides."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from cyclegan_runner._internal.config import tree
from cyclegan_runner._internal.config.plugins import anchor_plugins
from cyclegan_runner._internal.config.syntax import decode, parse_json, parse_yaml
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner._internal.config.validation import check_keys
from cyclegan_runner._internal.project import CONFIGS
from cyclegan_runner.utils.errors import UsageError, did_you_mean

MAX_BYTES = 256 * 1024
_FOLDER_KEYS = [f"dataset.{split}_{domain}" for split in ("train", "test", "val") for domain in "ab"]


def shipped_configs() -> list[Path]:
    return sorted(CONFIGS.glob("*.yml"))


def find_config(name: str | os.PathLike[str], beside: Path = Path()) -> Path:
    """The file at that path, else the one of that bare name in `configs/`."""
    given = Path(os.path.expanduser(name))
    candidates = [beside / given]
    if len(given.parts) == 1:
        folders = (beside, Path("configs"), CONFIGS)
        candidates += [folder / f"{given}{suffix}" for folder in folders for suffix in ("", ".yml", ".yaml", ".json")]
    for candidate in candidates:
        if os.path.exists(candidate) and not candidate.is_dir():
            return candidate
    shipped = [path.stem for path in shipped_configs()]
    raise UsageError(
        f"there is no config file {beside / given}.{did_you_mean(given.stem, shipped)} "
        f"The shipped configs are {', '.join(shipped)}."
    )


def read_config(path: Path, extended_by: tuple[Path, ...] = ()) -> tuple[Tree, list[Path]]:
    """A file's settings on top of those that it extends, and all the files that were read."""
    if path.resolve() in (file.resolve() for file in extended_by):
        raise UsageError(f"`extends` goes in a circle: {' → '.join(map(str, (*extended_by, path)))}.")
    settings = _read_one(path)
    parent = settings.pop("extends", None)
    settings = anchor_plugins(check_keys(settings, str(path)), path.parent)
    if parent is None:
        return settings, [path]
    if not isinstance(parent, str):
        raise UsageError(f"{path}: extends is {parent!r}, but takes one file's name.")
    inherited, files = read_config(find_config(parent, path.parent), (*extended_by, path))
    return layer(inherited, settings), [path, *files]


def read_overrides(overrides: Iterable[str]) -> Tree:
    settings: Tree = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not re.fullmatch(r"[\w.-]+", key):
            raise UsageError(f"{override!r} is neither a flag nor an override. Write one as trainer.batch_size=4.")
        # YAML would drop the rest of `name=run #2` as a comment.
        value = text if re.match(r"[^\"'\[{]*\s#|#", text) else parse_yaml(text, override, tuple(key.split(".")))
        settings = tree.merge(settings, check_keys(tree.nest(key, value), "command line"))
    return anchor_plugins(settings, Path())


def layer(lower: Tree, upper: Tree) -> Tree:
    """`upper` on top of `lower`. Naming a data set forgets where the inherited one was."""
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
