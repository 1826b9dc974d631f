"""Scores saved models on test images, for the `evaluate` command and function."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.cautions import flattering_scores
from cyclegan_runner._internal.ground.config.files import find_config, layer, read_config, read_dict
from cyclegan_runner._internal.ground.config.request import FROM_DICT
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.ground.system.stored import read_stored
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.comparison.formats import refuse_unknown_format, write_table
from cyclegan_runner._internal.results.evaluation.case_table import case_table
from cyclegan_runner._internal.results.evaluation.held_out import HeldOut, usable
from cyclegan_runner._internal.results.evaluation.pooling import pooled
from cyclegan_runner._internal.results.evaluation.scored_set import ScoredSet
from cyclegan_runner._internal.services.downloads.hub import DINOV2
from cyclegan_runner._internal.services.runs.find_model import (
    Source,
    find_models,
    find_way_back,
    run_of,
    stored_settings,
)
from cyclegan_runner._internal.services.runs.folder import RunFolder, find_sweep, folds_in, runs_in
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.services.runs.model_file import read_summary
from cyclegan_runner._internal.services.runs.records import Scoring
from cyclegan_runner._internal.services.runs.verdict import store_test_scores
from cyclegan_runner.base.base_data_loader import Columns
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import Config, EvaluationConfig

_CHECKED_IMAGES = 5000  # The most that are checked in each domain. A slide may have far more windows.


Given = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` has been asked for, besides the models.

    Attributes:
        connect: Sets up the device. It is called late, so that mistakes are reported before TensorFlow loads.
        given: A config. Unless it or `overrides` name other data, each model is scored on its run's own.
    """

    connect: Callable[[], object]
    given: Given = None
    overrides: Tree = field(default_factory=dict)
    cases_file: Path | None = None

    def of_models(self, names: Sequence[str]) -> tuple[Tree, list[str]]:
        """Scores several models or runs. Returns the scores by their names, and the names of those that have failed."""
        if self.cases_file:
            raise UsageError(
                f"{flag('cases')} takes the cases of one run. For a table of several: {program()} compare --test"
            )
        scores, failed = {}, []
        for name in names:
            try:
                scores[name] = self.of_model(name)
            except UsageError as error:
                log.error("%s: %s", name, error)
                failed.append(name)
        return scores, failed

    def stored_or_new(self, run: str) -> Tree:
        """Returns the test scores that a run or its folds have stored of their present models, or else takes them."""
        stored = {name: source.test_scores(name) for name, source in find_models(run).items()}
        return stored if all(stored.values()) else self.of_model(run)

    def of_model(self, model: str) -> Tree:
        """Returns each direction's verdict, epoch and scores. Those of a run's own test set are stored in the run."""
        refuse_unknown_format(self.cases_file, "cases")
        sources = find_models(model)
        if not sources.keys() <= {"a2b", "b2a"}:
            raise UsageError(f"{model} is not a translator. Its scores are in its run's metrics.jsonl.")
        direction, source = next(iter(sources.items()))
        settings, origin = read_given(self.given) if self.given else ({}, model)
        asked = layer(settings, self.overrides)
        names_data = any(tree.get(asked, f"dataset.{key}") for key in ("path", "name", "test_a", "test_b"))
        if source.members and not names_data:
            results, folders = self._of_folds(sources), [each.path for each in source.members]
        else:
            scored = ScoredSet(source, direction, layer(_all_test_images(source), asked), origin, self.overrides)
            results, folders = self._scores(scored, sources), scored.dataset.folders
        if not asked and _stands_for_its_run(model, source) and results[direction].get("split") == "test":
            _store(results, sources)
        if self.cases_file:
            if "cases" not in results[direction]:
                raise UsageError(f"{flag('cases')} needs held-out pairs, and a model that takes images of any size.")
            write_table(case_table(results[direction]), self.cases_file, folders)
        return results

    def _lacks_features_for_time(self, source: Source, config: Config) -> bool:
        """Whether `auto` has left DINOv2 out of a run that aims at a look only to save training time."""
        run = run_of((source.members or [source])[0].path)
        chosen = {
            key for choice in (read_stored(run.survey).get("chosen", ()) if run else ()) for key in choice["keys"]
        }
        is_open = not self.given and tree.get(self.overrides, "evaluation.features", ...) is ...
        is_about_looks = config.evaluation.metric == "texture" or config.model.generator.redraws
        return is_open and is_about_looks and "evaluation.features" in chosen

    def _of_folds(self, ensembles: dict[str, Source]) -> Tree:
        """Scores each fold on the cases that it has held out."""
        each_fold = replace(self, cases_file=None)
        folds = {run.name: each_fold.of_model(str(run.path)) for run in folds_in(next(iter(ensembles.values())).path)}
        return {
            name: pooled({fold: each[name] for fold, each in folds.items()}, Card.parse(source.card_document(name)))
            for name, source in ensembles.items()
        }

    def _scores(self, scored: ScoredSet, sources: dict[str, Source]) -> Tree:
        config, source = scored.config, next(iter(sources.values()))
        for warning in flattering_scores(config, built_in_method(config.model.structure)):
            log.warning("%s", warning)
        split, crops = scored.columns(self.connect)
        if source.members and not crops:
            raise UsageError("the folds have trained on all of this data. Their ensemble needs test folders.")
        _check_images(scored, split, crops, source)
        held_out = HeldOut.of(split, crops, scored.paired, scored.training_sample(crops), config, scored.dataset)
        if self.cases_file and not (held_out.pairs or held_out.paired):
            raise UsageError(f"{flag('cases')} needs held-out pairs, and there are none.")
        if not (held_out.pairs and config.dataset.range_choice("b")) and self._lacks_features_for_time(source, config):
            config = config.with_keys({"evaluation.features": DINOV2.default})
        labelled = scored.labelled(crops) if "a2b" in sources else None
        self.connect()
        from cyclegan_runner._internal.results.evaluation.crop_scorer import Direction
        from cyclegan_runner._internal.results.evaluation.scorer import TranslationScorer
        from cyclegan_runner._internal.results.inference.saved import load_model
        from cyclegan_runner._internal.services.cluster.cluster import Cluster

        models, directions = {name: load_model(source, name) for name, source in sources.items()}, {}
        for name, there in models.items():
            if (channels := there.network.input_shape[-1]) != config.dataset.channels_of(name[0]):
                raise UsageError(
                    f"{name} takes {channels} channel(s), but dataset.channels is {config.dataset.channels}."
                )
            way_back = find_way_back(sources[name], name)
            back = load_model(way_back, name[::-1]).network if way_back else None
            directions[name] = Direction(there.network, back, there.card)
        scorer = TranslationScorer(config, Cluster(), held_out, models, directions, maps=models)
        if scorer.crops:
            scorer.crops.warn_if_few()
        return {
            name: {"epoch": there.card.epoch} | scorer.of_direction(name, labelled if name == "a2b" else None)
            for name, there in models.items()
        }


