"""Gives a fresh run the method, networks and way of reading of `model.pretrained`, before the survey runs."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.cautions import keys_without_effect
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.inherited import LAYOUT, SHAPES, for_a_card, inherited, only
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.config.stored import as_stored
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.methods.networks import NETWORKS, generator_named
from cyclegan_runner._internal.ground.methods.table import METHODS, built_in_method
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint, newest_whole
from cyclegan_runner._internal.services.runs.find_model import Source, find_model, stored_settings
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner._internal.training.generator_graph import generator_keys
from cyclegan_runner._internal.training.plugins.registry import planned_method
from cyclegan_runner._internal.training.survey.choices import Choice
from cyclegan_runner._internal.training.survey.survey import Survey, surveyed
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

TORCH_SUFFIXES = (".pth", ".pt")
_STRUCTURE, _GENERATOR = "model.structure", "model.generator"


@dataclass(frozen=True)
class _Weights:
    """One source of `model.pretrained`, and the settings that it was trained with, as far as they are known."""

    path: str
    settings: Tree
    has_discriminators: bool = False


def surveyed_after_pretrained(
    request: Request, dataset: Dataset, thorough: bool = False
) -> tuple[Request, Survey | None]:
    """Does what `surveyed` does, but first sets the open keys that `model.pretrained` brings.

    The survey takes those as given. Raises a UsageError if the user has set a key that the weights do not fit.
    """
    if not (pretrained := request.config.model.pretrained):
        return surveyed(request, dataset, thorough)
    settings = request.settings
    for name, path in pretrained.items() if isinstance(pretrained, dict) else [("", pretrained)]:
        settings = tree.merge(_brought_by(_open(path, name, request), settings, dataset), settings)
    given = replace(request, settings=settings, config=resolve(settings, request.source))
    chosen, survey = surveyed(given.with_choices({}, planned_method(given)), dataset, thorough)
    if survey:
        brought = tree.flatten(tree.changed(request.settings, settings))
        choice = Choice(brought, "model.pretrained brings its networks, and its way of reading")
        survey = replace(survey, choices=[choice, *survey.choices])
    return replace(chosen, settings=request.settings), survey


def checkpoint_in(path: str) -> Checkpoint | None:
    """Returns the checkpoint at this path, or a run's newest. None if there are only saved models."""
    checkpoint = Checkpoint(Path(path))
    if (checkpoint.path / "manifest.json").exists():
        checkpoint.verify()
        return checkpoint
    is_run = RunFolder(checkpoint.path).is_run()
    if path.endswith(".keras") and not os.path.exists(path):
        raise UsageError(f"model.pretrained: there is no file {path}.")
    if checkpoint.path.is_file() or (not is_run and any(checkpoint.path.glob("*.keras"))):
        return None
    return newest_whole(RunFolder.find(path))


def _open(path: str, name: str, request: Request) -> _Weights:
    """Finds out what the weights were trained with. `name` is the generator that they are for, or empty for all."""
    if path.endswith(TORCH_SUFFIXES):
        if not name:
            raise UsageError(f"say which generator the file is: model.pretrained.a2b={path}")
        return _Weights(path, _measured(Source(Path(path)), name, request))
    if not name and (checkpoint := checkpoint_in(path)):
        return _Weights(path, inherited(as_stored(checkpoint.document("config"), checkpoint.path)), True)

    source, direction = find_model(path, None if os.path.isfile(path) else name or None)
    card, name = Card.parse(source.card_document(direction)), name or direction
    if "direction" not in card.entries:  # An imported generator serves either way.
        direction = name
    known = tree.merge(inherited(stored_settings(source)), for_a_card(card.trained_with))
    settings = tree.merge(
        known or _measured(source, direction, request), only(tree.nested(card.layout_keys()), *LAYOUT)
    )
    if {name, direction} == {"a2b", "b2a"}:  # The domains change places.
        swapped = tree.nested(replace(card, direction=name).reading_keys())
        of_domains = only(swapped, "dataset.channels", "dataset.value_range", "dataset.labels", "dataset.unclipped")
        settings = tree.merge(tree.without(settings, *LAYOUT), of_domains)
        if name == "b2a" and not built_in_method(tree.get(settings, _STRUCTURE)).has_way_back:
            settings = _without_method(settings)
    return _Weights(path, settings)


