"""Builds the loader, the model and the trainer that a config names.

TensorFlow is imported late, so that mistakes are reported at once and devices are chosen before it starts.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dotmap import DotMap

from cyclegan_runner._internal.ground.config.editable import LAUNCH, Origin, request_of, write_back
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.methods.method import OpaqueMethod
from cyclegan_runner._internal.ground.short_names import share_with_full_name
from cyclegan_runner._internal.running.launch.launch import Launch
from cyclegan_runner._internal.running.launch.process import only_training_thread
from cyclegan_runner._internal.running.watchdog.link import Link
from cyclegan_runner._internal.services.cluster.cores import divide_cores
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model, named_by, with_options
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer

__all__ = ["build_model_and_trainer", "get_data_loader"]


def get_data_loader(config: DotMap) -> BaseDataLoader:
    """Makes the loader that `dataset.data_loader.type` names. On a resume, it holds out the same data as before.

    Args:
        config: The config, from `process_config`. The final values are written back into it.

    Raises:
        UsageError: The config or the data have a mistake.
    """
    launch = _planned_launch(config)
    loader = make_loader(launch.config, lambda: launch.cluster, launch.dataset)
    if launch.plan.split is not None:
        loader.keep_split(launch.plan.split)
    return loader


def build_model_and_trainer(config: DotMap, data_loader: BaseDataLoader) -> tuple["BaseModel", "BaseTrainer[Any]"]:
    """Builds the method that `model.structure` names, and its trainer. Nothing is written until `trainer.train()`.

    Call it before any other use of TensorFlow, so that it can choose the devices.

    Args:
        config: The config, from `process_config`. The final values are written back into it.
        data_loader: The loader, from `get_data_loader` or of your own.

    Returns:
        The model and the trainer, at their starting state: new, pretrained, or restored from a checkpoint.

    Raises:
        UsageError: The config has a mistake, or its networks do not fit the crop or the memory.

    Example:
        config = process_config("mine.yml")
        model, trainer = build_model_and_trainer(config, get_data_loader(config))
        trainer.train()
    """
    launch = _planned_launch(config, for_trainer=True)
    if launch.config.notify.private == "auto" and not _is_as_named(data_loader, launch.config):
        launch.keep_private()
    settings, cluster, method = launch.config, launch.cluster, method_of(launch.config)
    if isinstance(data_loader.config, Config) and data_loader.config.dataset != settings.dataset:
        log.warning("the loader was made with other dataset keys than the config now has, and keeps those.")
    if not cluster.on_gpu:
        divide_cores(settings, method, cluster.local_replicas)
    with only_training_thread(), cluster.scope():  # Building seeds the whole process's random generators.
        model, trainer_class = make_model(settings, data_loader)
    # An opaque method's optimizers and passes are unknown, and so is its need for memory.
    if launch.plan.is_new_config and not cluster.on_gpu and not isinstance(method, OpaqueMethod):
        from cyclegan_runner._internal.training.memory import refuse_if_step_is_too_large

        refuse_if_step_is_too_large(launch.plan.config, model)
    trainer = trainer_class(model, data_loader, cluster)
    launch.has_trainer = True
    _prepare(trainer, launch)
    return model, trainer


def start_launch(config: DotMap, link: Link | None = None, callbacks: Sequence[Callback] = ()) -> Launch:
    """Makes the launch that the builders will use for this config."""
    launch = Launch(request_of(config), link, callbacks)
    config[LAUNCH] = Origin(launch.request, config, launch)
    write_back(config, launch.request)
    return launch


def _planned_launch(config: DotMap, for_trainer: bool = False) -> Launch:
    """Returns the config's launch, and writes its final values back into the config.

    A config gets a new launch if it is a copy, has been edited, or is about to train a second time.
    """
    is_unedited, origin = request_of(config) is config[LAUNCH].request, config[LAUNCH]
    is_reusable = is_unedited and origin.config is config and not (for_trainer and origin.launch.has_trainer)
    launch: Launch = origin.launch if is_reusable else start_launch(config)
    if config[LAUNCH].request is not launch.plan.request:
        config[LAUNCH] = Origin(launch.plan.request, config, launch)
        write_back(config, launch.plan.request)
    return launch


def _is_as_named(loader: BaseDataLoader, config: Config) -> bool:
    """Whether this is the loader that the config names, on the config's data."""
    return type(loader) is named_by(config, "dataset.data_loader.type") and loader.config.dataset == config.dataset


def _prepare(trainer: "BaseTrainer[Any]", launch: Launch) -> None:
    """Gives the trainer its starting state and its callbacks."""
    from cyclegan_runner._internal.running.callbacks.assembly import all_callbacks
    from cyclegan_runner._internal.running.callbacks.checkpoints import restore
    from cyclegan_runner._internal.running.launch.first_weights import first_weights

    users = _users_callbacks(launch)
    fingerprint = trainer.data_loader.fingerprint() if trainer.cluster.is_master else ""
    if launch.plan.checkpoint:
        restore(trainer, launch.plan.checkpoint, users, fingerprint)
    else:
        first_weights(trainer)
    if launch.plan.finished:
        trainer.stop_reason = "already finished"
    else:
        trainer.callbacks = all_callbacks(trainer, launch, users, fingerprint)


def _users_callbacks(launch: Launch) -> dict[str, Callback]:
    """Returns the user's callbacks that run on this rank, by the names under which checkpoints keep their state."""
    is_master = launch.cluster.is_master
    factories = with_options("trainer.callbacks", launch.config.trainer.callbacks)
    callbacks = {name: make() for name, make in factories.items() if is_master or make.func.every_rank}
    taken = list(factories)
    for callback in launch.callbacks:
        kind = type(callback).__name__
        name = f"{kind}-{taken.count(kind) + 1}" if kind in taken else kind
        taken.append(kind)
        if is_master or callback.every_rank:
            callbacks[name] = callback
    return callbacks


share_with_full_name(__name__)
