"""Chooses how files are read: which are left out, what their pages are, and how volumes are cut."""

import os
from collections import Counter

import numpy as np

from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.formats.table import (
    FORMAT_LABELS,
    has_suffix,
    split_suffix,
    suffix_of,
)
from cyclegan_runner._internal.services.pictures.grid import size_text
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.errors import UsageError, some_of

_MOST_CONTRASTS = 8  # A longer fourth axis is time.
_MOST_UNNAMED_CHANNELS = 16
_COARSER = 1.5  # An axis counts as coarse if its voxels are this many times as long as the finest.
_CUTS = ("axial", "coronal", "sagittal")  # By the axis of an axially read volume.


def choose_reading(choices: Choices, a: Profile, b: Profile) -> None:
    """Chooses `dataset.skip_formats`, `pages` and `slice_axis`. Refuses a folder of mostly unreadable formats."""
    for domain in (a, b):
        _refuse_if_mostly_unread(domain)
    _skip_companion_clips(choices, (a, b))
    _skip_companion_arrays(choices, (a, b))
    if choices.is_open("dataset.pages"):
        _choose_pages(choices, a, b)
    if choices.is_open("dataset.slice_axis") and choices.config.dataset.slice_axis == "auto":
        _choose_slice_axis(choices, a, b)


def _refuse_if_mostly_unread(domain: Profile) -> None:
    files = domain.files
    stems = {split_suffix(name)[0] for name in files.names} if files.unsupported else set()
    # A camera's raw file beside its JPEG, or a sidecar such as x.tif.ovr, is no picture that is missed.
    missed = [name for name in files.unsupported if stems.isdisjoint(_stems_of(name))]
    if len(missed) > len(files.names) + sum(len(reader.files) - 1 for reader in files.kept.values()):
        raise UsageError(
            f"{len(missed)} files in {files.folder} are in a format that is not read, and only {len(files.names)} can "
            f"be used: {some_of(missed)}. Convert them, or move them away. The formats are {FORMAT_LABELS}."
        )


def _stems_of(name: str) -> list[str]:
    stem = os.path.splitext(name)[0]
    return [stem, split_suffix(stem)[0]]


def _skip_companion_clips(choices: Choices, domains: tuple[Profile, Profile]) -> None:
    """Leaves out videos that only accompany photos.

    A phone's Live Photo is a picture and a short clip of the same name.
    """
    companions, others = list[str](), list[str]()
    for files in (domain.files for domain in domains):
        clips = {name for name in files.kept if has_suffix("video", suffix_of(name))}
        photos = {files.stem(name) for name in files.names if name not in clips} if clips else set()
        for name in sorted(clips):
            (companions if files.stem(name) in photos else others).append(name)
    skip = {"dataset.skip_formats": ["video"]}
    if companions and others and choices.is_open("dataset.skip_formats"):
        question = f"{some_of(companions)} accompany photos, and {some_of(others)} do not. Are videos training data?"
        raise undecided(question, skip, {"dataset.skip_formats": []})
    if companions:
        choices.choose(f"{len(companions)} clip(s) only accompany photos of the same name", skip)


def _skip_companion_arrays(choices: Choices, domains: tuple[Profile, Profile]) -> None:
    """Leaves out arrays if each only accompanies an image, as `x.npy` or Cellpose's `x_seg.npy` does `x.tif`."""
    accompany = list[bool]()
    for names in (domain.files.names for domain in domains):
        arrays = {name for name in names if name.lower().endswith(".npy")}
        images = {split_suffix(name)[0] for name in names if name not in arrays} if arrays else set()
        accompany += (bool({name[:-4], name.rpartition("_")[0]} & images) for name in arrays)
    if accompany and all(accompany):
        skip = {"dataset.skip_formats": [*choices.config.dataset.skip_formats, "numpy"]}
        choices.choose(f"{len(accompany)} array(s) only accompany images of the same name", skip)


def _choose_pages(choices: Choices, a: Profile, b: Profile) -> None:
    channels, slices = {"dataset.pages": "channels"}, {"dataset.pages": "slices"}
    for domain, other in ((a, b), (b, a)):
        frames = {reader.stack[0][1] for reader in domain.readers if reader.format.is_volume}
        planes = {reader.plane_count for reader in domain.readers if reader.format.has_pages}
        unnamed = {
            reader.channels
            for reader in domain.readers
            if reader.format.has_pages
            and not reader.is_microscopy
            and reader.has_data_channels
            and set(reader.axes) & set("QI")
        }
        if frames and 1 < max(frames) <= _MOST_CONTRASTS:
            _choose_fourth_axis(choices, domain, frames)
        elif (
            len(planes) == 1
            and min(planes) > 1
            and all(r.plane_count == 1 for r in other.readers)
            and _names_correspond(a, b)
        ):
            why = f"Each stack of {min(planes)} planes in {domain.name} has one picture as its partner"
            if choices.is_open("dataset.channels") or choices.config.dataset.channels_of(domain.letter) >= min(planes):
                choices.choose(why, channels)
        elif unnamed and (len(unnamed) > 1 or max(unnamed) > _MOST_UNNAMED_CHANNELS):
            if choices.config.dataset.channels_of(domain.letter) not in unnamed or choices.is_open("dataset.channels"):
                choices.choose(f"{domain.name}'s files have too many pages for channels, or unequally many", slices)
        else:
            continue
        return


def _choose_fourth_axis(choices: Choices, domain: Profile, lengths: set[int]) -> None:
    settings, length = choices.config.dataset, max(lengths)
    example = next(reader for reader in domain.readers if reader.format.is_volume and reader.stack[0][1] == length)
    found = f"{domain.name}'s volumes, such as {size_text((length, *example.grid.shape))}, have a short fourth axis"
    if len(lengths) == 1 and (choices.is_open("dataset.channels") or settings.channels_of(domain.letter) == length):
        choices.choose(found, {"dataset.pages": "channels"})
        return
    counts = [length if letter == domain.letter else settings.channels_of(letter) for letter in "ab"]
    as_channels = {"dataset.pages": "channels"} | (
        {} if choices.is_open("dataset.channels") else {"dataset.channels": counts}
    )
    question = f"{found}. Does it hold contrasts (dataset.pages: channels), or time points (slices)?"
    raise undecided(question, as_channels, {"dataset.pages": "slices"})


def _choose_slice_axis(choices: Choices, a: Profile, b: Profile) -> None:
    if any(reader.plane_count > 1 and not reader.format.is_volume for reader in (*a.readers, *b.readers)):
        return
    # A pair is read on its input's grid.
    is_paired = choices.config.dataset.data_loader.type == "paired" or (
        choices.config.exp.auto and _names_correspond(a, b)
    )
    volumes = [reader.grid for reader in a.readers + ([] if is_paired else b.readers) if reader.format.is_volume]
    spacings = (grid.spacing for grid in volumes if min(grid.shape) > 1)
    votes = Counter(_CUTS[int(np.argmax(each))] for each in spacings if max(each) >= _COARSER * min(each))
    if not votes:
        return
    [(cut, count)] = votes.most_common(1)
    if 3 * count < 2 * votes.total():
        found = " and ".join(f"{number} in {name} slices" for name, number in votes.most_common())
        answers = ({"dataset.slice_axis": name} for name, _ in votes.most_common())
        raise undecided(f"the volumes were scanned in different planes: {found}. A run has one.", *answers)
    if cut != "axial":
        choices.choose(f"The volumes were scanned in {cut} slices", {"dataset.slice_axis": cut})


def _names_correspond(a: Profile, b: Profile) -> bool:
    return Examples(a, b).partners.correspond
