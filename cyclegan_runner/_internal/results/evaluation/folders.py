"""Scores one folder of images against another, for `evaluate --folders`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import layer
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log, with_progress
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.sequences import in_groups, spread_over
from cyclegan_runner._internal.results.comparison.formats import refuse_unknown_format, write_table
from cyclegan_runner._internal.results.evaluation.case_rows import row_of, scores_by_band, summary, truth_of
from cyclegan_runner._internal.results.evaluation.case_table import case_table
from cyclegan_runner._internal.results.evaluation.paired import Compared
from cyclegan_runner._internal.results.evaluation.saved_models import read_given
from cyclegan_runner._internal.results.evaluation.training_sample import TrainingSample
from cyclegan_runner._internal.services.dataset.as_seen import intensity_for, unsuited_keys
from cyclegan_runner._internal.services.dataset.crops import intensity_of, plain_crop
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.items import Items
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.survey import survey
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

_READ_KEYS = (
    *(f"evaluation.{key}" for key in ("features", "inception", "max_images")),
    *(
        f"dataset.{key}"
        for key in (
            "image_size",
            "channels",
            "value_range",
            "pages",
            "slice_axis",
            "pixel_size",
            "spacing",
            "calibrate",
            "correct_scenes",
            "max_megapixels",
            "data_loader.fit_resize",
        )
    ),
    "trainer.jit",
)
_KEYS_OF_CASES = [
    f"dataset.{key}"
    for key in "regions match.a match.b channels value_range pages calibrate correct_scenes max_megapixels".split()
]


def evaluate_folders(
    folders: list[Path],
    given: str | None,
    overrides: Tree,
    connect: Callable[[], object],
    cases_file: Path | None = None,
) -> Tree:
    """Scores the first folder's images against the second's, reading both with domain B's settings.

    By default it scores every image, uncropped, as pytorch-fid does.

    With a `given` config, or with those keys in `overrides`, it crops and limits the images as a run's scores do.
    With a `cases_file`, it scores each result against the true image of its name instead.
    """
    refuse_unknown_format(cases_file, "cases")
    known, flags = (_KEYS_OF_CASES, "--folders --cases") if cases_file else (_READ_KEYS, "--folders")
    if unread := [key for key in tree.flatten(overrides) if key not in known]:
        raise UsageError(f"{unread[0]} has no effect with {flags}, which reads only {', '.join(known)}.")
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--folders: {folder} is not a folder.")
    settings, origin = read_given(given) if given else ({}, "--folders")
    settings = layer(layer({"exp": {"name": "folders"}}, settings), overrides)
    resolve(settings, origin, overrides)
    if cases_file:
        return _score_cases(folders, _with_survey(settings, origin) if given else settings, overrides, cases_file)
    config = resolve(_with_survey(settings, origin) if given else _scaled_as(folders[1], settings), origin)
    crops, limits = (given or tree.get(overrides, key) for key in ("dataset.image_size", "evaluation.max_images"))
    sources = [_FolderImages(folder, config.dataset, bool(crops)) for folder in folders]
    counts = [min(len(source), config.evaluation.max_images) if limits else len(source) for source in sources]
    if min(counts) < 2:
        raise UsageError(f"scores need at least 2 images in each folder, and {folders[np.argmin(counts)]} has 1.")
    for source in sources:
        source.warn_if_unsuited()

    connect()
    from cyclegan_runner._internal.results.evaluation.set_scores import SetScores, Vectors
    from cyclegan_runner._internal.results.inference.compiled import wants_xla
    from cyclegan_runner._internal.results.inference.passes import MAX_BATCH

    xla = wants_xla(config.trainer.jit)
    scores = SetScores(config.evaluation, xla, min(counts))
    scores.warn_if_few()

    def features(source: _FolderImages, count: int) -> list[Vectors]:
        batches = in_groups(spread_over(range(len(source)), count), MAX_BATCH if xla else 1)
        images = ([source[item] for item in items] for items in with_progress(batches, len(batches), "Scoring"))
        return [each.vectors for batch in images for each in scores.features_of(batch)]

    fakes, reals = map(features, sources, counts)
    return {"fake_images": counts[0], "real_images": counts[1], **scores.compare(fakes, reals)}


def _score_cases(folders: list[Path], settings: Tree, overrides: Tree, file: Path) -> Tree:
    """Scores each result against the true image of its name, and writes the table to `file`.

    Of a config, it uses only the regions and how domain B is read.
    """
    own = {key: tree.get(settings, key) for key in _KEYS_OF_CASES if not key.startswith("dataset.match")}
    settings = tree.merge(
        {"exp": {"name": "folders"}}, *(tree.nest(*item) for item in own.items() if item[1] is not None)
    )
    match = tree.get(overrides, "dataset.match")
    of_truth = tree.merge(settings, {"dataset": {"match": match and {"a": match.get("b"), "b": match.get("b")}}})
    dataset = resolve(_scaled_as(folders[1], of_truth, always=True), "--folders", overrides).dataset
    as_b = {"channels": dataset.channels_of("b"), "value_range": (dataset.range_choice("b"),) * 2, "match": match}
    where = {"train_a": str(folders[0]), "train_b": str(folders[1]), "path": str(folders[1]), "screen": False}
    both = Dataset(dataset.with_keys(as_b | where), paired=True)
    [pairs] = both.cases("train").values()
    cases, target = both.whole_pairs(pairs, has_inputs=False), intensity_for(both.profile("b"), pairs)
    # There are no inputs and no training data, so the only baseline is the truth's own median.
    fitted = TrainingSample({"ab": both.with_regions(pairs)}, dict, paired=True, are_scored=True, has_inputs=False)
    constant, rows = fitted.of_files.of("a2b", target, target).get("constant"), []
    for number in with_progress(range(len(cases)), len(cases), "Scoring cases"):
        if not ((case := cases.read(number)).region.any() and constant):
            rows.append({"case": case.name})
            continue
        own, beside = (
            scores_by_band(Compared(each, truth_of(case, target)))
            for each in (case.given, constant(case.given, case.region))
        )
        rows.append(row_of(case, cases.group_of(number), own, {"constant": beside}))
    write_table(case_table(results := summary(rows)), file, folders)
    return results


def _scaled_as(real: Path, settings: Tree, always: bool = False) -> Tree:
    """Adds the channels and range that suit the `real` images to the settings, for reading both folders.

    Unless `always`, it does so only if those images are not ordinary pictures.
    """
    folders = {"dataset": {"train_a": str(real), "train_b": str(real), "ignore": []}}
    surveyed = _with_survey(tree.merge(settings, folders), "--folders")["dataset"]
    reading = {key: surveyed[key] for key in ("channels", "value_range", "pages", "slice_axis") if key in surveyed}
    return tree.merge(settings, {"dataset": reading}) if always or surveyed.get("value_range") else settings


def _with_survey(settings: Tree, origin: str) -> Tree:
    config = resolve(settings, origin)
    choices = Choices(settings, config, Dataset(config.dataset), built_in_method(config.model.structure))
    survey(choices, cpu=True)  # Nothing is trained, so no GPU is asked for.
    return tree.merge(settings, choices.chosen)


class _FolderImages:
    """A folder's images, read with domain B's settings, in −1…1: as centre crops, or whole."""

    def __init__(self, folder: Path, settings: DatasetConfig, crops: bool) -> None:
        places = {"path": None, "match": None, "train_a": str(folder), "train_b": str(folder)}
        flat = {"image_size": settings.crop, "neighbours": 0, "cache_megabytes": settings.cache_megabytes // 2}
        # Otherwise large photos would be decoded at the crop's resolution.
        full_size = {} if crops else {"data_loader.fit_resize": False}
        self._dataset, self._folder = Dataset(settings.with_keys(places | flat | full_size), paired=False), folder
        self._items, self._crops = Items(self._dataset.cases("train")["b"], self._dataset.cache), crops
        self._intensity = intensity_of(settings, "b")

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, item: int) -> np.ndarray:
        try:
            picture = self._items.read(item)["b"]
        except ImageError as error:  # Replacing the image would change what is scored.
            raise UsageError(f"{error}. Repair or remove it.") from None
        if self._crops:
            return plain_crop(picture, self._intensity, self._dataset.settings)
        return self._intensity.fitted_to(picture).to_network(picture.values)

    def warn_if_unsuited(self) -> None:
        profile, cases = self._dataset.profile("b"), self._items.cases
        for warning in unsuited_keys(profile, cases, intensity_for(profile, cases), str(self._folder)):
            log.warning("%s", warning)
