"""Score a model on the test images of its run's data set, or of another config's."""

import argparse
import json
import logging
from pathlib import Path

from cyclegan_runner._internal.cluster.connect import connect
from cyclegan_runner._internal.commands.arguments import add_model_arguments
from cyclegan_runner._internal.commands.cli import add_config_arguments
from cyclegan_runner._internal.config.defaults import resolve
from cyclegan_runner._internal.config.files import find_config, layer, read_config, read_overrides
from cyclegan_runner._internal.config.tree import Tree
from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.runs.find_model import find_models, find_way_back, run_of
from cyclegan_runner._internal.runs.model_card import read_card
from cyclegan_runner.model_trainer_builder import _load_data, _plugins
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, direction=False)
    add_config_arguments(parser, default="the run's own")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--cpu", action="store_true", help="use no GPU")


def run(flags: argparse.Namespace) -> None:
    if flags.json:
        log.setLevel(logging.WARNING)
    sources = find_models(flags.model)
    if not sources.keys() <= {"a2b", "b2a"}:
        raise UsageError(f"{flags.model} is not a translator. Its scores are in its run's metrics.jsonl.")
    config = _config(flags, next(iter(sources.values())))
    loader = _load_data(config, flags.cpu)
    cluster = connect(False, 1, flags.cpu)
    from cyclegan_runner._internal.evaluation.scorer import Direction, TranslationScorer
    from cyclegan_runner._internal.inference.saved import load_model

    directions, results = {}, {}
    for name, source in sources.items():
        there, way_back = load_model(source, name), find_way_back(source, name)
        if (channels := there.network.input_shape[-1]) != config.dataset.channels_of(name[0]):
            raise UsageError(f"{name} takes {channels} channel(s), but dataset.channels is {config.dataset.channels}.")
        directions[name] = Direction(there.network, load_model(way_back, name[::-1]).network if way_back else None)
        results[name] = {"epoch": there.card.get("epoch")}
    metrics = _plugins("evaluation.metrics", config.evaluation.metrics)
    scorer = TranslationScorer(config.evaluation, cluster, loader.held_out("test"), directions, loader.paired, metrics)
    for key, value in scorer().items():
        name, _, score = key.partition("/")
        results[name][score] = value
    if flags.json:
        print(json.dumps(results, indent=2))
    else:
        _print_table(results)


def _config(flags: argparse.Namespace, source: Path) -> Config:
    settings: Tree
    if flags.config:
        settings, _ = read_config(find_config(flags.config))
    elif source.is_dir():
        settings = Checkpoint(source).document("config")
    elif run := run_of(source):
        settings, _ = read_config(run.config)
    else:
        settings = {"exp": {"name": source.stem}, "dataset": {"image_size": read_card(source).get("crop", 256)}}
    overrides = read_overrides(flags.rest)
    one_device = {"trainer": {"use_horovod": False, "n_gpus": 1}}
    return resolve(layer(layer(settings, overrides), one_device), flags.config or flags.model, overrides)


def _print_table(results: Tree) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table("", *(Column(name, justify="right") for name in results), box=None)
    for score in next(iter(results.values())):
        table.add_row(
            score, *("" if scores.get(score) is None else f"{scores[score]:.4g}" for scores in results.values())
        )
    Console(markup=False).print(table)
    print("Lower kid and fd are better; baseline is the untranslated input. A content near 1 means little changed.")