def models_among(names: Sequence[str]) -> list[str]:
    """Replaces a sweep, or any folder of runs, with its runs. Folds stay together."""
    models = []
    for name in names:
        folder = find_sweep(name) or Path(name).expanduser()
        inside = [] if RunFolder(folder).is_run() or not folder.is_dir() else runs_in(folder)
        models += [str(run.path.parent if folds_in(run.path.parent) else run.path) for run in inside] or [name]
    return list(dict.fromkeys(models))


def _stands_for_its_run(model: str, source: Source) -> bool:
    """Whether the user has named a run or folds, and not a file or checkpoint in it."""
    named, home = Path(model).expanduser(), source.home
    return bool(source.members or (home and (not named.exists() or named.samefile(home.path))))


def _store(results: Tree, sources: dict[str, Source]) -> None:
    home = next(iter(sources.values())).home
    assert home
    try:
        store_test_scores(home, results, {name: source.steps(name) for name, source in sources.items()})
    except OSError as error:  # Another user's run, or a full disk.
        log.warning("the scores are not stored in %s: %s.", home.path, error.strerror)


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


def are_several(names: Sequence[str]) -> bool:
    """Whether the scores are to come by run. They do for a sweep, even if it has only one run so far."""
    if len(names) != 1:
        return True
    folder = find_sweep(names[0]) or Path(names[0]).expanduser()
    return folder.is_dir() and not RunFolder(folder).is_run() and not folds_in(folder) and bool(runs_in(folder))
