"""Finds the two domains by the names of files and folders, finds extra pairs, and checks pairs side by side."""

import contextlib
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.layout import dataset_root, find_folder
from cyclegan_runner._internal.services.dataset.partners import words_of
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.modalities import patterns_by_modality
from cyclegan_runner._internal.training.survey.names import MOST_ROLES, evident_pairs, is_likely_input, patterns_in
from cyclegan_runner.utils.errors import UsageError, some_of

Roles = Mapping[str, Path | str]  # What could be a domain, by its word: a folder or a pattern.
_MOST_PROPOSALS = 20  # Beyond these, a line is offered only if it brings a further candidate.


def find_domains(choices: Choices, split: str = "train") -> None:
    """Chooses `dataset.match` or the domains' folders if they are evident, and otherwise offers every candidate."""
    settings, is_auto, dataset = choices.config.dataset, choices.config.exp.auto, choices.dataset
    if settings.match or all(find_folder(settings, split, domain) for domain in "ab"):
        return
    if getattr(settings, f"{split}_a") or getattr(settings, f"{split}_b"):  # The loader names the one that is missing.
        return
    training = find_folder(settings, split)
    folder = training or dataset_root(settings)
    names = dataset.listing.contents(folder).images
    may_be_paired = settings.data_loader.type == "paired" or is_auto
    may_be_side_by_side = may_be_paired and training and _are_pictures(folder, names)
    roles: Roles = {} if training else _folders_of_the_split(folder, names, split)
    if not names or (may_be_side_by_side and not is_auto):
        return
    if len(roles) < 2 and any(find_folder(settings, split, domain) for domain in "ab"):
        return
    roles = roles if len(roles) > 1 else _domain_folders(folder, names) or patterns_in(names)
    why = "The names tell the domains apart"
    modalities = {} if len(evident_pairs(roles)) == 1 else patterns_by_modality(dataset, folder)
    if modalities and (evident_pairs(modalities) or not any(isinstance(each, str) for each in roles.values())):
        roles, why = modalities, f"The DICOM headers tell the domains apart, among {some_of(modalities, 20)}"
    if len(evident_pairs(roles)) == 1:
        choices.choose(why, _proposals(roles, split)[0])
    elif not training and len(names) > 4 and (inner := os.path.commonpath(names)):
        raise UsageError(f"all images are in {folder / inner}. Give that folder as the data, or set dataset.match.")
    elif may_be_side_by_side and (not roles or dataset.looks_like_pairs(folder, (1, 1))):
        why = "There is one training folder, so its images are pairs side by side"
        choices.choose(why, {"dataset.data_loader.type": "paired"})
    elif roles:
        question = f"which files in {folder} are the input, and which the target?"
        raise undecided(f"{question} There are {some_of(roles, 20)}.", *_proposals(roles, split))
    elif may_be_paired and training:
        raise UsageError(
            f"{folder} holds volumes, which are never two pictures side by side. Put the inputs in trainA and the "
            "targets in trainB, or say which is which with dataset.match."
        )


def find_pairs(choices: Choices) -> None:
    """Chooses `dataset.pairs_a` and `pairs_b`, if `pairsA` and `pairsB` lie beside unpaired folders."""
    config = choices.config
    if "dataset.pairs_a" in choices.method.keys and config.dataset.data_loader.type == "cyclegan":
        a, b = (find_folder(config.dataset, "pairs", domain) for domain in "ab")
        if a and b:
            choices.choose("A few pairs steer the translation", {"dataset.pairs_a": str(a), "dataset.pairs_b": str(b)})


def _proposals(roles: Roles, split: str) -> list[dict[str, Any]]:
    """Returns the keys for each choice of input and target, the likeliest first."""
    evident, inputs = evident_pairs(roles), list(filter(is_likely_input, roles))
    pairs = sorted(itertools.permutations(roles, 2), key=lambda pair: (pair not in evident, pair[0] not in inputs))
    offered = pairs[:_MOST_PROPOSALS]
    for pair in pairs:
        offered += [pair] * any(pair[side] not in {each[side] for each in offered} for side in (0, 1))
    proposals = [_keys(split, roles[a], roles[b]) for a, b in offered]
    if len(inputs) == 1 and "*" in inputs[0] and len(roles) > 2 and not evident:  # Planes, and a file for each stain.
        proposals.insert(0, _keys(split, roles[inputs[0]], [roles[word] for word in roles if word not in inputs]))
    return proposals


def _are_pictures(folder: Path, names: list[str]) -> bool:
    """Whether the first file that opens is a photo or a video, and not a scan."""
    for name in names:
        with contextlib.suppress(ImageError):
            reader = open_file(folder / name, Reading())
            return reader.is_scene or not reader.format.is_medical
    return True


def _folders_of_the_split(root: Path, names: list[str], split: str) -> dict[str, Path]:
    """Finds folders such as `train_label` or `low/train`, by what their names say besides the split."""
    found = {}
    for parts in sorted({tuple(name.split("/")[:-1][:2]) for name in names}):
        names_it = [part.lower().startswith(split) or split in words_of(part) for part in parts]
        depth = names_it.index(True) + 1 if any(names_it) else 0
        if word := re.sub(split, "", "_".join(parts[:depth]), flags=re.IGNORECASE).strip("-_ "):
            found[word] = root.joinpath(*parts[:depth])
    return found


def _domain_folders(folder: Path, names: list[str]) -> Roles:
    """Finds folders that each hold a domain, such as `horse/` and `zebra/`. Two patients' folders are not that."""
    tops = sorted({name.partition("/")[0] for name in names if "/" in name})
    are_domains = evident_pairs(tops) or (2 <= len(tops) <= MOST_ROLES and not patterns_in(names))
    return {top: folder / top for top in tops[:MOST_ROLES]} if are_domains else {}


def _keys(split: str, a: Path | str, b: Any) -> dict[str, Any]:
    if isinstance(a, Path):
        return {f"dataset.{split}_a": os.fspath(a), f"dataset.{split}_b": os.fspath(b)}
    return {"dataset.match": {"a": a, "b": b}}


def refuse_single_images(dataset: Dataset, split: str = "train") -> None:
    """Refuses a folder whose pictures would be cut in two, although they do not look like pairs."""
    folder = dataset.pairs_folder(split)
    if folder and not dataset.looks_like_pairs(folder, dataset.settings.crop):
        raise UsageError(
            f"the files in {folder} do not look like pairs side by side: they have no middle seam, and their "
            "halves are not square. If they are single images, put them in trainA and trainB. If they are pairs, "
            "give dataset.image_size the shape of a half, as [height, width]."
        )
