"""Refuses an unknown method, loader or network, and settings that cannot work together."""

import operator

from cyclegan_runner._internal.ground.config.methods import (
    CHOICES,
    METHODS,
    NETWORKS,
    generator_named,
    method_named,
    uses_frozen_features,
)
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


def check_names(config: Config) -> None:
    for key, known in CHOICES.items():
        name = operator.attrgetter(key)(config)
        if name not in known and not is_plugin(name):
            raise UsageError(
                f"{key} is {name!r}, which is unknown.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or give your own as file.py:name."
            )
    if method_named(config.model.structure).needs_pairs and config.dataset.data_loader.type == "cyclegan":
        raise UsageError(f"{config.model.structure} needs pairs of images. Set dataset.data_loader.type=paired.")
    generator = config.model.generator.model
    if (method := generator_named(generator).only_for) and config.model.structure in METHODS.keys() - {method}:
        raise UsageError(f"model.generator.model: {generator} is only for model.structure: {method}. Set that too.")
    if method_named(structure := config.model.structure).needs_generator not in (None, generator):
        raise UsageError(f"{structure} needs its own generator, and not {generator}. Remove model.generator.model.")
    seen = config.model.generator.stages if generator == "painter" else 3
    judges_deeper = config.model.discriminator.model == "painter" and config.model.discriminator.stages > seen
    if judges_deeper and generator_named(generator).uses_frozen_features:
        raise UsageError(f"the generator's frozen network has {seen} stages. Set model.discriminator.stages={seen}.")
    if config.model.generator.keep_weight:
        _check_masks(config)
    if config.dataset.depth:
        _check_slabs(config)
    if not config.dataset.is_3d and (config.model.generator.depth_strides or config.model.discriminator.depth_strides):
        raise UsageError("depth_strides is for 3-D networks. Give dataset.image_size three numbers, or leave it out.")
    _check_pairs(config)


def _check_masks(config: Config) -> None:
    dataset, structure = config.dataset, config.model.structure
    if dataset.channels_of("a") != dataset.channels_of("b"):
        raise UsageError(
            "masks and model.generator.keep_weight compare output with input, so dataset.channels must be equal."
        )
    is_built_in = structure in METHODS and not is_plugin(dataset.data_loader.type)
    if is_built_in and not (dataset.masks_a or (dataset.masks_b and "dataset.masks_b" in METHODS[structure].keys)):
        raise UsageError(f"model.generator.keep_weight needs masks, and {structure} has none. Set dataset.masks_a.")


def _check_slabs(config: Config) -> None:
    dataset, model, method = config.dataset, config.model, method_named(config.model.structure)
    cause = "dataset.image_size with three numbers" if dataset.is_3d else "dataset.neighbours"
    if dataset.is_3d and dataset.neighbours:
        raise UsageError(f"dataset.neighbours is for 2.5-D, and {cause} for 3-D. Set only one.")
    if model.structure in METHODS and not method.takes_slabs:
        able = ", ".join(name for name, each in METHODS.items() if each.takes_slabs)
        raise UsageError(f"{model.structure} works on flat images, so it cannot take {cause}. These can: {able}.")
    if model.diffaugment or uses_frozen_features(config):
        raise UsageError(f"model.diffaugment and the pretrained networks are for flat images, and not for {cause}.")
    if dataset.is_3d and model.structure in METHODS:
        _check_3d_network(config, "model.generator", "blocks")
        if method.is_adversarial:
            _check_3d_network(config, "model.discriminator", "layers")
            if model.discriminator.spectral_norm or model.discriminator.downsample == "blur":
                raise UsageError("a 3-D discriminator has no spectral_norm, and no downsample: blur. Leave them out.")


def _check_3d_network(config: Config, section: str, levels: str) -> None:
    settings, rows = operator.attrgetter(section)(config), NETWORKS[section]
    if is_plugin(settings.model):
        return
    if not rows[settings.model].has_3d_form:
        able = " or ".join(name for name, row in rows.items() if row.has_3d_form)
        raise UsageError(f"{section}.model: {settings.model} has no 3-D form. Take {able}, or dataset.neighbours.")
    if not 0 < len(settings.depth_strides) == getattr(settings, levels):
        raise UsageError(f"{section}.depth_strides needs a number for each of its {levels}, and at least one.")


def _check_pairs(config: Config) -> None:
    dataset, loader = config.dataset, config.dataset.data_loader.type
    if config.model.align and loader != "paired":
        raise UsageError("model.align registers the pairs of dataset.data_loader.type: paired, and this run has none.")
    if dataset.regions and loader == "cyclegan":
        raise UsageError("dataset.regions is for paired data. To protect parts of unpaired images, set masks_a.")
    if config.model.structure != "cyclegan" or is_plugin(loader):
        return
    if bool(dataset.pairs_a) != bool(dataset.pairs_b):
        raise UsageError("dataset.pairs_a and dataset.pairs_b go together. Set both.")
    if (dataset.pairs_a or config.model.generator.pair_weight) and loader == "paired":
        raise UsageError("dataset.pairs_a and pair_weight add pairs to unpaired data, and this run's data is paired.")
