"""A split's files as numbered items. An item is a photo, a slice, a frame or a window: alone, or as a pair."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.log.progress_lines import with_progress
from cyclegan_runner._internal.services.images.cache import Cache
from cyclegan_runner._internal.services.images.decoded import ImageError, cast
from cyclegan_runner._internal.services.images.formats.canvas import Canvas
from cyclegan_runner._internal.services.images.formats.reader import LARGE_PIXELS, Reader, Reading
from cyclegan_runner._internal.services.images.pixels import cover_scale, resize
from cyclegan_runner.data_loader._files import Files, Picture, naming
from cyclegan_runner.data_loader._layout import empty_folder
from cyclegan_runner.data_loader._masks import find_masks, marked
from cyclegan_runner.data_loader._windows import choose_window, count_windows
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

Pictures = dict[str, Picture]  # By domain. A domain's mask is under `mask_a` or `mask_b`.


class Items:
    def __init__(
        self, settings: DatasetConfig, folders: dict[str, Path], cache: Cache, with_masks: bool = False
    ) -> None:
        self.settings, self.folders, self._cache = settings, folders, cache
        self._cache_key = object()  # Shared with its subsets.
        self.files = self._find_files()
        for files in self.files.values():
            if not files.names:
                raise empty_folder(files.folder)
        self._match()
        for domain, files in list(self.files.items()) if with_masks else ():
            if folder := getattr(settings, f"masks_{domain}"):
                masks = find_masks(Path(folder), self._reading(4, exact=True), files, f"dataset.masks_{domain}")
                self.files[f"mask_{domain}"] = masks
        self._lead = next(iter(self.files.values()))
        many = [file for file in range(self.file_count) if self._holds_many(file)]
        threads = ThreadPoolExecutor(4)
        try:
            found = with_progress(threads.map(self._parts_of, many), len(many), "Counting")
            self._parts = dict(zip(many, found, strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        self._number_items()

    def _keep(self, chosen: Sequence[int]) -> None:
        """Drops all but these files, and numbers the items anew."""
        subsets = {files: files.subset(chosen) for files in self.files.values()}
        self.files = {name: subsets[files] for name, files in self.files.items()}
        self._lead = subsets[self._lead]
        self._parts = {new: self._parts[old] for new, old in enumerate(chosen) if old in self._parts}
        self._number_items()

    def _number_items(self) -> None:
        self._ends = np.cumsum([len(self._parts.get(file, [0])) for file in range(self.file_count)])
        if not len(self):
            raise UsageError(f"every slice in {self._lead.folder} is empty.")

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def file_count(self) -> int:
        """A pair, or a volume in many files, counts as one."""
        return len(self._lead.names)

    def stems(self) -> list[str]:
        """Each file's name without its extension."""
        return list(map(self._lead.stem, self._lead.names))

    def paths(self, item: int) -> list[str]:
        return list(dict.fromkeys(files.path(self.locate(item)[0]) for files in self.files.values()))

    def locate(self, item: int) -> tuple[int, int]:
        """The item's file, and its place among that file's items."""
        file = int(np.searchsorted(self._ends, item, side="right"))
        return file, item - int(self._ends[file - 1] if file else 0)

    def by_file(self) -> list[range]:
        """The items of each file that has any."""
        return list(itertools.starmap(range, itertools.pairwise(np.unique(np.append(0, self._ends)).tolist())))

    def read(self, item: int, rng: np.random.Generator | None = None) -> Pictures:
        """Reads the item's pictures, or raises an ImageError that names the file. `rng` places a window."""
        file, place = self.locate(item)
        if self._is_windowed(file):
            return self._finished(self._window(file, rng or np.random.default_rng(item)))
        parts = self._parts.get(file, [0])
        name = self._lead.names[file]
        key, reader = (self._cache_key, name, parts[place]), self._lead.kept.get(name)
        if reader and reader.run_length > 1 and not self._cache.is_full and not self._cache.get(key):
            start = place - place % reader.run_length
            with contextlib.suppress(ImageError):  # The fault may be another plane's.
                sum(1 for _ in self._decoded(file, parts[start : start + reader.run_length]))
        [pictures] = [cached] if (cached := self._cache.get(key)) else self._decoded(file, [parts[place]])
        return pictures

    def read_through(self, items: range, windows: int) -> Iterator[Pictures]:
        """One file's items in a single pass over it, or the first so many if they are windows."""
        file, _ = self.locate(items[0])
        if self._is_windowed(file):
            return map(self.read, items[:windows])
        return self._decoded(file, self._parts.get(file, [0]))

    def fingerprint(self) -> str:
        """A hash of names and sizes. Times are left out, since they change when files are copied."""
        digest = hashlib.sha256()
        for files in list(self.files.values())[: len(self.folders)]:
            for file, name in enumerate(files.names):
                with contextlib.suppress(OSError):
                    digest.update(os.fsencode(f"{name}:{os.stat(files.path(file)).st_size}"))
        if self._parts:
            digest.update(str(len(self)).encode())
        return digest.hexdigest()

    def _find_files(self) -> dict[str, Files]:
        return {
            domain: Files(folder, self._reading(self.settings.channels_of(domain), domain in self.settings.labels))
            for domain, folder in self.folders.items()
        }

    def _match(self) -> None:
        """Puts the files of a pair at the same place in their lists."""

    def _reading(self, channels: int, exact: bool, abreast: int = 1) -> Reading:
        settings = self.settings
        cover = None if exact or not self._shrinks else self._cover(abreast)
        return Reading(
            channels,
            settings.max_megapixels,
            settings.pages,
            settings.slice_axis,
            settings.reading_rules == 1,
            cover,
            self._cache,
        )

    @property
    def _shrinks(self) -> bool:
        return self.settings.data_loader.fit_resize and self.settings.reading_rules > 1

    def _cover(self, abreast: int = 1) -> tuple[int, int]:
        """The most that any crop needs of an image."""
        height, width = (
            math.ceil(side * self.settings.data_loader.random_fit_max_ratio) for side in self.settings.crop
        )
        return height, width * abreast

    def _holds_many(self, file: int) -> bool:
        return any(files.names[file] in files.kept for files in self.files.values())

    def _is_windowed(self, file: int) -> bool:
        return any(isinstance(files.kept.get(files.names[file]), Canvas) for files in self.files.values())

    def _parts_of(self, file: int) -> Sequence[int]:
        """Its planes that are not empty, or its windows. A broken file has one part, which fails when it is read."""
        try:
            lead, *others = (files.reader(file) for files in self.files.values())
            for other in others if "ab" not in self.folders else ():
                _refuse_other_grid(lead, other)
            if self._is_windowed(file):
                return range(count_windows(lead, self.settings) if isinstance(lead, Canvas) else 1)
            if not lead.skips_empty:
                return range(lead.count)
            planes = enumerate(self._decoded(file, range(lead.count)))
            return [number for number, pictures in planes if not _is_empty(pictures)]
        except ImageError:
            return [0]

    def _decoded(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        for plane, found in zip(planes, self._planes(file, planes), strict=True):
            pictures = self._finished(found)
            is_empty = _is_empty(pictures)
            is_large = any(math.prod(picture.size) > LARGE_PIXELS for picture in pictures.values())
            is_costly = self._holds_many(file) or is_large
            if is_costly and self._shrinks:
                pictures = {name: self._shrunk(picture, name) for name, picture in pictures.items()}
            if is_costly and not is_empty:
                # Copied, since a slice would keep its whole volume in memory.
                pictures = {name: dataclasses.replace(p, pixels=p.pixels.copy()) for name, p in pictures.items()}
                key = self._cache_key, self._lead.names[file], plane
                self._cache.put(key, pictures, sum(p.pixels.nbytes for p in pictures.values()))
            yield pictures

    def _planes(self, file: int, planes: Sequence[int]) -> Iterator[Pictures]:
        distinct = list(dict.fromkeys(self.files.values()))
        for found in zip(*(files.pictures(file, planes) for files in distinct), strict=True):
            yield {name: found[distinct.index(files)] for name, files in self.files.items()}

    def _window(self, file: int, rng: np.random.Generator) -> Pictures:
        readers = {name: files.reader(file) for name, files in self.files.items()}
        guide, canvas = next((name, reader) for name, reader in readers.items() if isinstance(reader, Canvas))
        with naming(str(canvas.path)):
            box, chosen = choose_window(canvas, self.settings, rng, self._is_labels(guide))
        pictures = {}
        for name, reader in readers.items():
            with naming(str(reader.path)):
                if reader.size != canvas.size:
                    raise ImageError(f"is {reader.size}, its partner {canvas.size}")
                if reader is canvas:
                    pixels = chosen
                elif isinstance(reader, Canvas):
                    pixels = reader.window(box, chosen.shape[:2], self._is_labels(name))[0]
                else:
                    pixels = cast(
                        resize(whole := reader.plane(), chosen.shape[:2], box, self._is_labels(name)), whole.dtype
                    )
            pictures[name] = Picture(pixels, chosen.shape[:2], reader, is_window=True)
        return pictures

    def _finished(self, pictures: Pictures) -> Pictures:
        for name, picture in pictures.items():
            owner = pictures[name.removeprefix("mask_")] if name.startswith("mask_") else pictures.get("a", picture)
            if picture.size != owner.size:
                sizes = [f"{width}×{height}" for height, width in (picture.size, owner.size)]
                partner = "image" if name.startswith("mask_") else "partner"
                raise ImageError(f"{picture.reader.path}: is {sizes[0]}, but its {partner} is {sizes[1]}")
        return {
            name: dataclasses.replace(picture, pixels=marked(picture)) if name.startswith("mask_") else picture
            for name, picture in pictures.items()
        }

    def _shrunk(self, picture: Picture, name: str) -> Picture:
        scale = cover_scale(picture.size, self.settings.crop) * self.settings.data_loader.random_fit_max_ratio
        if scale > 0.5:
            return picture
        size = round(picture.size[0] * scale), round(picture.size[1] * scale)
        pixels = resize(picture.pixels, size, nearest=name in self.settings.labels)
        return dataclasses.replace(picture, pixels=cast(pixels, picture.pixels.dtype))

    def _is_labels(self, name: str) -> bool:
        return name in self.settings.labels or name.startswith("mask_")


def _is_empty(pictures: Pictures) -> bool:
    return all(
        picture.reader.skips_empty and (picture.pixels == picture.pixels[0, 0]).all() for picture in pictures.values()
    )


def _refuse_other_grid(one: Reader, other: Reader) -> None:
    is_elsewhere = (
        type(one) is type(other)
        and one.corners is not None
        and other.corners is not None
        and (one.corners.shape != other.corners.shape or np.abs(one.corners - other.corners).max() > one.spacing / 2)
    )
    if is_elsewhere or one.count != other.count or (one.size != other.size and not one.is_plain):
        grids = [f"{reader.size[1]}×{reader.size[0]}×{reader.count}" for reader in (one, other)]
        difference = "lie at different places" if grids[0] == grids[1] else f"are {grids[0]} and {grids[1]}"
        raise UsageError(
            f"{one.path} and {other.path} do not share a grid: they {difference}. Resample one onto the other's."
        )
