"""Translates the same held-out images with several runs' models, for the page that compares them and for a figure."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.results.evaluation.scored_set import ScoredSet
from cyclegan_runner._internal.services.dataset.cases import Case
from cyclegan_runner._internal.services.dataset.held_out import Crops, WholePairs, split_of
from cyclegan_runner._internal.services.dataset.of_run import settings_of_run, split_record_of
from cyclegan_runner._internal.services.dataset.truth import pairs_in
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner._internal.services.pictures.window import Window
from cyclegan_runner._internal.services.runs.find_model import Source
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.engine import Scale
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator


@dataclass(frozen=True)
class Specimen:
    """One held-out picture, or one plane of a volume. Arrays are (rows, columns, channels), in the files' values."""

    name: str
    file: str
    """The input's path, by which other runs know the case. It is empty for a crop from a user's own loader."""
    source: Readable
    plane: int = 0
    part: tuple[slice, ...] = ()
    """What of the source's plane has a truth."""
    truth: np.ndarray | None = None
    region: np.ndarray | None = None

    @property
    def picture(self) -> Picture:
        return self.source if isinstance(self.source, Picture) else self.source.picture(self.plane)

    @property
    def aspect(self) -> float:
        """A pixel's height over its width."""
        return float(self.source.grid.spacing[-2] / self.source.grid.spacing[-1])


class Plate(NamedTuple):
    """Some examples with each model's results."""

    split: str
    examples: list[Specimen]
    inputs: list[np.ndarray]
    results: dict[str, list[np.ndarray]]
    """By the model's label."""
    source: Intensity
    target: Intensity

    @property
    def truths(self) -> list[np.ndarray]:
        """Each example's truth. It is empty for unpaired data."""
        return [each.truth for each in self.examples if each.truth is not None]

    @property
    def input_window(self) -> Window:
        return Window.of(_pixels_of(self.inputs), self.source)

    @property
    def result_window(self) -> Window:
        """The one window of the truth and of all results."""
        return Window.of(_pixels_of(self.truths or next(iter(self.results.values()))), self.target)


