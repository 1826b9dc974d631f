"""The weights that a fresh run starts from: the master's, with `model.pretrained` on top."""

import os
from pathlib import Path

import keras

from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.inference.saved import load_model
from cyclegan_runner._internal.inference.torch_import import import_generator
from cyclegan_runner._internal.runs import state as named
from cyclegan_runner._internal.runs.checkpoint import Checkpoint, newest_whole
from cyclegan_runner._internal.runs.find_model import find_model, find_models
from cyclegan_runner._internal.runs.folder import RunFolder
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.utils.errors import UsageError


def first_weights(trainer: BaseTrainer) -> None:
    model, cluster = trainer.model, trainer.cluster
    if cluster.is_master and model.config.model.pretrained:
        _load_pretrained(model, model.config.model.pretrained)
    if cluster.size > 1:
        for network in model.networks.values():
            network.set_weights(cluster.broadcast(network.get_weights() if cluster.is_master else None))


def _load_pretrained(model: BaseModel, pretrained: str | dict[str, str]) -> None:
    if isinstance(pretrained, dict):
        for name, file in pretrained.items():
            if name not in model.exports:
                raise UsageError(f"model.pretrained names {name}, but this method has {' and '.join(model.exports)}.")
            _copy(_generator_in(file, name), model.exports[name], file)
        log.info("Starting from %s", ", ".join(f"{name}: {file}" for name, file in pretrained.items()))
    elif os.path.isfile(pretrained):
        raise UsageError(f"say which generator the file is: model.pretrained.a2b={pretrained}")
    elif checkpoint := _checkpoint_in(pretrained):
        stored = named.under("weights", checkpoint.arrays("weights"))
        shared = {name: network for name, network in model.networks.items() if named.under(name, stored)}
        if not shared:
            raise UsageError(f"model.pretrained: {pretrained} has none of the networks {', '.join(model.networks)}.")
        wanted = {key: array for key, array in stored.items() if key.rpartition("/")[0] in shared}
        named.assign_all(named.weights_of(shared), wanted, f"the weights of model.pretrained ({checkpoint.path})")
        log.info("Starting from the weights of %s: %s", checkpoint.path, ", ".join(shared))
    else:
        _load_pretrained(model, {name: str(file) for name, file in find_models(pretrained).items()})


def _checkpoint_in(folder: str) -> Checkpoint | None:
    checkpoint = Checkpoint(Path(folder))
    if (checkpoint.path / "manifest.json").exists():
        checkpoint.verify()
        return checkpoint
    return None if any(checkpoint.path.glob("*.keras")) else newest_whole(RunFolder.find(folder))


def _generator_in(file: str, name: str) -> keras.Model:
    if file.endswith((".pth", ".pt")):
        return import_generator(Path(file)).network
    return load_model(*find_model(file, None if os.path.isfile(file) else name)).network


def _copy(source: keras.Model, target: keras.Model, file: str) -> None:
    stored = {key: weight.numpy() for key, weight in named.numbered("weight", source.weights).items()}
    named.assign_all(named.numbered("weight", target.weights), stored, f"the weights of model.pretrained ({file})")
