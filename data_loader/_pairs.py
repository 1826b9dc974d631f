"""Pairs: finds their halves, and reads them together."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from cyclegan_runner._internal.services.folders.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.regridded import on_own_grid
from cyclegan_runner.data_loader._aligner import Aligner
from cyclegan_runner.data_loader._files import Files
from cyclegan_runner.data_loader._items import Pictures
from cyclegan_runner.data_loader._layout import Location, dataset_root
from cyclegan_runner.data_loader._masks import find_masks
from cyclegan_runner.data_loader._partners import bring_to_one_grid
from cyclegan_runner.data_loader._regions import LOSS_MASK, Regions
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig


class Pairs(Source):
    def __init__(
        self,
        settings: DatasetConfig,
        locations: dict[str, Location],
        cache: Cache,
        is_training: bool,
        aligns: bool = False,
        masks_loss: bool = False,
    ) -> None:
        """With `masks_loss`, each item has a mask of where a loss should count. `dataset.regions` implies it."""
        self._aligner = Aligner(settings) if is_training and aligns else None
        self._masks_loss = is_training and (masks_loss or bool(settings.regions))
        self.regions = Regions(settings)
        super().__init__(settings, locations, cache, is_training)

    def for_scores(self, regions: str | None) -> Self:
        """The same items for `read_whole`: not aligned, at full size, and with these regions as their masks."""
        other = copy.copy(self)
        other._aligner, other._masks_loss = None, False  # noqa: SLF001
        other.files = {domain: self.files[domain].subset(range(self.file_count)) for domain in "ab"}
        for files in other.files.values():
            files.reading = replace(files.reading, must_cover=None)
            files.kept = {name: on_own_grid(reader) for name, reader in files.kept.items()}
        other.files |= self._find_regions(regions)
        for file in filter(self._holds_many, range(self.file_count)) if "ab" not in self.folders else ():
            with contextlib.suppress(ImageError):  # Reading the file will name it.
                bring_to_one_grid(other.files, file, self._is_labels)
        return other

    def is_stack(self, file: int) -> bool:
        """Whether the file is scored as a whole. A video or a scene may be too large, and is scored item by item."""
        reader = self.files["a"].kept.get(self.files["a"].names[file])
        return bool(reader and reader.plane_count > 1 and not reader.is_film and "ab" not in self.folders)

    def read_whole(self, item: int) -> Iterator[Pictures]:
        """The item without the cache, which may have shrunk it. For a stack, all planes of the item's file."""
        file, place = self.locate(item)
        if self._is_windowed(file):
            return iter([self._finished(self._window(file, np.random.default_rng(item)))])
        one = [self._parts.get(file, [0])[place]]
        planes = range(self.files["a"].reader(file).plane_count) if self.is_stack(file) else one
        return map(self._finished, self._planes(file, planes))

    def _find_masks(self) -> dict[str, Files]:
        return super()._find_masks() | self._find_regions(self.settings.regions)

    def _find_regions(self, regions: str | None) -> dict[str, Files]:
        if not regions:
            return {}
        inputs, location = self.files["a"], Location(Path(regions))
        if "{case}" in regions:
            location = Location(
                inputs.folder if inputs.patterns else dataset_root(self.settings), NamePatterns(regions)
            )
        return {LOSS_MASK: find_masks(location, self._reading(4, exact=True), inputs, "dataset.regions")}

    def _halves(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        return super()._planes(file, planes)

    def _planes(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        if not self._aligner:
            return self._halves(file, planes)
        lead, name = self.files["a"].reader(file), self.files["a"].names[file]
        if len(lead.grid.shape) < 3:
            flat = zip(planes, self._halves(file, planes), strict=True)
            return (self._aligner.flat(pictures, (name, plane)) for plane, pictures in flat)
        aligned: dict[int, Pictures] = {}  # A file may interleave the slices of its time points.
        for frame, numbers in enumerate(lead.plane_numbers.tolist()):
            if wanted := [z for z, number in enumerate(numbers) if number in planes]:
                halves = list(self._halves(file, numbers))
                slices = self._aligner.volume(halves, wanted, lead.grid.spacing, (name, frame))
                aligned |= {numbers[z]: pictures for z, pictures in zip(wanted, slices, strict=True)}
        return (aligned[plane] for plane in planes)

    def _window(self, file: int, rng: np.random.Generator) -> Pictures:
        pictures = super()._window(file, rng)
        return self._aligner.flat(pictures) if self._aligner else pictures

    def _finished(self, pictures: Pictures) -> Pictures:
        pictures = super()._finished(pictures)
        if not self._masks_loss:
            return pictures
        counts = self.regions.of_loss(pictures)[..., None] * np.uint8(255)
        return pictures | {LOSS_MASK: replace(pictures["a"], values=counts)}


class MatchedFolders(Pairs):
    """Pairs, as files of the same name in two folders. The extensions may differ."""

    def _match(self) -> None:
        by_stem = {domain: {files.stem(name): name for name in files.names} for domain, files in self.files.items()}
        alone = [
            self.files[domain].path(file)
            for domain, other in ("ab", "ba")
            for file, name in enumerate(self.files[domain].names)
            if (stem := self.files[domain].stem(name)) not in by_stem[other] or by_stem[domain][stem] != name
        ]
        if alone:
            raise UsageError(f"{len(alone)} image(s) have no partner of the same name: {some_of(alone)}.")
        for domain, names in by_stem.items():
            self.files[domain].names = [names[stem] for stem in sorted(names)]


class SideBySide(Pairs):
    """Pairs, as the two halves of one image. Its one folder is under the key "ab"."""

    def _find_files(self) -> dict[str, Files]:
        counts = {domain: self.settings.channels_of(domain) for domain in "ab"}
        exact = bool(self.settings.labels)
        files = {count: Files(self._locations["ab"], self._reading(count, exact, 2)) for count in set(counts.values())}
        return {domain: files[count] for domain, count in counts.items()}

    def _is_windowed(self, file: int) -> bool:
        return False

    def _halves(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        for pictures in super()._halves(file, planes):
            for side, domain in enumerate(self.settings.data_loader.pair_order[:2]):
                whole = pictures[domain]
                if not (half := whole.values.shape[1] // 2):
                    raise ImageError(f"{whole.reader.path}: is too narrow to hold two images")
                pixels = whole.values[:, -half:] if side else whole.values[:, :half]
                grid = whole.grid.part(Region.of((whole.grid.shape[0], whole.grid.shape[1] // 2)))
                pictures[domain] = Picture(pixels, grid, whole.reader)
            yield pictures