def _pixels_of(pictures: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([each.reshape(-1, each.shape[2]) for each in pictures])


class _Known(NamedTuple):
    """What one run has held out."""

    scored: ScoredSet
    split: str
    columns: Columns
    held_out: set[str]
    folders: set[str]
    """Where its data is. It may have trained on any file there that it has not held out."""

    def may_know(self, file: str) -> bool:
        return file not in self.held_out and any(file.startswith(folder + os.sep) for folder in self.folders)


class PlateMaker:
    """Picks examples that none of the models has trained on, and translates them.

    Args:
        models: By label: one generator, or each fold's. A case is translated by the fold that has held it out.
        direction: Which way the generators translate.
        connect: Sets up the device, for a plugin's loader.
    """

    def __init__(self, models: Mapping[str, Sequence[Source]], direction: str, connect: Callable[[], object]) -> None:
        self._models, self._direction, self._connect = models, direction, connect
        self.problems: list[str] = []
        """Why some models have no pictures."""
        self._by_data: dict[str, _Known | None] = {}
        self._data_of: dict[Path, str] = {}  # Finding it out verifies a whole checkpoint.

    def plate(self, count: int, scale: "Scale") -> Plate | None:
        """Takes the examples from the first model whose data can be read. Returns None if there are none."""
        first = next((members for members in self._models.values() if all(map(self._known, members))), None)
        if not (first and (examples := self._examples(first, count))):
            return None
        from cyclegan_runner._internal.results.inference.translator import ImageTranslator

        results, meanings = {}, []
        for label, members in with_progress(self._models.items(), len(self._models), "Translating"):
            try:
                chosen = [self._member_for(example.file, members) or 0 for example in examples]
                translators = {each: ImageTranslator.of(members[each], self._direction) for each in set(chosen)}
                results[label] = [
                    _translated(example, translators[each], scale)
                    for example, each in zip(examples, chosen, strict=True)
                ]
                meanings.append((translators[chosen[0]].source, translators[chosen[0]].target))
            except (ValueError, ImageError) as error:  # A UsageError, or the output of a run that has diverged.
                self.problems.append(f"{label} has no pictures: {str(error).rstrip('.')}.")
        inputs, known = [each.picture.values[each.part] for each in examples], self._known(first[0])
        return Plate(known.split, examples, inputs, results, *meanings[0]) if results and known else None

    def _known(self, model: Source) -> _Known | None:
        """Opens a run's data, once for all the runs that share it. Returns None if it cannot be read."""
        if model.path not in self._data_of:
            data = settings_of_run(model).get("dataset"), split_record_of(model)
            self._data_of[model.path] = json.dumps(data, default=str)
        if (key := self._data_of[model.path]) not in self._by_data:
            try:
                scored = ScoredSet(model, self._direction, {}, str(model))
                split, columns = scored.columns(self._connect, ("test", "val", "train"))
                files = {
                    self._file_of(case)
                    for name, cases in split_of(columns).items()
                    if self._direction[0] in name
                    for case in cases
                }
                folders = set(map(os.path.realpath, scored.dataset.folders))
                self._by_data[key] = (
                    _Known(scored, split, columns, files, folders) if columns.keys() >= {"a", "b"} else None
                )
            except UsageError as error:
                self._by_data[key] = None
                self.problems.append(f"The data of {model} cannot be read: {error}")
        return self._by_data[key]

    def _file_of(self, case: Case) -> str:
        folder, name = os.path.split(case.key[-1 if self._direction[0] == "b" else 0])
        return os.path.join(os.path.realpath(folder), name)

    def _member_for(self, file: str, members: Sequence[Source]) -> int | None:
        """Returns the number of a model that has not trained on the file, or None if all may have."""
        return next(
            (number for number, each in enumerate(map(self._known, members)) if not (each and each.may_know(file))),
            None,
        )

    def _examples(self, members: Sequence[Source], count: int) -> list[Specimen]:
        offered = [each for member in members for each in self._offered(member)]
        fair = [
            read
            for file, read in offered
            if all(self._member_for(file, each) is not None for each in self._models.values())
        ]
        if offered and not fair:
            self.problems.append("No image has been held out by all of these runs.")
        examples = []
        for part in np.array_split(range(len(fair)), min(count, len(fair))) if fair else ():
            with contextlib.suppress(ImageError, UnreadableError):
                examples.append(fair[int(np.median(part))]())  # The middle, since the ends of volumes show little.
        return examples

    def _offered(self, model: Source) -> Iterator[tuple[str, Callable[[], Specimen]]]:
        """Yields each held-out input's file, and a function that reads it."""
        known, (source, target) = self._known(model), self._direction.split("2")
        assert known
        column, config = known.columns[source], known.scored.config
        if not isinstance(column, Crops):
            card = Card.parse(model.card_document(self._direction))
            truths = known.columns[target] if known.scored.paired else None
            yield from (
                ("", functools.partial(_of_a_crop, column, truths, card, index)) for index in range(len(column))
            )
        elif cases := pairs_in(split_of(known.columns), config.evaluation.truth):
            pairs = known.scored.dataset.whole_pairs(cases)
            for number in range(len(pairs)):
                file = self._file_of(pairs.case_of(number))
                yield file, functools.partial(_of_a_pair, pairs, number, self._direction, file)
        else:
            for item in range(len(column.items)):
                file = self._file_of(column.items.case_of(item))
                yield file, functools.partial(_of_an_item, column, item, source, file)


def _of_a_pair(pairs: WholePairs, number: int, direction: str, file: str) -> Specimen:
    pair = pairs.read(number, direction)
    areas = pair.region.sum(axis=(1, 2)) + 1e-9
    plane = round(np.average(np.arange(len(areas)), weights=areas))
    first = pair.shared[0].start if pair.shared else 0
    return Specimen(pair.name, file, pair.source, first + plane, pair.shared[1:], pair.truth[plane], pair.region[plane])


def _of_an_item(column: Crops, item: int, domain: str, file: str) -> Specimen:
    items = column.items
    if (case := items.case_of(item)).is_windowed:
        return Specimen(case.name, file, items.read(item)[domain])
    whole = items.cases.subset([items.locate(item)[0]]).at_full_size()[0]
    return Specimen(case.name, file, whole.readers[domain], items.plane_of(item))


def _of_a_crop(column: Sequence[np.ndarray], truths: Sequence[np.ndarray] | None, card: Card, index: int) -> Specimen:
    given = card.source.from_network(middle_slice(column[index]))
    truth = card.target.from_network(middle_slice(truths[index])) if truths else None
    return Specimen(str(index + 1), "", picture_of(given, given.shape[2]), truth=truth)


def _translated(example: Specimen, translator: "ImageTranslator", scale: "Scale") -> np.ndarray:
    """Gives a model the example's file, read with the model's own channels and scaled as it was trained."""
    source, plane = example.source, example.plane
    reader = source if isinstance(source, Reader) else source.reader
    if reader.reading.channels != translator.channels:
        if isinstance(source, Picture) and not reader.is_plain:
            raise UsageError("it takes another number of channels than the first run.")
        source = reader.with_channels(translator.channels)
    if isinstance(source, Reader) and not translator.card.view.depth:
        source, plane = source.picture(plane), 0
    result = next(itertools.islice(translator.run(source, scale, quiet=True), plane, None))
    return np.asarray(result[example.part])
