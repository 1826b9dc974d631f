"""What the paired and the unpaired loader share."""

import functools
import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tenacity

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import UnreadableError, outage_patience
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import describe_data
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns, Sample
from cyclegan_runner.data_loader._augment import crop, random_crop, random_crop_of_mask
from cyclegan_runner.data_loader._description import describe
from cyclegan_runner.data_loader._layout import SPLITS, find_folder, missing_folder
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._splits import Record, Sources, Splits
from cyclegan_runner.data_loader._survey import survey, unequal_margins, unlike_pairs
from cyclegan_runner.utils.schema import Config, DatasetConfig


class ImageLoader(BaseDataLoader):
    """Keeps only the files' names in memory, and reads an image when a sample needs it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._splits = self._split_files(config.dataset)
        self._surveys = {domain: survey(source, domain) for key, source in self._train.items() for domain in key}
        warnings = [warning for found in self._surveys.values() for warning in found.warnings]
        if not self.paired:
            warnings += unequal_margins(self._surveys)
        elif "ab" in self._train["ab"].folders:
            warnings += unlike_pairs(self._train["ab"])
        elif config.dataset.data_loader.pair_order != "ab":
            warnings.append(
                "dataset.data_loader.pair_order has no effect with two folders: it is for pairs side by side. "
                "To go from B to A, swap the folders with dataset.train_a and train_b, and test_a and test_b."
            )
        for warning in warnings:
            log.warning("%s", warning)

    @classmethod
    def count_bad_images(cls, settings: DatasetConfig) -> int:
        """Logs what the data is like. Then reads every image of every split, and warns of each that is bad."""
        splits = cls._split_files(settings)
        for line in describe({domain: source for key, source in splits.train.items() for domain in key}, settings):
            log.info("%s", line)
        return sum(source.count_bad(split) for split in SPLITS for source in getattr(splits, split).values())

    @classmethod
    def test_folder(cls, settings: DatasetConfig, domain: str = "") -> Path | None:
        """The folder of the test images of domain "a" or "b". Without a domain, that of the pairs side by side."""
        return find_folder(settings, "test", domain)

    @classmethod
    def _split_files(cls, settings: DatasetConfig) -> Splits:
        cache = Cache(settings.cache_megabytes)
        return Splits(settings, *(cls._find_sources(settings, split, cache) for split in SPLITS))

    @classmethod
    @abstractmethod
    def _find_sources(cls, settings: DatasetConfig, split: str, cache: Cache) -> dict[str, Source]: ...

    @classmethod
    def _domain_folders(cls, settings: DatasetConfig, split: str) -> dict[str, Path]:
        """The domains' folders for a split. If only one exists, paired data drops it, and unpaired data keeps it."""
        folders = {domain: find_folder(settings, split, domain) for domain in "ab"}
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

    @property
    def epoch_size(self) -> int:
        """The number of training images, slices, frames or windows in the larger domain."""
        return max(map(len, self._train.values()))

    def sample(self, index: int) -> Sample:
        """Reads an image of each domain, and returns a random crop of each, and of its mask if it has one."""
        sample, settings = {}, self.config.dataset
        for key, source in self._train.items():
            _, pictures = source.read_or_replace(
                self.shuffled(index, len(source), key), functools.partial(self.rng, index, f"window of {key}")
            )
            for name, picture in pictures.items():
                rng = self.rng(index, key)  # The halves of a pair, and masks, get the same draws.
                if name in self._surveys:
                    sample[name] = random_crop(picture, self._surveys[name].intensity, settings, rng)
                else:
                    sample[name] = random_crop_of_mask(picture, settings, rng)
        return sample

    def describe(self, index: int) -> list[str]:
        """The paths of the images in the sample at this index."""
        return [
            path
            for key, source in self._train.items()
            for path in source.paths(source.read_or_replace(self.shuffled(index, len(source), key))[0])
        ]

    def held_out(self, split: str) -> Columns:
        """Each domain's images of that split, as centre crops. Each is read when indexed, and a bad file raises."""
        patience = outage_patience(self.config.trainer.stall_minutes)
        columns = {
            domain: _Column(source, domain, self._surveys[domain].intensity, patience)
            for key, source in getattr(self._splits, split).items()
            for domain in key
        }
        return dict(sorted(columns.items())) if len(columns) == 2 else {}

    def split_record(self) -> Record:
        """A digest of the name of each training file that is held out for validation."""
        return self._splits.record

    def keep_split(self, record: Record) -> None:
        """Holds out the training files that a stored `split_record` names, and no others."""
        if record != self._splits.record:
            self._splits.hold_out(record)

    def fingerprint(self) -> str:
        """A hash of the training files' names and sizes."""
        return hashlib.sha256("".join(source.fingerprint() for source in self._train.values()).encode()).hexdigest()

    def model_card(self, export: str) -> dict[str, Any]:
        """The crop, scale and pixel formats that `translate` needs to use a generator as it was trained."""
        if export not in ("a2b", "b2a"):
            return {}
        source, target = (self._surveys[domain] for domain in export.split("2"))
        settings = self.config.dataset
        reading = {"pages": settings.pages, "slice_axis": settings.slice_axis}
        return {"direction": export, "reading": reading} | describe_data(
            source.view, source.intensity, target.intensity
        )


class _Column(Sequence[np.ndarray]):
    """One domain's held-out images, read when asked for."""

    def __init__(self, source: Source, domain: str, intensity: Intensity, patience: float) -> None:
        """A read waits for `patience` seconds if the disk is away."""
        self._source, self._domain, self._intensity, self._patience = source, domain, intensity, patience

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, item: Any) -> Any:
        tries = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OSError),
            wait=tenacity.wait_fixed(1),
            stop=tenacity.stop_after_delay(self._patience),
            reraise=True,
        )
        try:
            pictures = tries(self._source.read_unless_away, range(len(self))[item])
            return crop(pictures[self._domain], self._intensity, self._source.settings)
        except ImageError as error:  # Replacing the image would change what is scored.
            raise UnreadableError(str(error)) from None
