"""A case is the files that show one thing. Halves are cut, and partners brought to one grid, as it is made."""

import contextlib
import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.crops import choose_window, content_of, count_windows, tiles_of
from cyclegan_runner._internal.services.dataset.files import Files, naming
from cyclegan_runner._internal.services.dataset.glimpse import planes_to_glimpse
from cyclegan_runner._internal.services.dataset.masks import marked
from cyclegan_runner._internal.services.dataset.partners import find_partners
from cyclegan_runner._internal.services.pictures.decoded import ImageError, cast
from cyclegan_runner._internal.services.pictures.enlarged import as_fine_as
from cyclegan_runner._internal.services.pictures.formats.canvas import Canvas
from cyclegan_runner._internal.services.pictures.grid import Grid, size_text
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.reader import Picture, Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

Pictures = dict[str, Picture]  # By role.
_SOME_WINDOWS = 16


class OddError(ImageError):
    """A file can be read, but does not belong in its domain or with its partner."""


class Case:
    """One photo, patient, clip or field: a reader for each role.

    The roles are "a" and "b" for the domains, and `mask_a`, `mask_b` and `mask_loss` for masks. Making a case reads
    nothing, so a `Cases` makes them on demand, and a photo takes no more memory than its name.
    """

    def __init__(self, cases: "Cases", number: int) -> None:
        self._cases, self._number = cases, number
        self.file_name = cases.lead.names[number]

    @property
    def name(self) -> str:
        """The name by which its files were matched."""
        return self._cases.lead.stem(self.file_name)

    @functools.cached_property
    def key(self) -> tuple[str, ...]:
        """Tells it from every other case, also from one that shares its input or its target."""
        return tuple(files.path(self._number) for files in self._cases.domains.values())

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(files.path(self._number) for files in self._cases.files.values()))

    @property
    def holds_many(self) -> bool:
        """Whether it is a volume, video or scene, and not a single picture. It opens no file."""
        return any(files.names[self._number] in files.kept for files in self._cases.files.values())

    @property
    def is_windowed(self) -> bool:
        """Whether it is a scene or slide, which is read in windows."""
        kept = (files.kept.get(files.names[self._number]) for files in self._cases.files.values())
        return not self._cases.halves and any(isinstance(reader, Canvas) for reader in kept)

    @property
    def is_stack(self) -> bool:
        """Whether it is a volume or stack, whose planes are translated and scored together."""
        reader = self._cases.lead.kept.get(self.file_name)
        return bool(reader and reader.plane_count > 1 and not reader.format.is_video and not self._cases.halves)

    @functools.cached_property
    def readers(self) -> dict[str, Reader]:
        """Each role's reader. Raises an ImageError, which names the file, if one cannot be opened."""
        cases = self._cases
        if on_one_grid := cases.regridded.get(self.key):
            return on_one_grid
        opened = {files: files.reader(self._number) for files in dict.fromkeys(cases.files.values())}
        readers = {
            role: Half(opened[files], cases.halves[role]) if role in cases.halves else opened[files]
            for role, files in cases.files.items()
        }
        if (factor := cases.settings.enlarge) == 1 or "b" not in readers:
            return readers
        return {role: as_fine_as(readers["b"], each, factor) for role, each in readers.items()}

    @property
    def lead(self) -> Reader:
        """The first role's reader, whose grid the others follow."""
        return next(iter(self.readers.values()))

    def count_parts(self) -> int:
        """Counts its planes, or the windows that cover a scene. A broken file has one, which fails when it is read."""
        with contextlib.suppress(ImageError):
            if self.is_windowed:
                return count_windows(self.lead, self._cases.settings) if isinstance(self.lead, Canvas) else 1
            if self.holds_many:
                return self.lead.plane_count
        return 1

    def planes(self, numbers: Sequence[int]) -> Iterator[Pictures]:
        """Decodes these planes of every role. Raises an OddError for a case that does not belong among the others."""
        screen = self._cases.screen
        if screen and self.holds_many:
            screen(self, None)
        for pictures in self.unscreened_planes(numbers):
            if screen and not self.holds_many:
                screen(self, pictures)
            yield pictures

    def some_planes(self) -> list[Pictures]:
        """Reads a few evenly spaced planes, or windows of a scene. They are the same each time."""
        if self.is_windowed:
            return [self.finished(self.window(np.random.default_rng(seed))) for seed in range(_SOME_WINDOWS)]
        return list(map(self.finished, self.planes(planes_to_glimpse(self.lead))))

    def objection(self) -> str:
        """Says why the case does not belong among the others. It is empty if it does, or cannot be read."""
        try:
            if self._cases.screen and not self.is_windowed:
                self._cases.screen(self, None)
        except OddError as error:
            return str(error)
        except ImageError:
            pass
        return ""

    def unscreened_planes(self, numbers: Sequence[int]) -> Iterator[Pictures]:
        """Decodes these planes of every role. A file that holds both halves of a pair is decoded once."""
        wholes = {role: each.source if isinstance(each, Half) else each for role, each in self.readers.items()}
        distinct = list(dict.fromkeys(wholes.values()))
        for decoded in zip(*(_named_pictures(reader, numbers) for reader in distinct), strict=True):
            pictures = {role: decoded[distinct.index(whole)] for role, whole in wholes.items()}
            for role, reader in self.readers.items():
                if isinstance(reader, Half):
                    with naming(str(reader.path)):
                        pictures[role] = reader.cut(pictures[role])
            yield pictures

    def tiles(self) -> list[Grid]:
        """Returns tiles that cover a scene's foreground once."""
        return tiles_of(self._guide[1], self._cases.settings)

    @property
    def _guide(self) -> tuple[str, Canvas]:
        return next((role, reader) for role, reader in self.readers.items() if isinstance(reader, Canvas))

    def window(self, place: np.random.Generator | Grid) -> Pictures:
        """Reads one of `tiles` or a random window in the first role that is a scene, and the same in the others."""
        (guide, canvas), is_labels = self._guide, self._cases.is_labels
        with naming(str(canvas.path)):
            if isinstance(place, Grid):
                window = canvas.read(place, nearest=is_labels(guide))
            else:
                window = choose_window(canvas, self._cases.settings, place, is_labels(guide))
        pictures, region = {}, canvas.grid.region_of(window.grid)
        for role, reader in self.readers.items():
            with naming(str(reader.path)):
                if reader.plane_shape != canvas.plane_shape:
                    raise ImageError(
                        f"is {size_text(reader.plane_shape)}, but its partner is {size_text(canvas.plane_shape)}"
                    )
                # By pixel position, since a partner may be a PNG that says nothing of where it lies.
                source = reader if reader.is_scene else reader.picture()
                on = source.grid.part(region, window.grid.shape)
                found = window if role == guide else source.read(on, nearest=is_labels(role))
                pictures[role] = replace(found, values=cast(found.values, source.dtype), is_scene=True)
        return pictures

    def finished(self, pictures: Pictures) -> Pictures:
        """Checks that one plane's or window's pictures are equally large, and turns masks into black and white."""
        for role, picture in pictures.items():
            owner = pictures["b"] if role == "mask_b" else pictures.get("a", picture)
            if picture.grid.shape != owner.grid.shape:
                sizes = size_text(picture.grid.shape), size_text(owner.grid.shape)
                partner = "image" if is_mask(role) else "partner"
                raise ImageError(f"{picture.reader.path}: is {sizes[0]}, but its {partner} is {sizes[1]}")
        pictures = {
            role: replace(picture, values=marked(picture)) if is_mask(role) else picture
            for role, picture in pictures.items()
        }
        if not self._cases.settings.spacing or (lead := next(iter(pictures.values()))).is_scene:
            return pictures
        # Partners and masks are scaled and cropped as the first picture is, whatever their own headers say.
        content = content_of(lead.values)
        return {role: replace(picture, grid=lead.grid, content=content) for role, picture in pictures.items()}


