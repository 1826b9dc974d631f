"""`Dataset`, which says what a data set holds. The survey, the loaders, `check`, scores and permissions all ask it."""

import functools
import itertools
import math
import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config.limits import machine_memory
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner._internal.services.dataset.annotations.annotations import Annotations
from cyclegan_runner._internal.services.dataset.annotations.finding import open_annotations
from cyclegan_runner._internal.services.dataset.cases import Cases, matched_by_name
from cyclegan_runner._internal.services.dataset.files import Files, Opener
from cyclegan_runner._internal.services.dataset.held_out import WholePairs
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.dataset.layout import (
    SPLITS,
    Location,
    dataset_root,
    empty_folder,
    locate,
    missing_folder,
    split_folder,
)
from cyclegan_runner._internal.services.dataset.listing import TEXT_SUFFIXES, Listing, data_folders
from cyclegan_runner._internal.services.dataset.masks import LOSS_MASK, matched_masks
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.dataset.screen import Screen
from cyclegan_runner._internal.services.dataset.splits import Split, Splits
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.formats.table import suffix_of
from cyclegan_runner._internal.services.pictures.halves import look_side_by_side
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

_FILES_FOR_LAYOUT, _SCREENED_AT_ONCE, _SCREENING_SECONDS = 16, 400, 3
_CACHE_SHARE = 0.25  # Of the memory of the machine or the job, for all its ranks together.


@dataclass
class _Known:
    """What has been read from the disk. It stays true when the survey changes keys."""

    opener: Opener = field(default_factory=Opener)
    profiles: dict[Hashable, Profile] = field(default_factory=dict)


