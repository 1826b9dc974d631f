"""Turns the names in a config into objects: built-in ones, or a plugin's."""

import functools
import operator
import pkgutil
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config.combinations import CHOICES
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import Request
from cyclegan_runner._internal.ground.methods.method import Method, OpaqueMethod
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.training.plugins.loading import load_plugin, method_of
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.utils.schema import Config, Plugin

if TYPE_CHECKING:
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer


def named_by(config: Config, key: str) -> Any:
    """Returns the class or function that one of the keys in `CHOICES` names."""
    name = operator.attrgetter(key)(config)
    return load_plugin(name, key) if is_plugin(name) else _built_in(CHOICES[key][name])


def planned_method(request: Request) -> Method:
    """Returns the request's method, for a launch that has not yet chosen its devices."""
    return method_of(request.config, lambda: connect_if_free(request.config, request.cpu))


def with_options(key: str, plugins: Mapping[str, Plugin]) -> dict[str, Any]:
    """Loads each plugin in a key such as `model.losses`, with its options bound."""
    return {
        name: functools.partial(load_plugin(plugin.use, f"{key}.{name}.use"), **plugin.options)
        for name, plugin in plugins.items()
    }


def make_loader(
    config: Config, connect: Callable[[], object] = lambda: None, dataset: Dataset | None = None
) -> BaseDataLoader:
    """Makes the loader that the config names.

    A plugin's loader may use TensorFlow, so `connect` is first called to set up the devices. A built-in one takes
    the `dataset`, if the caller has listed that already.
    """
    if is_own := is_plugin(config.dataset.data_loader.type):
        connect()
    make = named_by(config, "dataset.data_loader.type")
    loader: BaseDataLoader = make(config) if is_own else make(config, dataset)
    return loader


def make_model(config: Config, loader: BaseDataLoader | None) -> tuple["BaseModel", "type[BaseTrainer[Any]]"]:
    """Builds the method's model with seeded weights, and returns it with its trainer's class.

    Only an `OpaqueMethod` needs the loader.
    """
    import keras

    from cyclegan_runner._internal.training.memory import build_if_it_fits
    from cyclegan_runner._internal.training.second_input import with_one_input
    from cyclegan_runner.models.slices import over_slices
    from cyclegan_runner.models.translator import Parts

    keras.utils.set_random_seed(config.exp.seed)
    if isinstance(method := method_of(config), OpaqueMethod):
        model, trainer_class = named_by(config, "model.structure")(config, loader)
        return model, trainer_class

    def builder(section: str) -> Callable[..., keras.Model]:
        build = functools.partial(build_if_it_fits, config, section, named_by(config, f"model.{section}.model"))
        return functools.partial(over_slices, build, config.dataset.depth) if config.dataset.neighbours else build

    generator = (
        functools.partial(with_one_input, builder("generator")) if method.predicts_values else builder("generator")
    )
    parts = Parts(generator, builder("discriminator"), with_options("model.losses", config.model.losses))
    return _built_in(method.model)(config, parts), _built_in(method.trainer)


def _built_in(reference: Any) -> Any:
    """Imports `module:name` from this package. A plugin's `Method` holds the class itself."""
    return pkgutil.resolve_name(f"cyclegan_runner.{reference}") if isinstance(reference, str) else reference