class Cases(Sequence[Case]):
    """One domain's cases in one split, or its pairs.

    Args:
        settings: The `dataset` keys.
        split: The split whose folders hold the files. Held-out cases may come from those of "train".
        files: Each role's files, with partners at the same place in their lists.
        halves: For pairs side by side: whether each domain is the right half.
        screen: Raises an error for a case that does not belong. It is given the pictures of one that has only one.
    """

    def __init__(
        self,
        settings: DatasetConfig,
        split: str,
        files: dict[str, Files],
        halves: dict[str, bool] | None = None,
        screen: Callable[[Case, Pictures | None], None] | None = None,
    ) -> None:
        self.settings, self.split, self.files, self.halves = settings, split, files, halves or {}
        self.lead, self.screen = next(iter(files.values())), screen
        self.regridded: dict[tuple[str, ...], dict[str, Reader]] = {}
        if len(files) > 1 and not halves and any(each.kept for each in files.values()):
            for case in self:
                with contextlib.suppress(ImageError):  # Reading the case will name its bad file.
                    if case.holds_many:
                        self.regridded[case.key] = _on_one_grid(case.readers, self.is_labels)

    def __len__(self) -> int:
        return len(self.lead.names)

    def __getitem__(self, number: Any) -> Any:
        return Case(self, number)

    @property
    def domains(self) -> dict[str, Files]:
        """The image files, without the masks."""
        return {role: files for role, files in self.files.items() if not is_mask(role)}

    @property
    def folders(self) -> str:
        """Where the images are, for messages."""
        return " and ".join(dict.fromkeys(str(files.folder) for files in self.domains.values()))

    def groups(self) -> list[str]:
        """Returns each case's group, or "" if it stands alone. Pairs that share a file are of one group."""
        files = min(self.domains.values(), key=lambda each: len(set(each.names)))
        counts, by_name = Counter(files.names), self.settings.group_by_name
        return [files.group(name, by_name) or (name if counts[name] > 1 else "") for name in files.names]

    def is_labels(self, role: str) -> bool:
        """Whether the role's values are classes, which must never be blended."""
        return role in self.settings.labels or is_mask(role)

    def subset(self, numbers: Sequence[int]) -> "Cases":
        """Returns the cases with these numbers."""
        subset = copy.copy(self)
        subset.files = self._each_once(lambda files: files.only(files.names[number] for number in numbers))
        subset.lead = next(iter(subset.files.values()))
        return subset

    def with_masks(self, masks: dict[str, Files]) -> "Cases":
        """Returns the cases with these masks, in place of any that they had."""
        files = self.domains | masks
        return self if files == self.files else Cases(self.settings, self.split, files, self.halves, self.screen)

    def at_full_size(self) -> "Cases":
        """Returns the cases, with no photo decoded at a lower resolution."""
        return Cases(self.settings, self.split, self._each_once(Files.at_full_size), self.halves, self.screen)

    def _each_once(self, change: Callable[[Files], Files]) -> dict[str, Files]:
        """Changes each role's files. Two halves that share their files still do afterwards."""
        changed = {files: change(files) for files in dict.fromkeys(self.files.values())}
        return {role: changed[files] for role, files in self.files.items()}


