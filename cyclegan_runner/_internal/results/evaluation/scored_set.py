"""Finds what a saved model is scored on: its run's held-out cases, or another data set, read as its card says."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import layer
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import ONE_DEVICE
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.evaluation.labelled_crops import LabelledCrops, annotations_of_b
from cyclegan_runner._internal.results.evaluation.training_sample import TrainingSample, some_of_the_cases
from cyclegan_runner._internal.services.dataset.cases import Cases
from cyclegan_runner._internal.services.dataset.crops import intensity_of
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import crops_of, split_of
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.dataset.layout import find_folder, locate
from cyclegan_runner._internal.services.dataset.of_run import settings_of_run, split_record_of
from cyclegan_runner._internal.services.dataset.overlap import Overlap
from cyclegan_runner._internal.services.dataset.splits import Split, Splits
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.model_card import Card, Layout
from cyclegan_runner._internal.training.plugins.registry import make_loader
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner._internal.training.survey.layout import find_domains, refuse_single_images
from cyclegan_runner.base.base_data_loader import BaseDataLoader, Columns
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import Config, DatasetConfig

# These keys describe the run's own folders, and say nothing about another data set.
_OF_THE_OWN_DATA = [
    f"dataset.{key}" for key in "test_fraction val_fraction fold folds splits_may_overlap pairs_a pairs_b".split()
]


class ScoredSet:
    """Works out the config and the held-out data for a model. It reads no pixels until `columns` is called.

    Args:
        model: Where the model is stored.
        direction: Which of its generators' cards to go by.
        asked: What the user has set. It overrides the card, which overrides the run's config.
        origin: What messages call those settings.
        overrides: The part of them that is from the command line.
    """

    def __init__(self, model: Source, direction: str, asked: Tree, origin: str, overrides: Tree | None = None) -> None:
        self._card, self._record = Card.parse(model.card_document(direction)), split_record_of(model)
        stored, asked = settings_of_run(model), tree.merge(asked, tree.nested(ONE_DEVICE))
        own_settings = self._read_as_the_card_says(tree.merge({"exp": {"name": "evaluate"}}, stored), str(model))
        self._own = Dataset(resolve(own_settings, str(model)).dataset)
        self.config = resolve(layer(own_settings, asked), origin, overrides)
        self.dataset = self._own.with_settings(self.config.dataset)
        self.is_own = bool(stored) and _are_the_same(self.dataset, self._own)
        """Whether the training files are those of the model's run."""
        if not (self.is_own or is_plugin(self.config.dataset.data_loader.type)):
            if not self.dataset.folders:
                raise UsageError(
                    f"{model} lies outside its run, so its data is unknown. Give {flag('data', 'FOLDER')}."
                )
            self._take_other_data(own_settings, asked, origin)
        self.paired = self.dataset.paired
        self._loader: BaseDataLoader | None = None

    def columns(self, connect: Callable[[], object], splits: Sequence[str] = ("test", "val")) -> tuple[str, Columns]:
        """Returns the first of the splits that has images, and their crops. `connect` is for a plugin's loader."""
        if is_plugin(self.config.dataset.data_loader.type):
            loader = make_loader(self.config, connect)
            self._loader, self.paired = loader, loader.paired
            if self._record is not None and self.is_own:
                loader.keep_split(self._record)
            found = ((split, loader.held_out(split)) for split in splits)
        else:
            found = ((split, self._crops(_without_odd_ones(self._cases(split)))) for split in splits)
        return next(((split, columns) for split, columns in found if columns), (splits[0], {}))

    def training_sample(self, scored: Columns) -> TrainingSample:
        """Returns what the baselines are fitted to: the run's training data, else this set's, else the `scored`."""
        if loader := self._loader:
            columns = loader.held_out("train")
            return TrainingSample(split_of(columns), lambda: columns, self.paired)
        if self.is_own:
            split = self._held_out_as_recorded(self.dataset).train if _has_files(self.dataset) else {}
        elif _has_files(self._own):
            split = self._held_out_as_recorded(self._own).train
        else:
            split = self.dataset.cases("train") if self.dataset.has("test") and _has_files(self.dataset) else {}
        if not split:
            log.info("The training data is not there, so the baselines are fitted to the scored images themselves.")
            return TrainingSample(split_of(scored), lambda: scored, self.paired, are_scored=True)
        split = {key: self._with_regions(some_of_the_cases(cases)) for key, cases in split.items()}
        return TrainingSample(split, lambda: self._crops(split), self.paired)

    def labelled(self, scored: Columns) -> tuple[LabelledCrops, LabelledCrops] | None:
        """Returns the run's labelled training pictures of A and the `scored` ones of B, if those have labels too."""
        own, of_b = self.dataset if self.is_own else self._own, split_of(scored).get("b")
        if not (of_b and own.settings.annotations and _has_files(own) and own.annotations):
            return None
        if not (found := annotations_of_b(of_b, self.dataset, own.annotations)):
            log.info("B's held-out pictures have no labels, so it is not measured whether the translations help.")
            return None
        intensities = self._card.intensities()
        b = LabelledCrops.read(*found, intensities["b"])
        if b.count_of_classes < 2:
            log.warning(
                "%s has the classes %s, and A has %s. With fewer than two in common, there is no label score.",
                *(found[1].place, some_of(found[1].classes(), 10), some_of(b.classes, 10)),
            )
            return None
        return LabelledCrops.read(self._held_out_as_recorded(own).train["a"], own.annotations, intensities["a"]), b

    def _with_regions(self, cases: Cases) -> Cases:
        with contextlib.suppress(UsageError):  # Only the scored cases need to have any.
            return self.dataset.with_regions(cases)
        return cases

    def _read_as_the_card_says(self, settings: Tree, origin: str) -> Tree:
        keys, as_stored = self._card.reading_keys(), resolve(settings, origin).dataset
        if is_plugin(as_stored.data_loader.type):
            return settings
        if list(as_stored.patch) == keys.get("dataset.image_size"):  # The run also knows whether a slab is 2.5-D.
            del keys["dataset.image_size"], keys["dataset.neighbours"]
        return tree.merge(settings, tree.nested(keys))

    def _take_other_data(self, own_settings: Tree, asked: Tree, origin: str) -> None:
        """Keeps the model's way of reading, and finds out how the other set is laid out."""
        keys = self._layout_keys() | {"dataset.screen": False}  # All of another set is scored.
        base = tree.merge(tree.without(own_settings, *_OF_THE_OWN_DATA), tree.nested(keys))
        regions = tree.get(base, "dataset.regions")
        if regions and "{case}" not in regions and tree.get(asked, "dataset.regions", ...) is ...:
            log.warning("%s has the regions of the run's own cases, and is not used. Set dataset.regions.", regions)
            base = tree.without(base, "dataset.regions")
        if tree.get(asked, "dataset.match") is None and not self._has_matches(resolve(layer(base, asked), origin)):
            base = tree.without(base, "dataset.match")
        config = resolve(layer(base, asked), origin)
        # As under `auto`, names may tell the domains apart. The model's loader decides if they are pairs.
        settled = {"exp.auto": True, "dataset.data_loader.type": config.dataset.data_loader.type}
        settings = tree.merge(layer(base, asked), tree.nested(settled))
        choices = Choices(settings, config.with_keys(settled), self.dataset, built_in_method(config.model.structure))
        find_domains(choices, _first_split(config.dataset))
        key = "dataset.data_loader.pair_order"
        if choices.made and config.dataset.data_loader.pair_order == "ba" and tree.get(asked, key) is None:
            question = (
                f"the model was trained with its domains swapped, and this set's go by their names. {choices.made[0]}."
            )
            raise undecided(f"{question} Is A the input (ab), or B (ba)?", {key: "ab"}, {key: "ba"})
        self.config, self.dataset = choices.config, choices.dataset
        refuse_single_images(self.dataset, _first_split(self.config.dataset))

    def _layout_keys(self) -> dict[str, Any]:
        """Returns the keys that say how the model's data was laid out. A card without a layout takes its run's."""
        settings, card = self._own.settings, self._card
        with contextlib.suppress(UsageError):  # The run's data may be gone.
            if not card.layout and self._own.pairs_folder("train"):
                card = replace(card, layout=Layout(True, True, settings.data_loader.pair_order, None))
        return card.layout_keys()

    def _has_matches(self, config: Config) -> bool:
        """Whether the config's patterns fit any file."""
        location = locate(config.dataset, _first_split(config.dataset), "a")
        patterns = location and location.patterns
        return bool(
            location and patterns and any(map(patterns.hit, self.dataset.listing.contents(location.folder).images))
        )

    def _cases(self, split: str) -> Split:
        dataset = self.dataset
        if self.is_own:
            has_folders = split == "test" and dataset.has(split) and not dataset.settings.fold
            return dataset.cases(split) if has_folders else self._as_in_the_run(split)
        if split != "test":
            return {}
        if dataset.has("test"):
            cases, where = dataset.cases("test"), "its test images"
        elif self._is_the_own_data_moved():
            log.info("This folder has the cases that the run held out, so it is taken for the run's data.")
            self.is_own = True
            return self._cases(split)
        elif dataset.settings.test_fraction:
            cases, where = dataset.splits.test, "dataset.test_fraction of it"
        elif dataset.has("val"):
            cases, where = dataset.cases("val"), "its validation images"
        else:
            cases, where = dataset.cases("train"), "all of it"
        log.info("This is another data set than the run's. Scoring %s.", where)
        return self._without_those_trained_on(cases)

    def _as_in_the_run(self, split: str) -> Split:
        """Returns the cases that the run held out. Choosing again could pick cases that it has trained on."""
        splits = self._held_out_as_recorded(self.dataset)
        if gone := splits.count_missing(split):
            raise UsageError(
                f"{gone} of the cases that the run held out for `{split}` are no longer in its data as they were, "
                "and the others' scores would be another set's. Restore them, or give a test folder with "
                "dataset.test_a and dataset.test_b."
            )
        found: Split = getattr(splits, split)
        return found

    def _is_the_own_data_moved(self) -> bool:
        if not self._record or not any(self._record.values()) or _training_files(self._own):
            return False
        splits = self._held_out_as_recorded(self.dataset.with_settings(self.dataset.settings))  # On a copy.
        return not splits.count_missing("test") and not splits.count_missing("val")

    def _without_those_trained_on(self, split: Split) -> Split:
        """Leaves out the files, series and patients that are in the run's own training data, if that is still there."""
        if self.dataset.settings.splits_may_overlap or not _training_files(self._own):
            return split
        own = self._held_out_as_recorded(self._own)
        known = [cases for name in ("train", "val") for cases in getattr(own, name).values()]
        overlap, kept = Overlap([*known, *split.values()]), {}
        for key, cases in split.items():
            seen = overlap.find(cases, known)
            if len(seen) == len(cases):
                raise UsageError(
                    f"the run has trained on every file in {cases.folders}, so their scores would flatter it. "
                    "To score them anyway, set dataset.splits_may_overlap=true."
                )
            if seen:
                log.warning(
                    "%d file(s) are left out, since the run knows them: %s.", len(seen), some_of(seen.values(), 2)
                )
            kept[key] = cases.subset([number for number in range(len(cases)) if number not in seen])
        return kept

    def _held_out_as_recorded(self, dataset: Dataset) -> Splits:
        if self._record is not None:
            dataset.splits.hold_out(self._record)
        return dataset.splits

    def _crops(self, split: Split) -> Columns:
        settings, trained = self.dataset.settings, self._card.intensities()
        intensities = {
            domain: replace(intensity_of(settings, domain), classes=each.classes, open_ended=each.open_ended)
            for domain, each in trained.items()
        }
        return crops_of([Items(cases, self.dataset.cache) for cases in split.values()], intensities)


