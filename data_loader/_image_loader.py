"""What the paired and the unpaired loader share."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cyclegan_runner._internal.ground.config.inherited import for_a_card
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import outage_patience
from cyclegan_runner._internal.services.dataset.as_seen import intensity_for, unequal_margins, unsuited_keys, view_for
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import crops_of
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.dataset.splits import SplitRecord
from cyclegan_runner._internal.services.pictures.detail import are_both_pictures
from cyclegan_runner._internal.services.pictures.enlarged import for_each_axis
from cyclegan_runner._internal.services.runs.model_card import Cutting, Layout, card_entries
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns, Sample
from cyclegan_runner.data_loader._augment import random_crops
from cyclegan_runner.data_loader._model_card import Detail, detail_of_pairs, input_statistics
from cyclegan_runner.data_loader._sampler import Sampler
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config


class ImageLoader(BaseDataLoader):
    """Draws samples from a data set's training cases. It reads an image only when a sample needs it."""

    def __init__(self, config: Config, dataset: Dataset | None = None) -> None:
        """Opens the data set. A launch passes its own `dataset`, whose files it has listed already."""
        super().__init__(config)
        self._dataset = (
            dataset.with_settings(config.dataset, self.paired) if dataset else Dataset(config.dataset, self.paired)
        )
        self._method, self._splits = method_of(config), self._dataset.splits
        self._take_split()
        self._dataset.name_odd_cases()
        self._profiles = {domain: self._dataset.profile(domain) for domain in "ab"}
        self._intensities = {each: intensity_for(self._profiles[each], self._sampler_of(each).cases) for each in "ab"}
        if self.paired and self._method.predicts_values and self._intensities["b"].own_range:
            self._intensities["b"] = replace(self._intensities["b"], open_ended=True)
        self._input_statistics = functools.cache(
            lambda domain: input_statistics(self._sampler_of(domain), domain, self._intensities[domain])
        )
        self._warn_of_unsuited_keys()

    @property
    def epoch_size(self) -> int:
        """The number of training images, slices, frames or windows in the larger domain, times their crops."""
        return max(map(len, self._samplers.values())) * self.config.dataset.crops_per_image

    def sample(self, index: int) -> Sample:
        """Reads an image of each domain, and returns a random crop of each, and of its mask if it has one."""
        crops = (self._crops(sampler, key, index) for key, sampler in self._samplers.items())
        return {name: crop for each in crops for name, crop in each.items()}

    def describe(self, index: int) -> list[str]:
        """Returns the paths of the images in the sample at this index."""
        return [
            path
            for key, sampler in self._samplers.items()
            for path in sampler.case_of(sampler.read_or_replace(self.shuffled(index, len(sampler), key))[0]).paths
        ]

    def held_out(self, split: str) -> Columns:
        """Returns each domain's images of that split, as centre crops or tiles. A bad one raises when it is indexed."""
        if split not in self._held_out:
            self._held_out[split] = list(map(self._held_out_items, getattr(self._splits, split).values()))
        return crops_of(self._held_out[split], self._intensities, outage_patience(self.config.trainer.stall_minutes))

    def split_record(self) -> SplitRecord:
        """Returns digests of the name and the content of each file in the training folders that is held out."""
        return self._splits.record

    def held_out_cases(self) -> dict[str, list[str]]:
        """Returns the names of the cases in the training folders that are held out, under `test` and `val`."""
        return self._splits.taken

    def keep_split(self, record: SplitRecord) -> None:
        """Holds out the training files that a stored `split_record` has, under whatever names, and no others."""
        if record != self._splits.record:
            self._splits.hold_out(record)
            if gone := self._splits.gone.total():
                raise UsageError(
                    f"{gone} of the cases that this run holds out are not in its data any more. A changed copy could "
                    "be among the training files, and would spoil the scores. Restore them, or start a new run."
                )
            self._take_split()

    def fingerprint(self) -> str:
        """Returns a hash of the training files' names and sizes."""
        return hashlib.sha256("".join(each.fingerprint() for each in self._samplers.values()).encode()).hexdigest()

    def model_card(self, export: str) -> dict[str, Any]:
        """Returns what `translate` needs: the crop, the scale, the pixel formats, and what the inputs were like."""
        if export not in ("a2b", "b2a"):
            return {}
        (source, target), settings = export.split("2"), self.config.dataset
        patterns, side_by_side = self._profiles[source].files.patterns, bool(self._sampler_of(source).cases.halves)
        has_seen_flips = settings.data_loader.random_flip and settings.data_loader.random_turn
        # Four passes gain little in restoring a picture, and photos and videos should be quick.
        gains_by_flips = has_seen_flips and (settings.depth or not self.config.model.generator.adds_input)
        return card_entries(
            view_for(self._profiles[source], settings),
            self._intensities[source],
            self._intensities[target],
            direction=export,
            cutting=Cutting(settings.pages, settings.slice_axis, settings.calibrate, settings.correct_scenes),
            layout=Layout(self.paired, side_by_side, settings.data_loader.pair_order, settings.model_dump()["match"]),
            patterns=patterns.patterns if patterns else None,
            keeps_detail=self._detail.is_shared,
            sharpens=self._detail.is_finer,
            enlarge=settings.enlarge,
            target_spacing=self._finer_spacing(self._profiles[target]),
            averages_flips=bool(self.paired and self._method.predicts_values and gains_by_flips),
            familiar=self._input_statistics(source),
            no_data=settings.no_data,
            trained_with=for_a_card(self.config.model_dump(mode="json")),
        )

    def _take_split(self) -> None:
        """Numbers the training items. It is done again if a resume holds out other cases."""
        settings = self.config.dataset
        masks_loss = self.paired and (
            self._method.predicts_values or bool(settings.regions) or settings.no_data is not None
        )
        dataset, annotations = self._dataset, {"a": self._dataset.annotations}
        self._samplers = {
            key: Sampler(dataset.with_masks(cases), dataset.cache, self._aligns, masks_loss, annotations.get(key))
            for key, cases in self._splits.train.items()
        }
        self._held_out: dict[str, Sequence[Items]] = {"train": list(self._samplers.values())}
        for sampler in self._samplers.values():
            sampler.refuse_if_unreadable()

    @property
    def _aligns(self) -> bool:
        return self.paired and self.config.model.align

    def _held_out_items(self, cases: Cases) -> Items:
        """Returns the items of held-out cases.

        Cases from the training folders are aligned as in training. A stored run identifies its scores by those crops.
        """
        return Sampler(cases, self._dataset.cache, aligns=self._aligns and cases.split == "train")

    def _sampler_of(self, domain: str) -> Sampler:
        return next(sampler for key, sampler in self._samplers.items() if domain in key)

    def _crops(self, sampler: Sampler, key: str, index: int) -> Sample:
        new_rng = functools.partial(self.rng, index, f"window of {key}")
        _, pictures = sampler.read_or_replace(self.shuffled(index, len(sampler), key), new_rng)
        return random_crops(pictures, self._intensities, self.config.dataset, self.rng(index, key))

    @functools.cached_property
    def _detail(self) -> Detail:
        are_pictures = are_both_pictures(*self._intensities.values()) and not self.config.dataset.depth
        found = detail_of_pairs(self._samplers["ab"], self._intensities) if self.paired else Detail(True, False)
        return found._replace(is_shared=found.is_shared and are_pictures)

    def _finer_spacing(self, target: Profile) -> list[float | None] | None:
        """Returns the targets' spacing along the axes on which they show more than their inputs, if there are any."""
        is_finer = for_each_axis(self.config.dataset.enlarge, 3) != 1
        is_finer[1:] |= self._detail.is_finer and not target.is_scans  # The user may have enlarged the inputs.
        sizes = [size if wanted else None for size, wanted in zip(target.shared_spacing, is_finer, strict=True)]
        return sizes if any(sizes) else None

    def _warn_of_unsuited_keys(self) -> None:
        warnings = [] if self.paired else unequal_margins(self._profiles)
        for domain, profile in self._profiles.items():
            cases, intensity = self._sampler_of(domain).cases, self._intensities[domain]
            warnings += unsuited_keys(profile, cases, intensity, f"Domain {profile.name}")
        for warning in warnings:
            log.warning("%s", warning)