def is_mask(role: str) -> bool:
    return role.startswith("mask_")


def matched_by_name(files: dict[str, Files], quiet: bool = False) -> dict[str, Files]:
    """Orders both domains' files so that partners are at the same place. Unless `quiet`, it names those with none."""
    stems = [list(map(each.stem, each.names)) for each in files.values()]
    partners = find_partners(*stems)
    pairs = sorted(partners.pairs, key=lambda pair: (stems[0][pair[0]], stems[1][pair[1]]))
    numbers = {domain: [pair[side] for pair in pairs] for side, domain in enumerate(files)}
    alone = [
        each.path(n) for domain, each in files.items() for n in sorted({*range(len(each.names))} - {*numbers[domain]})
    ]
    if not partners.correspond:
        raise UsageError(f"{len(alone)} image(s) have no partner of a like name: {some_of(alone)}.")
    if alone and not quiet:
        log.warning("%d image(s) have no partner of a like name, and are left out: %s.", len(alone), some_of(alone, 20))
    return {domain: each.only(each.names[number] for number in numbers[domain]) for domain, each in files.items()}


def _named_pictures(reader: Reader, numbers: Sequence[int]) -> Iterator[Picture]:
    with naming(str(reader.path)):
        yield from reader.pictures(numbers)


def _on_one_grid(readers: dict[str, Reader], is_labels: Callable[[str], bool]) -> dict[str, Reader]:
    """If the files lie on different grids, returns readers of the part that the first shares with its partner."""
    lead, *others = readers.values()
    if not (apart := [other for other in others if not _share_a_grid(lead, other)]):
        return readers
    for other in others:
        if not can_be_regridded(lead, other):
            culprit = other if other in apart else apart[0]
            sizes = " and ".join(size_text((each.plane_count, *each.plane_shape)) for each in (lead, culprit))
            raise UsageError(
                f"{lead.path} and {culprit.path} are {sizes}, and do not both say where they lie in one frame of "
                "reference. Resample one onto the other's grid or, if its planes are channels, set dataset.pages."
            )
        if overlap(lead.grid, other.grid) is None:
            raise UsageError(f"{lead.path} and {other.path} lie at different places. Register one to the other.")
    partner = readers.get("b", lead)  # A mask does not narrow what is used.
    grid = overlap(lead.grid, partner.grid) or lead.grid
    return {role: regridded(reader, grid, partner.grid, is_labels(role)) for role, reader in readers.items()}


def _share_a_grid(one: Reader, other: Reader) -> bool:
    """Whether two files can be paired pixel by pixel, without resampling.

    Two photos are compared when they are read, since only then is their orientation known.
    """
    if (one.plane_count, one.plane_shape) != (other.plane_count, other.plane_shape):
        return one.is_plain and other.plane_count == 1
    if not (one.grid.is_placed and other.grid.is_placed) or one.grid.matches(other.grid):
        return True
    # A file that was converted to another format has often lost its place, and kept only its shape.
    shared = overlap(one.grid, other.grid) if can_be_regridded(one, other) else None
    return one.format != other.format and (shared is None or 2 * math.prod(shared.shape) < math.prod(one.grid.shape))
