"""Refuses an unknown method, loader or network, and settings that cannot work together."""

import operator

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.methods.method import Method, OpaqueMethod
from cyclegan_runner._internal.ground.methods.networks import (
    DISCRIMINATORS,
    NETWORKS,
    frozen_stages,
    generator_named,
    uses_frozen_features,
)
from cyclegan_runner._internal.ground.methods.table import METHODS
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config

LOADERS = {
    "cyclegan": "data_loader.cyclegan_dataloader:CycleGanDataLoader",
    "paired": "data_loader.paired_dataloader:PairedDataLoader",
}
# The keys that name code, and each one's built-in choices. Any of them may name a plugin instead.
CHOICES = {
    "dataset.data_loader.type": LOADERS,
    "model.structure": {name: method.model for name, method in METHODS.items()},
    **{f"{section}.model": {name: row.build for name, row in rows.items()} for section, rows in NETWORKS.items()},
}


def check_config(config: Config, method: Method) -> None:
    """Raises a UsageError for an unknown name, or for settings that cannot work together or with this method."""
    for key, known in CHOICES.items():
        name = operator.attrgetter(key)(config)
        if name not in known and not is_plugin(name):
            raise UsageError(
                f"{key} is {name!r}, which is unknown.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or give your own as file.py:name."
            )
    if method.needs_pairs and config.dataset.data_loader.type == "cyclegan":
        raise UsageError(f"{config.model.structure} needs pairs of images. Set dataset.data_loader.type=paired.")
    _check_networks(config)
    if is_plugin(config.model.structure) and not isinstance(method, OpaqueMethod):
        _check_options(config, method)
    if config.model.generator.keep_weight:
        _check_masks(config, method)
    if config.dataset.annotations or config.model.generator.label_weight:
        _check_annotations(config)
    if config.dataset.depth:
        _check_slabs(config, method)
    if not config.dataset.is_3d and (config.model.generator.depth_strides or config.model.discriminator.depth_strides):
        raise UsageError("depth_strides is for 3-D networks. Give dataset.image_size three numbers, or leave it out.")
    _check_pairs(config)
    check_folds(config)
    method.check(config)


def _check_networks(config: Config) -> None:
    model, generator = config.model, generator_named(config.model.generator.model)
    if generator.only_for not in (None, model.structure) and not is_plugin(model.structure):
        raise UsageError(
            f"model.generator.model: {model.generator.model} is only for model.structure: {generator.only_for}. "
            "Set that too."
        )
    seen, discriminator = frozen_stages(model.generator, generator), DISCRIMINATORS.get(model.discriminator.model)
    if generator.uses_frozen_features and discriminator and frozen_stages(model.discriminator, discriminator) > seen:
        raise UsageError(f"the generator's frozen network has {seen} stages. Set model.discriminator.stages={seen}.")


def _check_options(config: Config, method: Method) -> None:
    """Refuses a mistyped key among a plugin method's own."""
    known = tree.get(tree.nested(method.defaults), "model.options", {})
    for name in config.model.options.keys() - known.keys():
        raise UsageError(
            f"model.options.{name} is not a key of {config.model.structure}.{did_you_mean(name, known)} "
            f"Its `defaults` declare: {', '.join(known) or 'none'}."
        )


def _check_masks(config: Config, method: Method) -> None:
    dataset, structure = config.dataset, config.model.structure
    if dataset.channels_of("a") != dataset.channels_of("b"):
        raise UsageError(
            "masks and model.generator.keep_weight compare output with input, so dataset.channels must be equal."
        )
    is_known = not isinstance(method, OpaqueMethod) and not is_plugin(dataset.data_loader.type)
    if is_known and not (dataset.masks_a or (dataset.masks_b and "dataset.masks_b" in method.keys)):
        raise UsageError(f"model.generator.keep_weight needs masks, and {structure} has none. Set dataset.masks_a.")


def _check_annotations(config: Config) -> None:
    dataset, has_loss = config.dataset, config.model.generator.label_weight
    if dataset.data_loader.type == "paired" or dataset.depth:
        raise UsageError("dataset.annotations and label_weight are for flat pictures without pairs. Leave them out.")
    if is_plugin(dataset.data_loader.type) and has_loss and not dataset.classes:
        raise UsageError("with your own loader, model.generator.label_weight needs dataset.classes. Set that.")


def _check_slabs(config: Config, method: Method) -> None:
    dataset, model, is_known = config.dataset, config.model, not isinstance(method, OpaqueMethod)
    cause = "dataset.image_size with three numbers" if dataset.is_3d else "dataset.neighbours"
    if dataset.is_3d and dataset.neighbours:
        raise UsageError(f"dataset.neighbours is for 2.5-D, and {cause} for 3-D. Set only one.")
    if is_known and not method.takes_slabs:
        able = ", ".join(name for name, each in METHODS.items() if each.takes_slabs)
        raise UsageError(f"{model.structure} works on flat images, so it cannot take {cause}. These can: {able}.")
    if model.diffaugment or uses_frozen_features(config, method):
        raise UsageError(f"model.diffaugment and the pretrained networks are for flat images, and not for {cause}.")
    if dataset.is_3d and is_known:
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


def check_folds(config: Config) -> None:
    dataset = config.dataset
    if not (dataset.folds or dataset.fold):
        return
    if dataset.folds < 2 or not 1 <= dataset.fold <= dataset.folds:
        raise UsageError(
            f"there is no fold {dataset.fold} of {dataset.folds}. Leave dataset.fold and dataset.folds out, and give "
            f"{flag('folds')} a number of 2 or more."
        )
    if is_plugin(dataset.data_loader.type):
        raise UsageError("folds divide a built-in loader's cases, and your own loader has its own splits.")
    if dataset.test_fraction or dataset.splits_may_overlap:
        raise UsageError(
            "each fold tests on cases that it has not trained on. Leave out dataset.test_fraction and "
            "dataset.splits_may_overlap. To keep cases out of all folds, put them in test folders."
        )
