"""Warns of settings that are allowed, but probably a mistake: keys that nothing reads, and scores that flatter."""

import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import defaults_for
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.validation import all_keys
from cyclegan_runner._internal.ground.methods.method import Method, OpaqueMethod
from cyclegan_runner._internal.ground.methods.networks import NETWORKS, uses_frozen_features
from cyclegan_runner._internal.ground.methods.table import METHODS
from cyclegan_runner.utils.schema import Config

_METHOD_KEYS = {key for method in METHODS.values() for key in method.keys}

# key: (switch, choices). The key is read only if the config's value for `switch` is one of `choices`.
_CONDITIONS: dict[str, tuple[str, list[Any]]] = {
    **{
        f"{section}.{key}": (f"{section}.model", [name for name in rows if key in rows[name].keys])
        for section, rows in NETWORKS.items()
        for row in rows.values()
        for key in row.keys
    },
    "model.generator.options": ("model.generator.model", []),
    "model.discriminator.options": ("model.discriminator.model", []),
    "dataset.data_loader.options": ("dataset.data_loader.type", []),
    "dataset.data_loader.random_fit": ("dataset.data_loader.fit_resize", [True]),
    "trainer.label_smoothing": ("model.gan_loss", ["lsgan", "cross_entropy"]),
    "trainer.lr_schedule": ("trainer.use_lr_decay", [True]),
    "trainer.lr_step_epochs": ("trainer.lr_schedule", ["step"]),
    "trainer.lr_step_factor": ("trainer.lr_schedule", ["step"]),
    "trainer.average_decay": ("trainer.average", ["ema"]),
    "trainer.average_start_epoch": ("trainer.average", ["ema", "swa"]),
}
_ADVERSARIAL = (
    *(f"model.{key}" for key in ("discriminator.", "gan_loss", "diffaugment")),
    *(f"trainer.{key}" for key in ("gen_steps", "dis_steps", "label_smoothing")),
)


def keys_without_effect(config: Config, method: Method) -> dict[str, str]:
    """Returns a warning for each key that is set although the chosen method and networks never read it."""
    warnings = {}
    for key in _changed_keys(config, method):
        if key in _CONDITIONS:
            switch, readers = _CONDITIONS[key]
            choice = operator.attrgetter(switch)(config)
            if choice not in readers and not is_plugin(choice):
                warnings[key] = f"{key} has no effect with {switch}: {choice}."
        generator = config.model.generator
        if key == "model.generator.variety_weight" and not (generator.noise or is_plugin(generator.model)):
            warnings[key] = f"{key} has no effect with model.generator.noise: 0."
        if isinstance(method, OpaqueMethod):
            continue
        is_of_another_method = key in _METHOD_KEYS and key not in method.keys
        is_for_a_plugin = key == "model.options" and not is_plugin(config.model.structure)
        if is_of_another_method or is_for_a_plugin or (key.startswith(_ADVERSARIAL) and not method.is_adversarial):
            warnings[key] = f"{key} has no effect with model.structure: {config.model.structure}."
        if key == "dataset.slice_spacing" and not config.dataset.depth:
            warnings[key] = f"{key} has no effect without dataset.neighbours or a 3-D dataset.image_size."
        if key.startswith("dataset.pairs_") and not config.model.generator.pair_weight:
            warnings.setdefault(key, f"{key} has no effect with model.generator.pair_weight: 0.")
        if key.startswith("dataset.masks_") and not config.model.generator.keep_weight:
            warnings.setdefault(key, f"{key} has no effect with model.generator.keep_weight: 0.")
        if key == "model.features" and not uses_frozen_features(config, method):
            warnings[key] = f"{key} has no effect unless a network or a loss uses frozen features."
    return warnings


def _changed_keys(config: Config, method: Method) -> Iterator[str]:
    """Yields the keys whose values are not the defaults for this config."""
    defaults = defaults_for(config, method)
    for key, field in all_keys():
        if not key.startswith("tracking.") and operator.attrgetter(key)(config) != tree.get(
            defaults, key, field.default
        ):
            yield key


def flattering_scores(config: Config, method: Method) -> Iterator[str]:
    """Yields a warning for each score that comes from a network like the one that the model was trained to fool."""
    if not uses_frozen_features(config, method) or not config.evaluation.features:
        return
    if Path(config.model.features).resolve() == Path(config.evaluation.features).resolve():
        yield (
            "model.features and evaluation.features are the same network, and scores from the network that a model "
            "was trained against flatter it. Keep a ResNet-18 for the first, and DINOv2 for the second."
        )
    if config.evaluation.inception:
        yield (
            "fid and kid flatter this model: it is trained against a network that, like Inception, learnt ImageNet's "
            "classes (Kynkäänniemi et al. 2023). Report kid_dinov2 beside them."
        )
