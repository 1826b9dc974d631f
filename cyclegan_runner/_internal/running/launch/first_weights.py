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
from cyclegan_runner._internal.running.launch.pretrained import TORCH_SUFFIXES, checkpoint_in
from cyclegan_runner._internal.services.downloads.hub import RESNET18
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner._internal.services.runs import state as named
from cyclegan_runner._internal.services.runs.checkpoint import Checkpoint
from cyclegan_runner._internal.services.runs.find_model import find_model, find_models
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner._internal.training.frozen_weights import fill, frozen_in
from cyclegan_runner._internal.training.second_input import SecondInput, hold
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.base_model import BaseModel
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.models.faithful import Faithful
from cyclegan_runner.models.neighbours import Neighbours
from cyclegan_runner.models.plain_unet import start_at
from cyclegan_runner.models.regression import Regression
from cyclegan_runner.utils.errors import UsageError


def first_weights(trainer: BaseTrainer) -> None:
    """Sets a fresh run's starting weights on the master, and copies them to every rank. All ranks call it together."""
    model, cluster = trainer.model, trainer.cluster
    if cluster.is_master and isinstance(model, Faithful):
        model.start_from(*_many_crops(trainer.data_loader))
    elif cluster.is_master and model.config.model.generator.model == "plain_unet" and not model.config.model.pretrained:
        _start_at_medians(model, trainer.data_loader)
    if cluster.is_master:
        _hold_references(model, trainer.data_loader)
    if cluster.is_master and model.config.model.pretrained:
        _load_pretrained(model, model.config.model.pretrained)
    if cluster.is_master and (frozen := frozen_in(model.networks.values())):
        fill(frozen, lambda: RESNET18.find(model.config.model.features), _some_images(trainer.data_loader))
    if cluster.is_master and isinstance(model, Neighbours):  # It needs the frozen network.
        model.start_from(*_many_crops(trainer.data_loader))
    if cluster.size > 1:
        for network in model.networks.values():
            network.set_weights(cluster.broadcast(network.get_weights() if cluster.is_master else None))


def _hold_references(model: BaseModel, loader: BaseDataLoader) -> None:
    """Gives each generator that takes a reference picture a training picture of its target domain, as its default."""
    for name in model.exports.keys() & {"a2b", "b2a"}:
        if (second := SecondInput.of(model.exports[name])) and second.kind == "reference":
            picture = middle_slice(loader.sample(0)[name[-1]])
            hold(model.exports[name], resample(picture, Region.of(picture.shape[:2]), second.shape[:2]))


def _start_at_medians(model: BaseModel, loader: BaseDataLoader) -> None:
    samples = [loader.sample(index) for index in range(16)]
    for name in model.exports.keys() & {"a2b", "b2a"}:
        targets = np.stack([sample[name[-1]] for sample in samples])
        if model.config.model.generator.adds_input and isinstance(model, Regression):
            targets -= np.stack([sample[name[0]] for sample in samples])
        network, medians = model.exports[name], np.median(targets.reshape(-1, targets.shape[-1]), axis=0)
        start_at(network, np.append(medians, 0 * medians) if predicts_its_error(network) else medians)


def _many_crops(loader: BaseDataLoader) -> tuple[np.ndarray, np.ndarray]:
    """Returns enough training crops of both domains to measure their values."""
    count = np.clip(2**21 // math.prod(loader.config.dataset.patch), 16, 1024)
    samples = [loader.sample(index) for index in range(count)]
    return np.stack([sample["a"] for sample in samples]), np.stack([sample["b"] for sample in samples])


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
            _assign(_generator_in(file, name).get_weights(), model.exports[name], file)
        log.info("Starting from %s", ", ".join(f"{name}: {file}" for name, file in pretrained.items()))
    elif checkpoint := checkpoint_in(pretrained):
        _load_checkpoint(model, checkpoint)
    else:
        _load_pretrained(model, {name: str(file) for name, file in find_models(pretrained).items()})


def _load_checkpoint(model: BaseModel, checkpoint: Checkpoint) -> None:
    """Loads the networks of the same names. Another method's discriminator may not fit, and then starts anew."""
    stored, loaded = named.under("weights", checkpoint.arrays("weights")), []
    is_same_method = checkpoint.document("config")["model"]["structure"] == model.config.model.structure
    for name, network in model.networks.items():
        own = {int(number): array for number, array in named.under(name, stored).items() if number.isdecimal()}
        arrays = [own[number] for number in sorted(own)]
        must_fit = is_same_method and name not in model.first_updates  # Other data may have other classes.
        if arrays and (must_fit or name in model.exports or _fit(arrays, network)):
            _assign(arrays, network, str(checkpoint.path))
            loaded.append(name)
    if not loaded:
        raise UsageError(f"model.pretrained: {checkpoint.path} has none of the networks {', '.join(model.networks)}.")
    log.info("Starting from the weights of %s: %s", checkpoint.path, ", ".join(loaded))


def _generator_in(file: str, name: str) -> keras.Model:
    if file.endswith(TORCH_SUFFIXES):
        return import_generator(Path(file)).network
    return load_model(*find_model(file, None if os.path.isfile(file) else name)).network


def _fit(arrays: list[np.ndarray], network: keras.Model) -> bool:
    return [array.shape for array in arrays] == [tuple(weight.shape) for weight in network.weights]


def _assign(arrays: list[np.ndarray], network: keras.Model, source: str) -> None:
    if not _fit(arrays, network):  # The plan has refused the keys of built-in networks already.
        raise UsageError(
            f"the weights of model.pretrained ({source}) do not fit the networks. Set model.structure, "
            "model.generator.model and their options as they were in its run, with the same code."
        )
    network.set_weights(arrays)
