"""Finds a data set's folders: `trainA`, `train/A`, `train_A` or `A/train`, in any case, or where the config says."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cyclegan_runner._internal.ground.system.project import data_set_at, program
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.downloads.public_datasets import PUBLIC_DATASETS
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

SPLITS = ("train", "val", "test")


class Location(NamedTuple):
    """Where one domain's files are: a folder, and perhaps patterns for their names."""

    folder: Path
    patterns: NamePatterns | None = None  # Which of the folder's files are meant, if not all.
    ignored: tuple[str, ...] = ()  # Files with one of these words in their names are not.


def locate(settings: DatasetConfig, split: str, domain: str) -> Location | None:
    """Finds where one domain's files of a split are. None if they have no folder."""
    if settings.data_loader.pair_order == "ba":
        domain = {"a": "b", "b": "a"}[domain]
    folder = find_folder(settings, split, domain)
    if settings.match is None:
        return Location(folder, None, settings.ignore) if folder else None
    training = find_folder(settings, "train", domain) or find_folder(settings, "train") or dataset_root(settings)
    folder = training if split == "train" else folder or find_folder(settings, split)
    # A pattern may start with the training folder's name. It then serves for the other splits too.
    prefix = f"{os.path.relpath(training, data_set_at(settings.path or '.'))}/"
    patterns = NamePatterns(settings.match["a" if domain == "a" else "b"]).patterns
    inside = NamePatterns([each.removeprefix(prefix) for each in patterns])
    return Location(folder, inside, settings.ignore) if folder else None


def split_folder(settings: DatasetConfig, split: str) -> Path | None:
    """Returns the split's own folder, unless the domains have folders or patterns of their own."""
    has_domains = settings.match or find_folder(settings, split, "a")
    return None if has_domains else find_folder(settings, split)


def find_folder(settings: DatasetConfig, split: str, domain: str = "") -> Path | None:
    """Finds one domain's folder for a split or, without a domain, the split's own folder."""
    if domain and (explicit := getattr(settings, f"{split}_{domain}")):
        if not Path(explicit).is_dir():
            raise UsageError(f"dataset.{split}_{domain} is {explicit}, which is not a folder.")
        return Path(explicit)
    if settings.path is None and settings.train_a and settings.train_b:
        return None
    root = dataset_root(settings)
    found = _named(root, split + domain)
    if domain:
        found += [folder for parent in _named(root, split) for folder in _named(parent, domain)]
        found = found or [folder for parent in _named(root, domain) for folder in _named(parent, split)]
        found = found or _named_as_in_training(settings, split, domain)
    if len(found) > 1:
        raise UsageError(f"{found[0]} and {found[1]} could each be meant. Keep one, or set dataset.{split}_{domain}.")
    return found[0] if found else None


def dataset_root(settings: DatasetConfig) -> Path:
    if settings.path is None:
        raise UsageError("no data set is named. Set dataset.name or dataset.path, or dataset.train_a and train_b.")
    root = data_set_at(settings.path)
    if root.is_dir():
        return root
    if root.name in PUBLIC_DATASETS:
        raise UsageError(f"the data set {root} is missing. Get it with: {program()} download {root.name}")
    raise UsageError(
        f"the data set {root} is not a folder. {_contents(root.absolute().parent)} "
        f"Set dataset.path, or get a public set with: {program()} download NAME"
    )


def missing_folder(settings: DatasetConfig, split: str, domain: str) -> UsageError:
    """Returns the error for a domain that has no folder in this split."""
    root, letter = Path(settings.path or "."), domain.upper()
    return UsageError(
        f"{root} has no {split}{letter}, {split}/{letter} or {split}_{letter}. {_contents(root)} "
        f"Rename a folder, or set dataset.{split}_{domain} or dataset.match."
    )


def empty_folder(folder: Path, patterns: NamePatterns | None = None) -> UsageError:
    """Returns the error for a folder that has no images, or none that fit the patterns."""
    if patterns:
        return UsageError(f"no image in {folder} fits {patterns} (dataset.match). {_contents(folder)}")
    return UsageError(f"{folder} has no images. {_contents(folder)}")


def _named_as_in_training(settings: DatasetConfig, split: str, domain: str) -> list[Path]:
    """Finds `Test/low`, `low/test` or `test_low`, if the training folder is named so: all splits have one layout."""
    root, training = dataset_root(settings), getattr(settings, f"train_{domain}")
    parts = list(map(_plain, Path(os.path.relpath(training or root, root)).parts))
    if split not in SPLITS or ".." in parts or not any("train" in part for part in parts):
        return []
    found = [root]
    for part in parts:
        found = [folder for parent in found for folder in _named(parent, re.sub(r"(?<!s)train", split, part))]
    return [folder for folder in found if not folder.samefile(training)]


def _named(parent: Path, name: str) -> list[Path]:
    return [path for path in sorted(parent.glob("*/")) if _plain(path.name) == name]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _contents(folder: Path) -> str:
    if not folder.is_dir():
        return f"There is no {folder} either."
    names = [f"{path.name}/" if path.is_dir() else path.name for path in sorted(folder.glob("*"))]
    return f"{folder} holds: {some_of(names, limit=12)}." if names else f"{folder} is empty."
