"""What the paired and the unpaired loader share."""

import functools
import hashlib
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import outage_patience
from cyclegan_runner._internal.ground.spread import spread_over
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.detail import are_both_pictures, have_the_same_detail
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import describe_data
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns, Sample
from cyclegan_runner.data_loader._augment import crop, random_crops
from cyclegan_runner.data_loader._layout import (
    SPLITS,
    Location,
    locate,
    missing_folder,
    side_by_side_folder,
)
from cyclegan_runner.data_loader._profile import profile, unequal_margins
from cyclegan_runner.data_loader._settings import view_of
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._splits import Record, Sources, Splits
from cyclegan_runner.data_loader._summary import summarise
from cyclegan_runner.utils.schema import Config, DatasetConfig, ModelConfig

_ANY_MODEL = ModelConfig()


class ImageLoader(BaseDataLoader):
    """Keeps only the files' names in memory, and reads an image when a sample needs it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._splits = self._split_files(config.dataset, config.model)
        self._profiles = {domain: profile(source, domain) for key, source in self._train.items() for domain in key}
        self._summary = functools.cache(self._summarise)
        are_pictures = are_both_pictures(*(each.intensity for each in self._profiles.values()))
        self._keeps_detail = (
            are_pictures and not config.dataset.depth and (not self.paired or self._pairs_share_their_detail())
        )
        warnings = [warning for found in self._profiles.values() for warning in found.warnings]
        if not self.paired:
            warnings += unequal_margins(self._profiles)
        for warning in warnings:
            log.warning("%s", warning)

    @classmethod
    def count_bad_images(cls, settings: DatasetConfig) -> int:
        """Reads every image of every split, and warns of each that is bad."""
        splits = cls._split_files(settings)
        return sum(source.count_bad(split) for split in SPLITS for source in getattr(splits, split).values())

    @classmethod
    def test_folder(cls, settings: DatasetConfig, domain: str = "") -> Path | None:
        """The folder of the test images of domain "a" or "b". Without a domain, that of the pairs side by side."""
        if not domain:
            return side_by_side_folder(settings, "test")
        location = locate(settings, "test", domain)
        return location.folder if location and not location.patterns else None

    @classmethod
    def _split_files(cls, settings: DatasetConfig, model: ModelConfig = _ANY_MODEL) -> Splits:
        cache = Cache(settings.cache_megabytes)
        return Splits(settings, *(cls._find_sources(settings, split, cache, model) for split in SPLITS))

    @classmethod
    @abstractmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache, model: ModelConfig) -> Sources: ...

    @classmethod
    def _locations(cls, settings: DatasetConfig, split: str) -> dict[str, Location]:
        """The domains' folders for a split. If only one exists, paired data drops it, and unpaired data keeps it."""
        folders = {domain: locate(settings, split, domain) for domain in "ab"}
        missing = [domain for domain, folder in folders.items() if folder is None]
        if missing and split == "train":
            raise missing_folder(settings, split, missing[0])
        is_dropped = len(missing) == 1 and (cls.paired or settings.splits_may_overlap)
        if len(missing) == 1 and (is_dropped or split == "test" or not settings.val_fraction):
            log.warning("%s The %s images go unused.", missing_folder(settings, split, missing[0]), split)
        return {domain: folder for domain, folder in folders.items() if folder and not is_dropped}

    @property
    def _train(self) -> Sources:
        return self._splits.train

    def _pairs_share_their_detail(self) -> bool:
        source = self._train["ab"]
        pairs = [source.read_or_replace(item)[1] for item in spread_over(range(len(source)), 6)]
        a, b = ([crop(pair[each], self._profiles[each].intensity, source.settings) for pair in pairs] for each in "ab")
        return have_the_same_detail(a, b)

    @property
    def epoch_size(self) -> int:
        """The number of training images, slices, frames or windows in the larger domain, times their crops."""
        return max(map(len, self._train.values())) * self.config.dataset.crops_per_image

    def sample(self, index: int) -> Sample:
        """Reads an image of each domain, and returns a random crop of each, and of its mask if it has one."""
        return {name: crop for key in self._train for name, crop in self._crops(self._train[key], key, index).items()}

    def _crops(self, source: Source, key: str, index: int) -> Sample:
        _, pictures = source.read_or_replace(
            self.shuffled(index, len(source), key), functools.partial(self.rng, index, f"window of {key}")
        )
        intensities = {domain: each.intensity for domain, each in self._profiles.items()}
        return random_crops(pictures, intensities, source.settings, self.rng(index, key))

    def describe(self, index: int) -> list[str]:
        """The paths of the images in the sample at this index."""
        return [
            path
            for key, source in self._train.items()
            for path in source.paths(source.read_or_replace(self.shuffled(index, len(source), key))[0])
        ]

    def held_out(self, split: str) -> Columns:
        """Each domain's images of that split, as centre crops or tiles. Each is read when indexed; a bad one raises."""
        patience = outage_patience(self.config.trainer.stall_minutes)
        columns = {
            domain: _Column(source, domain, self._profiles[domain].intensity, patience)
            for key, source in getattr(self._splits, split).items()
            for domain in key
        }
        return dict(sorted(columns.items())) if len(columns) == 2 else {}

    def split_record(self) -> Record:
        """A digest of the name of each file in the training folders that is held out."""
        return self._splits.record

    def held_out_cases(self) -> dict[str, list[str]]:
        """The stems of the files in the training folders that are held out, under `test` and `val`."""
        return self._splits.taken

    def keep_split(self, record: Record) -> None:
        """Holds out the training files that a stored `split_record` names, and no others."""
        if record != self._splits.record:
            self._splits.hold_out(record)

    def fingerprint(self) -> str:
        """A hash of the training files' names and sizes."""
        return hashlib.sha256("".join(source.fingerprint() for source in self._train.values()).encode()).hexdigest()

    def model_card(self, export: str) -> dict[str, Any]:
        """What `translate` needs: the crop, the scale, the pixel formats, and what the inputs were like."""
        if export not in ("a2b", "b2a"):
            return {}
        source, target = (self._profiles[domain] for domain in export.split("2"))
        settings = self.config.dataset
        files = self._source_of(export[0]).files[export[0]]
        match = {"match": files.patterns.patterns} if files.patterns else {}
        reading = {"pages": settings.pages, "slice_axis": settings.slice_axis, "calibrate": settings.calibrate}
        own = {"direction": export, "reading": reading, "keeps_detail": self._keeps_detail, **match}
        return own | describe_data(source.view, source.intensity, target.intensity) | self._summary(export[0])

    def _source_of(self, domain: str) -> Source:
        return next(source for source in self._train.values() if domain in source.files)

    def _summarise(self, domain: str) -> dict[str, Any]:
        return summarise(self._source_of(domain), domain, self._profiles[domain].intensity)


