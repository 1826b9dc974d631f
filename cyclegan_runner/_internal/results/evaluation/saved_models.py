"""Scores saved models on test images, for the `evaluate` command and function."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.cautions import flattering_scores
from cyclegan_runner._internal.ground.config.files import find_config, layer, read_config, read_dict
from cyclegan_runner._internal.ground.config.request import FROM_DICT
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.evaluation.case_table import refuse_unknown_format, write_cases
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut, usable
from cyclegan_runner._internal.results.evaluation.scored_set import ScoredSet
from cyclegan_runner._internal.services.runs.find_model import (
    Source,
    find_models,
    find_way_back,
    run_of,
    stored_settings,
)
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_file import read_summary
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import Config, EvaluationConfig

_CHECKED_IMAGES = 5000  # The most that are checked in each domain. A slide may have far more windows.


def evaluate_model(
    model: str,
    given: str | os.PathLike[str] | Mapping[str, Any] | None,
    overrides: Tree,
    connect: Callable[[], object],
    cases_file: Path | None = None,
) -> Tree:
    """Returns each direction's epoch and scores. Unless `given` or `overrides` name other data, it is the run's own.

    `connect` sets up the device. It is called late, so that mistakes are reported before TensorFlow loads.
    """
    refuse_unknown_format(cases_file)
    sources = find_models(model)
    if not sources.keys() <= {"a2b", "b2a"}:
        raise UsageError(f"{model} is not a translator. Its scores are in its run's metrics.jsonl.")
    (direction, source), (settings, origin) = next(iter(sources.items())), read_given(given) if given else ({}, model)
    scored = ScoredSet(
        source, direction, layer(layer(_all_test_images(source), settings), overrides), origin, overrides
    )
    for warning in flattering_scores(scored.config, built_in_method(scored.config.model.structure)):
        log.warning("%s", warning)
    split, crops = scored.columns(connect)
    _check_images(scored, split, crops, source)
    held_out = HeldOut.of(crops, scored.paired, scored.dataset)
    if cases_file and not held_out.pairs:
        raise UsageError(f"{flag('cases')} needs held-out pairs from the paired loader, and there are none.")
    connect()
    results = _scores(scored.config, sources, held_out)
    if cases_file:
        if "cases" not in (scores := next(iter(results.values()))):
            raise UsageError(f"{flag('cases')} needs a model that takes images of any size.")
        write_cases(scores, cases_file, scored.dataset.folders)
    return results


def _scores(config: Config, sources: dict[str, Source], held_out: HeldOut) -> Tree:
    from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
    from cyclegan_runner._internal.results.evaluation.scorer import TranslationScorer
    from cyclegan_runner._internal.results.inference.saved import load_model
    from cyclegan_runner._internal.services.cluster.cluster import Cluster

    models, directions = {name: load_model(source, name) for name, source in sources.items()}, {}
    for name, there in models.items():
        if (channels := there.network.input_shape[-1]) != config.dataset.channels_of(name[0]):
            raise UsageError(f"{name} takes {channels} channel(s), but dataset.channels is {config.dataset.channels}.")
        way_back = find_way_back(sources[name], name)
        directions[name] = Direction(there.network, load_model(way_back, name[::-1]).network if way_back else None)
    scorer = TranslationScorer(config, Cluster(), held_out, models, directions, maps=models)
    scorer.crops.warn_if_few()
    return {name: {"epoch": there.card.epoch} | scorer.in_full(name) for name, there in models.items()}


def _all_test_images(source: Source) -> Tree:
    """Returns the settings that undo the low limit on scored images with which `auto` saves training time.

    Figures that are to be published need the usual number.
    """
    stored, key = stored_settings(source), "evaluation.max_images"
    return (
        tree.nest(key, max(tree.get(stored, key), EvaluationConfig().max_images))
        if tree.get(stored, "exp.auto")
        else {}
    )


def _check_images(scored: ScoredSet, split: str, crops: Columns, source: Source) -> None:
    """Warns if these images have picked the model, and refuses a bad file among them."""
    run = run_of(source.path)
    if crops and split == "val":
        log.warning("there are no test images. These scores are of the validation images, which pick best models.")
    elif run and scored.is_own and read_summary(source.path).score is not None and _has_picked_on_test(run, scored):
        log.warning(
            "this model was picked on the test images, which flatters it. For a fair score, give %s", run.final_models
        )
    if problems := usable(crops, _CHECKED_IMAGES).problems:
        raise UsageError(
            f"{len(problems)} held-out file(s) cannot be used, and without them the scores would be another set's. "
            f"Repair or remove them: {some_of(problems, limit=20)}."
        )


def _has_picked_on_test(run: RunFolder, scored: ScoredSet) -> bool:
    """Whether the run picked its best model on the test images.

    A run whose scoring.json names no split did so, unless it had validation folders.
    """
    split = Scoring.read(run).split
    return split == "test" if split else not scored.dataset.has("val")


def read_given(given: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Tree, str]:
    """Reads a config file or dict. Returns its settings, and what messages call it."""
    if isinstance(given, Mapping):
        return read_dict(given, FROM_DICT)[0], FROM_DICT
    return read_config(find_config(given))[0], os.fspath(given)
