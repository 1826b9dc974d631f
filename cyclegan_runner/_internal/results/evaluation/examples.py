"""Translates the same test images with each run's best model, for the page that compares runs."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.run_errors import UnreadableError
from cyclegan_runner._internal.results.comparison.results import Result
from cyclegan_runner._internal.results.evaluation.scored_set import ScoredSet
from cyclegan_runner._internal.services.dataset.crops import plain_crop
from cyclegan_runner._internal.services.dataset.held_out import Crops
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.intensity import Intensity, as_rgb8
from cyclegan_runner._internal.services.pictures.reader import Picture
from cyclegan_runner._internal.services.pictures.single import picture_of
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner._internal.services.runs.find_model import Source, find_models
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

if TYPE_CHECKING:
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator

_IMAGES, _MAX_RUNS = 6, 50

Rows = list[tuple[str, Image.Image]]  # Each with its label.


class _Example(NamedTuple):
    """One input that every run translates."""

    picture: Picture
    """A photo, a window or one plane, in its file's own values."""
    plane: int = 0
    """The plane's number, for a model that looks at its neighbours too."""


def example_rows(results: list[Result], connect: Callable[[], object]) -> dict[str, Rows]:
    """Returns, by direction, a row of inputs and a row for each run. The inputs are from the first run with data."""
    models = [(result, found) for result in results[:_MAX_RUNS] if (found := _generators(result))]
    if not (held_out := _held_out([found for _, found in models], connect)):
        return {}
    connect()
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator

    (settings, columns), rows, examples = held_out, dict[str, Rows](), dict[str, list[_Example]]()
    for result, found in with_progress(models, len(models), "Translating"):
        for direction, source in found.items():
            try:
                translator = ImageTranslator.of(source, direction)
                if direction not in rows:
                    examples[direction] = _examples(columns[direction[0]], direction[0], translator.source)
                    inputs = [each.picture for each in examples[direction]]
                    rows[direction] = [("input", _strip(inputs, translator.source, settings))]
                outputs = [_translated(each, translator) for each in examples[direction]]
            except (ValueError, ImageError) as error:  # A UsageError, or the output of a run that has diverged.
                log.warning("%s has no %s pictures on the page: %s", result.label, direction, error)
                continue
            strip = _strip(outputs, replace(translator.target, own_range=False), settings)
            rows[direction].append((f"{result.label} (epoch {translator.card.epoch})", strip))
    return dict(sorted(rows.items()))


def _generators(result: Result) -> dict[str, Source]:
    try:
        return {name: source for name, source in find_models(str(result.run.path)).items() if name in ("a2b", "b2a")}
    except UsageError:  # It has saved nothing yet.
        return {}


def _held_out(models: list[dict[str, Source]], connect: Callable[[], object]) -> tuple[DatasetConfig, Columns] | None:
    problems = []
    for direction, source in (next(iter(found.items())) for found in models):
        try:
            scored = ScoredSet(source, direction, {}, str(source))
            _, columns = scored.columns(connect, ("test", "val", "train"))
        except UsageError as error:
            problems.append(error)
        else:
            if columns.keys() >= {"a", "b"}:
                settings = scored.config.dataset
                return settings.with_keys({"image_size": settings.crop, "neighbours": 0}), columns
    if problems:
        log.warning("The page has no test images, since the data cannot be read: %s", problems[0])
    return None


def _examples(column: Sequence[np.ndarray], domain: str, intensity: Intensity) -> list[_Example]:
    """Picks a few inputs, away from the ends of volumes. A user's own loader gives only crops, in −1…1."""
    items = column.items if isinstance(column, Crops) else None
    count, examples = len(items or column), []
    for item in (int(np.median(part)) for part in np.array_split(range(count), min(count, _IMAGES))):
        with contextlib.suppress(ImageError, UnreadableError):
            if items is None:
                examples.append(
                    _Example(picture_of(intensity.from_network(middle_slice(column[item])), intensity.channels))
                )
            elif (case := items.case_of(item)).is_windowed:
                examples.append(_Example(items.read(item)[domain]))
            else:
                examples.append(_Example(case.readers[domain].picture(plane := items.plane_of(item)), plane))
    if not examples:
        raise UsageError("none of the held-out images can be read.")
    return examples


def _translated(example: _Example, translator: "ImageTranslator") -> Picture:
    picture = example.picture
    if picture.values.shape[-1] != translator.channels:
        raise UsageError("it takes images of another shape than the best run's.")
    source, part = (picture.reader, example.plane) if translator.card.view.depth else (picture, 0)
    return replace(picture, values=next(itertools.islice(translator.run(source, quiet=True), part, None)))


def _strip(pictures: list[Picture], intensity: Intensity, settings: DatasetConfig) -> Image.Image:
    """Puts the pictures' centre crops in a row, with a white line between them."""
    pixels = as_rgb8(np.stack([plain_crop(picture, intensity, settings) for picture in pictures]))
    return Image.fromarray(np.hstack(list(np.pad(pixels, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255))))