class _Column(Sequence[np.ndarray]):
    """One domain's held-out images, read when asked for."""

    def __init__(self, source: Source, domain: str, intensity: Intensity, patience: float) -> None:
        """A read waits for `patience` seconds if the disk is away."""
        self._source, self._domain, self._intensity, self._patience = source, domain, intensity, patience

    def __len__(self) -> int:
        return len(self._source) * len(self._places)

    @functools.cached_property
    def _places(self) -> list[tuple[float, ...]]:
        """Where each image is cropped: in the middle or, if one crop shows little of it, in tiles."""
        settings = self._source.settings
        if settings.crops_per_image == 1:
            return [(0.5, 0.5)]
        picture = self._source.read_or_replace(0)[1][self._domain]
        plane = view_of(settings, picture).grid_for(picture).shape[-2:]
        counts = np.ceil(np.divide(plane, settings.crop)).astype(int)
        return list(itertools.product(*(np.linspace(0, 1 - 1e-9, n).tolist() if n > 1 else [0.5] for n in counts)))

    def __getitem__(self, item: Any) -> Any:
        source, (image, tile) = self._source, divmod(range(len(self))[item], len(self._places))

        def read() -> np.ndarray:
            return crop(source.read(image)[self._domain], self._intensity, source.settings, place=self._places[tile])

        return source.patiently(image, read, self._patience)