def _without_odd_ones(split: Split) -> Split:
    """Leaves out the cases that the run's training would have left out too. The screen names them."""
    kept = {}
    for key, cases in split.items():
        odd = {number: why for number, case in enumerate(cases) if (why := case.objection())} if cases.screen else {}
        if odd and 2 * len(odd) > len(cases):
            raise UsageError(
                f"most held-out cases are unlike the training cases: {some_of(odd.values(), 3)}. "
                "Put them right, or set dataset.screen=false to score them as they are."
            )
        kept[key] = cases.subset([number for number in range(len(cases)) if number not in odd]) if odd else cases
    return kept


def _are_the_same(one: Dataset, other: Dataset) -> bool:
    """Whether both have the same training files: by the same keys, which may lead nowhere, or by other paths."""
    if one.folders == other.folders and one.settings.match == other.settings.match:
        return True
    return _training_files(one) == _training_files(other) != []


def _training_files(dataset: Dataset) -> list[object]:
    """Returns where the training files are, to tell two data sets apart. It is empty if they are not there."""
    with contextlib.suppress(UsageError):
        if folder := dataset.pairs_folder("train"):
            return [folder.resolve()]
        locations = (locate(dataset.settings, "train", domain) for domain in "ab")
        return [(location.folder.resolve(), location.patterns) for location in locations if location]
    return []


def _has_files(dataset: Dataset) -> bool:
    """Whether the training files are there."""
    with contextlib.suppress(UsageError):
        return bool(_training_files(dataset) and dataset.cases("train"))
    return False


def _first_split(settings: DatasetConfig) -> str:
    """Returns the split of another data set that is scored: the test images, if it has any folder for them."""
    splits = (split for split in ("test", "val") if find_folder(settings, split) or find_folder(settings, split, "a"))
    return next(splits, "train")
