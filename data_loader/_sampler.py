"""Reads the items that training asks for. It aligns pairs, masks their loss, and replaces a bad file with another."""

import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.annotations.annotations import Annotations
from cyclegan_runner._internal.services.dataset.cases import Case, Cases, OddError, Pictures
from cyclegan_runner._internal.services.dataset.items import MAX_BAD_SHARE, Items, NewRng, from_first_to_last
from cyclegan_runner._internal.services.dataset.masks import LOSS_MASK, Regions
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.holes import filled
from cyclegan_runner.data_loader._alignment import Aligner
from cyclegan_runner.utils.errors import UsageError, some_of

_TRIED_AT_ONCE, _MOST_ODD_SHARE = 16, 0.4


class Sampler(Items):
    """The numbered items of some cases, read as training needs them."""

    def __init__(
        self,
        cases: Cases,
        cache: Cache,
        aligns: bool = False,
        masks_loss: bool = False,
        annotations: Annotations | None = None,
    ) -> None:
        """Numbers the items. With `aligns`, pairs are registered; with `masks_loss`, each gets a `mask_loss`."""
        self._aligner = Aligner(cases.settings) if aligns else None
        self._regions = Regions(cases.settings) if masks_loss else None
        self._bad: dict[int, str] = {}
        self._odd: set[str] = set()
        self._lock = threading.Lock()
        super().__init__(cases, cache, annotations)

    def refuse_if_unreadable(self) -> None:
        """Reads a few items, so that a run on files that cannot be used fails before it writes anything."""
        could_be_too_many = MAX_BAD_SHARE * len(self) < _TRIED_AT_ONCE
        for item in from_first_to_last(len(self), _TRIED_AT_ONCE if could_be_too_many else 1):
            self.read_or_replace(item)

    def read_or_replace(self, item: int, new_rng: NewRng | None = None) -> tuple[int, Pictures]:
        """Reads the item or, if it is bad, a replacement that is the same on every run. Returns its number too.

        While the disk is out of reach it raises the system's error, since a replacement would change the run.
        """
        for candidate in self._candidates(item):
            read = functools.partial(self.read, candidate, new_rng)
            try:
                return candidate, self.disk.read(self.case_of(candidate).paths, read, candidate in self._bad)
            except OddError as error:
                self._note_odd(str(error))
            except ImageError as error:
                self._note_bad(candidate, str(error))
        raise self._too_many_bad()

    def _planes(self, case: Case, numbers: Sequence[int]) -> Iterator[Pictures]:
        planes = self._aligner.planes(case, numbers) if self._aligner else case.planes(numbers)
        return (self._with_loss_mask(case.finished(pictures)) for pictures in planes)

    def _window(self, case: Case, rng: np.random.Generator) -> Pictures:
        pictures = case.window(rng)
        return self._with_loss_mask(case.finished(self._aligner.flat(pictures) if self._aligner else pictures))

    def _with_loss_mask(self, pictures: Pictures) -> Pictures:
        if not self._regions:
            return pictures
        counts = self._regions.of_loss(pictures)[..., None] * np.uint8(255)
        return pictures | {
            "b": filled(pictures["b"], self.settings.no_data),
            LOSS_MASK: replace(pictures["a"], values=counts),
        }

    def _candidates(self, item: int) -> Iterator[int]:
        yield item
        yield from map(int, np.random.default_rng(item).permutation(len(self)))

    def _note_odd(self, problem: str) -> None:
        with self._lock:
            self._odd.add(problem)
            if len(self._odd) > _MOST_ODD_SHARE * len(self.cases):
                raise UsageError(
                    f"over {_MOST_ODD_SHARE:.0%} of the cases in {self.cases.folders} are unlike the others: "
                    f"{some_of(sorted(self._odd), limit=3)}. Put them right, or set dataset.screen=false to use them."
                )

    def _note_bad(self, item: int, problem: str) -> None:
        with self._lock:
            if item not in self._bad and problem not in self._bad.values():
                log.warning("%s. Another image takes its place.", problem)
            self._bad[item] = problem
            if len(self._bad) > MAX_BAD_SHARE * len(self):
                raise self._too_many_bad()

    def _too_many_bad(self) -> UsageError:
        return UsageError(
            f"over {MAX_BAD_SHARE:.0%} of the {len(self)} images in {self.cases.folders} cannot be used: "
            f"{some_of(dict.fromkeys(self._bad.values()), limit=3)}. "
            "Repair or remove them; the `check` command lists them all."
        )