class Dataset:
    """The files that the `dataset` keys name. Nothing is read until it is asked for, and nothing twice.

    Example:
        dataset = Dataset(config.dataset)
        dataset.profile("a").typical_pixel
        for case in dataset.splits.test["ab"]:
            print(case.name, case.readers["b"].grid)

    Args:
        settings: The `dataset` keys.
        paired: Whether its cases are pairs. By default, whether the keys name the paired loader.
    """

    def __init__(self, settings: DatasetConfig, paired: bool | None = None) -> None:
        self.settings, self.paired = settings, settings.data_loader.type == "paired" if paired is None else paired
        affordable = _CACHE_SHARE * machine_memory() / find_place().local_size
        self.cache = Cache(min(settings.cache_megabytes, affordable / 1e6))
        """The cache of decoded pictures."""
        self._known = _Known()
        self._cases: dict[str, Split] = {}
        self._screen = Screen(settings, lambda: self.cases("train").values()).hold if settings.screen else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the settings, so a copy in another process starts without the cache and the open readers."""
        return Dataset, (self.settings, self.paired)

    def with_settings(self, settings: DatasetConfig, paired: bool | None = None) -> "Dataset":
        """Returns the data set that other keys describe. It shares the listings, headers and profiles made so far."""
        other = Dataset(settings, paired)
        other._known = self._known
        return other

    @property
    def listing(self) -> Listing:
        return self._known.opener.listing

    @property
    def folders(self) -> list[Path]:
        """All folders that the keys name, whether or not they exist."""
        return data_folders(self.settings)

    def audience(self, destination: Path) -> Audience:
        """Finds who can read all of the data. What is made from it must be kept to them."""
        files = (file for file in self.listing.files(self.folders) if suffix_of(file) not in TEXT_SUFFIXES)
        return Audience(itertools.chain(self.folders, files, filter(None, [self.settings.annotations])), destination)

    def pairs_folder(self, split: str) -> Path | None:
        """Returns the split's folder, if its files each hold a pair side by side.

        The training split decides the layout. Unless that is side by side, a folder such as `test/` counts only if its
        pictures look like pairs.
        """
        if not (folder := split_folder(self.settings, split) if self.paired else None):
            return None
        if split == "train" or split_folder(self.settings, "train"):
            return folder
        has_images = self.listing.contents(folder).images
        return folder if has_images and self.looks_like_pairs(folder, self.settings.crop) else None

    def looks_like_pairs(self, folder: Path, half: tuple[int, int]) -> bool:
        """Whether a few of the folder's pictures have a middle seam, or halves that are square or of this shape."""
        return look_side_by_side(self.some_files(folder), half)

    def some_files(self, folder: Path) -> list[Path]:
        return [folder / name for name in spread_over(self.listing.contents(folder).images, _FILES_FOR_LAYOUT)]

    @property
    def halves(self) -> dict[str, bool]:
        """Returns whether each domain is the right half, for pairs side by side."""
        return {domain: self.settings.data_loader.pair_order[0] != domain for domain in "ab"}

    def has(self, split: str) -> bool:
        """Whether the split has folders for both domains. It opens no file that it need not."""
        return bool(self.pairs_folder(split)) or len(self._filled(split)) == 2

    def headers(self, folder: Path) -> Files:
        """Returns all files in a folder, whatever their domain."""
        return self._known.opener.files(Location(folder), replace(self._reading(3, exact=True), cache=Cache()))

    def unused(self) -> list[str]:
        """Returns the images in the data set's folder that no key names, by their paths in it."""
        settings = self.settings
        locations = [locate(settings, split, domain) for split in (*SPLITS, "pairs") for domain in "ab"]
        folders = [*map(self.pairs_folder, SPLITS), settings.masks_a, settings.masks_b, settings.annotations]
        locations += [Location(Path(folder)) for folder in folders if folder]
        if settings.regions:
            locations += [self._regions_beside(locate(settings, split, "a")) for split in SPLITS]
        root = dataset_root(settings)
        unused = dict.fromkeys(self.listing.images(root))
        for folder, patterns in {each[:2] for each in locations if each and each.folder.is_dir()}:
            start = f"{os.path.relpath(folder, root)}/".removeprefix("./")
            for name in filter(patterns.hit if patterns else None, self.listing.contents(folder).images):
                unused.pop(start + name, None)
        return list(unused)

    def profile(self, domain: str) -> Profile:
        """Returns what the training folder of domain "a" or "b" holds."""
        folder = self.pairs_folder("train")
        if not (location := Location(folder) if folder else locate(self.settings, "train", domain)):
            raise missing_folder(self.settings, "train", domain)
        half, reading = self.halves[domain] if folder else None, self._reading(3, exact=True)
        enlarge = self.settings.enlarge if domain == "a" else 1
        key = domain, location, half, enlarge, reading.of_headers, self.settings.classes
        if key not in self._known.profiles:
            files = self._files(location, replace(reading, cache=Cache()))
            self._known.profiles[key] = Profile(domain, files, half, enlarge)
        return self._known.profiles[key]

    def cases(self, split: str) -> Split:
        """Returns the cases in a split's folders: by domain, or as pairs under "ab". It may be empty."""
        if split not in self._cases:
            self._cases[split] = self._find_cases(split)
        return self._cases[split]

    @functools.cached_property
    def splits(self) -> Splits:
        """The training, validation and test cases, of which no two share a file or a patient."""
        return Splits(self.settings, *map(self.cases, SPLITS))

    @functools.cached_property
    def annotations(self) -> Annotations | None:
        """What `dataset.annotations` says of the pictures in A's training folder."""
        if not self.settings.annotations:
            return None
        if (files := self.profile("a").files).kept:
            raise UsageError(
                f"dataset.annotations is for single pictures, and {files.folder} holds volumes, scenes or videos."
            )
        return open_annotations(Path(self.settings.annotations), files.folder, files.paths(), self.listing)

    def extra_pairs(self) -> Cases:
        """Returns the few pairs that steer a run on unpaired data: `dataset.pairs_a` and `pairs_b`."""
        locations = {domain: found for domain in "ab" if (found := locate(self.settings, "pairs", domain))}
        return Cases(self.settings, "pairs", matched_by_name(self._domain_files(locations)))

    def with_masks(self, cases: Cases) -> Cases:
        """Returns training cases with the masks that the keys name."""
        masks = self._regions(cases)
        for domain, images in cases.domains.items():
            if folder := getattr(self.settings, key := f"masks_{domain}"):
                masks[f"mask_{domain}"] = self._masks(Location(Path(folder)), images, f"dataset.{key}")
        return cases.with_masks(dict(sorted(masks.items())))

    def with_regions(self, cases: Cases) -> Cases:
        """Returns pairs with their masks of `dataset.regions`, if that is set, and with no others."""
        return cases.with_masks(self._regions(cases))

    def whole_pairs(self, cases: Cases, patience: float = 0, has_inputs: bool = True) -> WholePairs:
        """Returns pairs for scores, which count inside `dataset.regions` if that is set."""
        return WholePairs(self.with_regions(cases), patience, has_inputs)

    def name_odd_cases(self) -> None:
        """Screens a small set at once, so that its odd cases are named before training, and not as they are read."""
        found = [cases for split in SPLITS for cases in self.cases(split).values()]
        if self._screen and sum(map(len, found)) <= _SCREENED_AT_ONCE:
            deadline = time.monotonic() + _SCREENING_SECONDS
            for case in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.chain(*found)):
                case.objection()

    def count_bad_images(self) -> int:
        """Reads every image of every split, logs how many each has, and warns of each that is bad."""
        total = 0
        for split in SPLITS:
            for cases in getattr(self.splits, split).values():
                is_labelled = split == "train" and "a" in cases.domains
                masked = self.with_masks(cases) if split == "train" else cases
                items = Items(masked, Cache(), self.annotations if is_labelled else None)
                total += (bad := items.count_bad())
                log.info("Images: %d in %s, %d of them bad (%s).", len(items), cases.folders, bad, split)
        return total

    def _find_cases(self, split: str) -> Split:
        settings = self.settings
        if folder := self.pairs_folder(split):
            counts = {domain: settings.channels_of(domain) for domain in "ab"}
            readings = {count: self._reading(count, bool(settings.labels), abreast=2) for count in counts.values()}
            files = {count: self._files(Location(folder), reading) for count, reading in readings.items()}
            return {
                "ab": Cases(
                    settings, split, {domain: files[n] for domain, n in counts.items()}, self.halves, self._screen
                )
            }
        by_domain = self._domain_files(self._locations(split))
        if self.paired:
            return {"ab": Cases(settings, split, matched_by_name(by_domain), screen=self._screen)} if by_domain else {}
        return {
            domain: Cases(settings, split, {domain: files}, screen=self._screen) for domain, files in by_domain.items()
        }

    def _locations(self, split: str) -> dict[str, Location]:
        """Finds the domains' folders. If only one exists, paired data drops it, and unpaired data keeps it."""
        settings = self.settings
        found = self._filled(split)
        if len(found) == 2:
            return found
        if split == "train":
            raise missing_folder(settings, split, "b" if "a" in found else "a")
        is_dropped = self.paired or settings.splits_may_overlap
        if found and (is_dropped or not getattr(settings, f"{split}_fraction")):
            [(folder, *_)] = found.values()
            log.warning("the images in %s go unused, since the other domain has no %s images.", folder, split)
        return {} if is_dropped else found

    def _filled(self, split: str) -> dict[str, Location]:
        """Finds the domains' folders. One without images is as good as none, unless it is for training."""
        found = {domain: location for domain in "ab" if (location := locate(self.settings, split, domain))}
        return {
            key: each for key, each in found.items() if split == "train" or self._known.opener.contents(each).images
        }

    def _domain_files(self, locations: dict[str, Location]) -> dict[str, Files]:
        return {
            domain: self._files(
                location, self._reading(self.settings.channels_of(domain), domain in self.settings.labels)
            )
            for domain, location in locations.items()
        }

    def _files(self, location: Location, reading: Reading) -> Files:
        if not (files := self._known.opener.files(location, reading)).names:
            raise empty_folder(location.folder, location.patterns)
        files.classes = self.settings.classes
        return files

    def _regions(self, cases: Cases) -> dict[str, Files]:
        if not self.settings.regions or len(cases.domains) < 2:
            return {}
        inputs = cases.files["a"]
        location = self._regions_beside(Location(inputs.folder, inputs.patterns))
        return {LOSS_MASK: self._masks(location, inputs, "dataset.regions")}

    def _regions_beside(self, inputs: Location | None) -> Location:
        """Returns where `dataset.regions` has the masks of these inputs."""
        if "{case}" not in (regions := self.settings.regions or ""):
            return Location(Path(regions))
        return Location(
            inputs.folder if inputs and inputs.patterns else dataset_root(self.settings), NamePatterns(regions)
        )

    def _masks(self, location: Location, images: Files, key: str) -> Files:
        if not location.folder.is_dir():
            raise UsageError(f"{key} is {location.folder}, which is not a folder.")
        return matched_masks(self._known.opener.files(location, self._reading(4, exact=True)), images, key)

    def _reading(self, channels: int, exact: bool, abreast: int = 1) -> Reading:
        """Returns the options for reading files.

        Unless `exact`, a large photo may be decoded smaller. `abreast` counts the pictures side by side in it.
        """
        settings = self.settings
        height, width = (math.ceil(side * settings.data_loader.random_fit_max_ratio) for side in settings.crop)
        cover = (height, width * abreast) if settings.data_loader.fit_resize and not exact else None
        options = (
            settings.max_megapixels,
            settings.pages,
            settings.slice_axis,
            settings.skip_formats,
            settings.calibrate,
            settings.correct_scenes,
        )
        return Reading(channels, *options, even_slices=bool(settings.depth), must_cover=cover, cache=self.cache)
