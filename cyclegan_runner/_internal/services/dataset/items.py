"""Numbers what can be read from cases, and caches it. An item is a photo, a slice, a frame or a window, or a pair."""

import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.services.dataset.annotations.annotations import LABELS, Annotations
from cyclegan_runner._internal.services.dataset.cases import Case, Cases, OddError, Pictures
from cyclegan_runner._internal.services.dataset.crops import intensity_of, most_zoom, view_of
from cyclegan_runner._internal.services.dataset.outages import DiskWatch
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError, cast
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import LARGE_PIXELS, Picture, Slab
from cyclegan_runner.utils.errors import UsageError

NewRng = Callable[[], np.random.Generator]  # Each call starts the same draws, so a second try reads the same window.
MAX_BAD_SHARE = 0.05  # With more bad files than this, a run is refused.
_CHECKED_WINDOWS = 16


class Items:
    """The numbered items of some cases. Making it decodes each volume, to leave out its empty slices."""

    def __init__(self, cases: Cases, cache: Cache, annotations: Annotations | None = None) -> None:
        """With `annotations`, each picture of A comes with its class numbers, in the role `labels_a`."""
        self.cases, self.settings, self._cache, self._annotations = cases, cases.settings, cache, annotations
        self.disk = DiskWatch()
        self._cache_key = object()  # Other items of the same files may be aligned, or have masks.
        has_many = any(files.kept for files in cases.files.values())
        many = [number for number, case in enumerate(cases) if case.holds_many] if has_many else []
        threads = ThreadPoolExecutor(4)
        try:
            found = with_progress(threads.map(self._parts_of, map(cases.__getitem__, many)), len(many), "Counting")
            self._parts = dict(zip(many, found, strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        self._ends = np.cumsum([len(self._parts.get(number, [0])) for number in range(len(cases))])
        if not len(self):
            raise UsageError(f"every slice in {cases.lead.folder} is empty.")

    def __len__(self) -> int:
        return int(self._ends[-1])

    def locate(self, item: int) -> tuple[int, int]:
        """Returns the number of the item's case, and its place among that case's items."""
        number = int(self._ends.searchsorted(item, side="right"))
        return number, item - int(self._ends[number - 1] if number else 0)

    def case_of(self, item: int) -> Case:
        return self.cases[self.locate(item)[0]]

    def plane_of(self, item: int) -> int:
        """Returns the number of the item's plane in its file."""
        number, place = self.locate(item)
        return self._parts.get(number, [0])[place]

    def by_case(self) -> list[range]:
        """Returns the items of each case that has any."""
        return list(itertools.starmap(range, itertools.pairwise(np.unique(np.append(0, self._ends)).tolist())))

    def read(self, item: int, new_rng: NewRng | None = None) -> Pictures:
        """Reads the item's pictures, or raises an ImageError that names the file. `new_rng` places a window."""
        number, place = self.locate(item)
        case, parts = self.cases[number], self._parts.get(number, [0])
        if self.settings.depth:
            return self._slab(case, parts[place])
        if case.is_windowed:
            return self._window(case, new_rng() if new_rng else np.random.default_rng(item))
        # If neighbouring planes cost little more than this one, they are decoded into the cache now.
        run = case.lead.run_length if len(parts) > 1 else 1
        if run > 1 and not self._cache.is_full and not self._cached(case, parts[place]):
            start = place - place % run
            with contextlib.suppress(ImageError):  # A bad plane elsewhere in the run must not fail this item.
                sum(1 for _ in self._decoded(case, parts[start : start + run]))
        [pictures] = [cached] if (cached := self._cached(case, parts[place])) else self._decoded(case, [parts[place]])
        if self._annotations:
            return pictures | {LABELS: self._annotations.of(pictures["a"], self.settings.classes)}
        return pictures

    def count_bad(self) -> int:
        """Reads every case, and warns of each that cannot be used. Of a scene or slide it reads a few windows."""

        def is_bad(items: range) -> bool:
            case = self.case_of(items[0])
            try:
                if case.is_windowed or self._annotations:
                    sum(1 for _ in map(self.read, items[:_CHECKED_WINDOWS]))
                else:
                    sum(1 for _ in self._decoded(case, list(map(self.plane_of, items))))
            except OddError:  # The screen has named it.
                return False
            except ImageError as error:
                log.warning("%s", error)
                return True
            return False

        threads, cases = ThreadPoolExecutor(), self.by_case()
        try:
            return sum(with_progress(threads.map(is_bad, cases), len(cases), "Reading"))
        finally:
            threads.shutdown(cancel_futures=True)

    def fingerprint(self) -> str:
        """Returns a hash of names and sizes. Times are left out, since they change when files are copied."""
        digest = hashlib.sha256()
        for files in [self.cases.lead] if self.cases.halves else self.cases.domains.values():
            for number, name in enumerate(files.names):
                with contextlib.suppress(OSError):
                    digest.update(os.fsencode(f"{name}:{os.stat(files.path(number)).st_size}"))
        if self._parts:
            digest.update(str(len(self)).encode())
        return digest.hexdigest()

    def _planes(self, case: Case, numbers: Sequence[int]) -> Iterator[Pictures]:
        """Reads planes from the disk. Training extends this and `_window`, to align pairs and mask their loss."""
        return map(case.finished, case.planes(numbers))

    def _window(self, case: Case, rng: np.random.Generator) -> Pictures:
        return case.finished(case.window(rng))

    def _parts_of(self, case: Case) -> Sequence[int]:
        """Returns the numbers of the case's non-empty planes, or of its windows."""
        parts = range(case.count_parts())
        try:
            if case.is_windowed or not case.lead.skips_empty:
                return parts
            return [number for number, pictures in enumerate(self._decoded(case, parts)) if not _is_empty(pictures)]
        except ImageError:  # One item stands for the broken file, and fails when it is read.
            return [0]

    def _cached(self, case: Case, plane: int) -> Any:
        return self._cache.get((self._cache_key, case.key, plane))

    def _slab(self, case: Case, middle: int) -> Pictures:
        """Reads the slices around a plane, as pictures of three axes."""
        lead = case.lead
        if len(lead.grid.shape) < 3:
            raise UsageError(
                f"{lead.path} is no volume, which dataset.neighbours and a 3-D dataset.image_size need. "
                "If its pages are slices, set dataset.pages=slices."
            )
        count = min(view_of(self.settings, lead).slices_in(lead.grid), lead.grid.shape[0])
        frame, z = np.argwhere(lead.plane_numbers == middle)[0].tolist()
        first = min(max(0, z - count // 2), lead.grid.shape[0] - count)
        numbers = lead.plane_numbers[frame, first : first + count].tolist()
        planes = {number: self._cached(case, number) for number in numbers}
        if missing := [number for number in numbers if not planes[number]]:
            planes.update(zip(missing, self._decoded(case, missing), strict=True))
        grid = lead.grid.part(Region.of((count, *lead.plane_shape), (first, 0, 0)))
        return {
            role: Slab([each[role] for each in planes.values()], grid, picture.content)
            for role, picture in planes[middle].items()
        }

    def _decoded(self, case: Case, planes: Sequence[int]) -> Iterator[Pictures]:
        for plane, pictures in zip(planes, self._planes(case, planes), strict=True):
            is_needed = self.settings.depth or not _is_empty(pictures)
            is_large = any(math.prod(each.grid.shape) > LARGE_PIXELS for each in pictures.values())
            has_many_crops = self.settings.crops_per_image > 1 or not self.settings.data_loader.fit_resize
            if is_large or case.holds_many or has_many_crops:
                pictures = {role: self._for_the_cache(picture, role) for role, picture in pictures.items()}
                if is_needed:
                    self._keep((self._cache_key, case.key, plane), pictures)
            yield pictures

    def _keep(self, key: Hashable, pictures: Pictures) -> None:
        """Caches the pictures in memory or, once that is full, on the disk."""
        if self._cache.put(key, pictures, sum(each.values.nbytes for each in pictures.values())):
            return
        shelved = {}
        for role, picture in pictures.items():
            if not self._cache.shelf or (values := self._cache.shelf.stored(picture.values)) is None:
                return
            shelved[role] = replace(picture, values=values)
        self._cache.put(key, shelved, 0)

    def _for_the_cache(self, picture: Picture, role: str) -> Picture:
        """Drops the detail that no crop will show. It copies, since a slice would keep its whole volume in memory."""
        grid = view_of(self.settings, picture).grid_for(picture, most_zoom(self.settings, picture))
        small = picture
        if max(np.divide(grid.shape, picture.grid.shape)) <= 0.5:
            fixed = role in ("a", "b") and self.settings.range_of(role)
            small = picture.clipped(intensity_of(self.settings, role)) if fixed else picture
            small = small.read(grid, nearest=role in self.settings.labels)
        return replace(picture, values=cast(small.values, picture.dtype))


def _is_empty(pictures: Pictures) -> bool:
    return all(
        picture.reader.skips_empty and (picture.values == picture.values[0, 0]).all() for picture in pictures.values()
    )


def from_first_to_last(count: int, most: int) -> list[int]:
    """Returns up to `most` of the numbers below `count`, evenly spread. Unlike `spread_over`, it reaches the last."""
    return list(np.unique(np.linspace(0, count - 1, most).astype(int)).tolist())