def _measured(source: Source, direction: str, request: Request) -> Tree:
    """Works out the settings of a generator from PyTorch, or of one whose card does not list them."""
    connect_if_free(request.config, request.cpu)  # Opening the network starts TensorFlow.
    from cyclegan_runner._internal.results.inference.saved import load_model
    from cyclegan_runner._internal.results.inference.torch_import import import_generator

    saved = import_generator(source.path) if source.path.suffix in TORCH_SUFFIXES else load_model(source, direction)
    network, card = saved.network, saved.card
    keys: dict[str, Any] = {}
    if generator := generator_keys(json.loads(network.to_json())):
        channels = [network.input_shape[-1], network.output_shape[-1]]
        keys = {_GENERATOR: generator, "dataset.channels": channels[:: -1 if direction == "b2a" else 1]}
        if structure := _likely_method(generator, card, direction, request.config.exp.auto):
            keys[_STRUCTURE] = structure
    if "direction" in card.entries:  # An imported model's card has none, and only assumes the rest.
        keys |= card.reading_keys()
    if network.name.endswith("_over_slices") and card.view.patch:
        keys |= {"dataset.image_size": list(card.view.patch), "dataset.neighbours": card.view.depth // 2}
    return tree.nested(keys)


def _likely_method(generator: dict[str, Any], card: Card, direction: str, is_auto: bool) -> str | None:
    """Returns the one method that trains this generator or, if the survey would choose, the usual one."""
    if only_for := generator_named(generator["model"]).only_for:
        return only_for
    if "uncertainty_weight" not in generator:
        return "regression"
    is_paired = card.layout.paired if card.layout else generator["model"] == "unet"
    if not is_auto or (is_paired and generator["model"] == "plain_unet"):
        return None
    if direction == "b2a":
        return "cyclegan"
    return "pix2pix" if is_paired else "cut" if generator.get("downsample") == "blur" else "cyclegan"


def _brought_by(weights: _Weights, given: Tree, dataset: Dataset) -> Tree:
    """Returns the weights' settings that suit the keys that are `given`, and the data."""
    brought, structure = weights.settings, tree.get(given, _STRUCTURE)
    sections = list(SHAPES) if weights.has_discriminators else [_GENERATOR]
    if structure not in (None, tree.get(brought, _STRUCTURE)):
        _refuse_other_method(weights, structure)
        brought, sections = _without_method(brought), [_GENERATOR]
    ours = resolve(tree.merge(brought, given), weights.path)
    theirs = resolve(tree.merge(given, brought), weights.path)
    _refuse_other_shapes(weights.path, ours, theirs, sections)
    has_folders = tree.get(given, "dataset.train_a") or tree.get(given, "dataset.train_b")
    if has_folders or tree.get(given, "dataset.match") not in (None, tree.get(brought, "dataset.match")):
        brought = tree.without(brought, *LAYOUT)  # The user has said which files are the inputs.
    elif ours.dataset.match and not _has_files(dataset.with_settings(ours.dataset)):
        brought = tree.without(brought, "dataset.match")
    return tree.without(brought, *keys_without_effect(ours, built_in_method(ours.model.structure)))


def _without_method(settings: Tree) -> Tree:
    """Keeps the way of reading, and what the generator is built from."""
    built_from = (f"{_GENERATOR}.{key}" for key in (*SHAPES[_GENERATOR], "uncertainty_weight", "options"))
    return only(settings, "dataset", *built_from)


def _has_files(dataset: Dataset) -> bool:
    try:
        return all(dataset.profile(domain).files.names for domain in "ab")
    except UsageError:
        return False


def _refuse_other_method(weights: _Weights, structure: str) -> None:
    """Refuses a method that cannot train the weights' generator."""
    if structure not in METHODS or not (generator := tree.get(weights.settings, f"{_GENERATOR}.model")):
        return
    own = METHODS[structure].defaults.get(f"{_GENERATOR}.model", "")
    if generator != own and not is_plugin(generator) and any(generator_named(n).only_for for n in (generator, own)):
        raise UsageError(
            f"model.structure is {structure}, which cannot train the {generator} generator of model.pretrained "
            f"({weights.path}). Leave model.structure out, and the weights bring their own."
        )


def _refuse_other_shapes(path: str, ours: Config, theirs: Config, sections: list[str]) -> None:
    """Refuses the keys that would build other networks than the weights are for."""
    wanted, trained = (_shapes_of(config, sections) for config in (ours, theirs))
    if key := next((key for key in trained if wanted.get(key) != trained[key]), None):
        now, then = (tree.get(config.model_dump(mode="json"), key) for config in (ours, theirs))
        raise UsageError(
            f"{key} is {now}, but model.pretrained ({path}) was trained with {then}, so its weights would not fit. "
            "Leave that key out of the command and the config, and the weights bring their own value."
        )


def _shapes_of(config: Config, sections: list[str]) -> dict[str, Any]:
    """Returns, by key, what decides which weights the networks have."""
    dataset, method, values = config.dataset, built_in_method(config.model.structure), config.model_dump(mode="json")
    shapes = {
        "dataset.channels": list(map(dataset.channels_of, "ab")),
        "dataset.image_size": dataset.is_3d,
        "dataset.neighbours": dataset.neighbours,
    }
    for section in sections if method.is_adversarial else [_GENERATOR]:
        kind = NETWORKS[section].get(tree.get(values, f"{section}.model"))
        read = [key for key in SHAPES[section] if key == "model" or (kind and key in ("filters", *kind.keys))]
        shapes |= {f"{section}.{key}": tree.get(values, f"{section}.{key}") for key in read}
    if (key := f"{_GENERATOR}.uncertainty_weight") in method.keys:  # It doubles the last layer.
        shapes |= {key: bool(tree.get(values, key)), f"{_GENERATOR}.adds_input": config.model.generator.adds_input}
    return shapes
