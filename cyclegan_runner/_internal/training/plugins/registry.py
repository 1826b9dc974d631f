"""Turns the names in a config into objects: built-in ones, or a plugin's."""

import functools
import operator
import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config.methods import CHOICES, METHODS
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.training.plugins.loading import load_plugin
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.utils.schema import Config, Plugin

if TYPE_CHECKING:
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer


def named_by(config: Config, key: str) -> Any:
    """The class or function that one of the keys in `CHOICES` names."""
    name = operator.attrgetter(key)(config)
    return load_plugin(name, key) if is_plugin(name) else _built_in(CHOICES[key][name])


def with_options(key: str, plugins: Mapping[str, Plugin]) -> dict[str, Any]:
    """Each plugin in a key such as `model.losses`, with its options bound."""
    return {
        name: functools.partial(load_plugin(plugin.use, f"{key}.{name}.use"), **plugin.options)
        for name, plugin in plugins.items()
    }


def make_loader(config: Config, connect: Callable[[], object] = lambda: None) -> BaseDataLoader:
    """`connect` sets up the devices. It is called before a plugin's loader is made, which may use TensorFlow."""
    if is_plugin(config.dataset.data_loader.type):
        connect()
    loader: BaseDataLoader = named_by(config, "dataset.data_loader.type")(config)
    return loader


def make_model(config: Config, loader: BaseDataLoader | None) -> tuple["BaseModel", "type[BaseTrainer[Any]]"]:
    """The method's model with seeded weights, and its trainer's class. Only a plugin method needs the loader."""
    import keras

    from cyclegan_runner._internal.training.memory import build_if_it_fits
    from cyclegan_runner.models.slices import over_slices
    from cyclegan_runner.models.translator import Parts

    keras.utils.set_random_seed(config.exp.seed)
    method = named_by(config, "model.structure")
    if is_plugin(config.model.structure):
        model, trainer_class = method(config, loader)
        return model, trainer_class

    def builder(section: str) -> Callable[..., keras.Model]:
        build = functools.partial(build_if_it_fits, config, section, named_by(config, f"model.{section}.model"))
        return functools.partial(over_slices, build, config.dataset.depth) if config.dataset.neighbours else build

    parts = Parts(builder("generator"), builder("discriminator"), with_options("model.losses", config.model.losses))
    return method(config, parts), _built_in(METHODS[config.model.structure].trainer)


def _built_in(reference: str) -> Any:
    return pkgutil.resolve_name(f"cyclegan_runner.{reference}")
