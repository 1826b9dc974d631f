"""The weights that a fresh run starts from: the master's, with `model.pretrained` and `model.features` on top."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.saved import load_model
from cyclegan_runner._internal.results.inference.torch_import import import_generator
from cyclegan_runner._internal.services.downloads.hub import RESNET18
from cyclegan_runner._internal.services.runs import state as named
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint, newest_whole
from cyclegan_runner._internal.services.runs.find_model import find_model, find_models
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner._internal.training.frozen_weights import fill, frozen_in
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.models.plain_unet import start_at
from cyclegan_runner.utils.errors import UsageError


def first_weights(trainer: BaseTrainer) -> None:
    """Sets a fresh run's starting weights on the master, and copies them to every rank. All ranks call it together."""
    model, cluster = trainer.model, trainer.cluster
    if cluster.is_master and model.config.model.pretrained:
        _load_pretrained(model, model.config.model.pretrained)
    elif cluster.is_master and model.config.model.generator.model == "plain_unet":
        _start_at_medians(model, trainer.data_loader)
    if cluster.is_master and (frozen := frozen_in(model.networks.values())):
        fill(frozen, lambda: RESNET18.find(model.config.model.features), _some_images(trainer.data_loader))
    if cluster.size > 1:
        for network in model.networks.values():
            network.set_weights(cluster.broadcast(network.get_weights() if cluster.is_master else None))


def _start_at_medians(model: BaseModel, loader: BaseDataLoader) -> None:
    samples = [loader.sample(index) for index in range(16)]
    for name in model.exports.keys() & {"a2b", "b2a"}:
        targets = np.stack([sample[name[-1]] for sample in samples])
        network, medians = model.exports[name], np.median(targets.reshape(-1, targets.shape[-1]), axis=0)
        start_at(network, np.append(medians, 0 * medians) if predicts_its_error(network) else medians)


def _some_images(loader: BaseDataLoader) -> Iterator[np.ndarray]:
    """Yields batches of training images of both domains: 96 images, or fewer if they are large."""
    size = np.clip(12 * 128**2 // math.prod(loader.config.dataset.crop), 1, 12)
    for indices in np.arange(4 * size).reshape(4, size):
        samples = [loader.sample(int(index)) for index in indices]
        yield from (np.stack([sample[domain] for sample in samples]) for domain in "ab")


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
