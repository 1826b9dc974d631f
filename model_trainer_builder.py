"""The one place that turns the config's names into classes, and assembles a trainer from them.

TensorFlow is imported late, so that mistakes are reported at once and devices are chosen before it starts.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from dotmap import DotMap

from cyclegan_runner._internal.cluster.connect import connect
from cyclegan_runner._internal.cluster.devices import run_passes_side_by_side
from cyclegan_runner._internal.config.plugins import is_plugin, load_plugin
from cyclegan_runner._internal.launch.plan import Start, folder_of, settle
from cyclegan_runner._internal.old_names import hand_over
from cyclegan_runner.utils.config import typed
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config, Plugin

if TYPE_CHECKING:
    from cyclegan_runner._internal.evaluation.scorer import Scorer
    from cyclegan_runner.base.base_data_loader import BaseDataLoader
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer
    from cyclegan_runner.base.callback import Callback
    from cyclegan_runner.models.translator import Parts

__all__ = ["build_model_and_trainer", "get_data_loader"]

_BUILT_IN = {
    "dataset.data_loader.type": {
        "cyclegan": "data_loader.cyclegan_dataloader:CycleGanDataLoader",
        "paired": "data_loader.paired_dataloader:PairedDataLoader",
    },
    "model.structure": {
        "cyclegan": "models.cyclegan:CycleGan",
        "cut": "models.cut:Cut",
        "fastcut": "models.cut:FastCut",
        "pix2pix": "models.pix2pix:Pix2Pix",
    },
    "model.generator.model": {name: f"models.networks:{name}" for name in ("resnet", "light", "unet")},
    "model.discriminator.model": {"patchgan": "models.networks:patchgan"},
}


def get_data_loader(config: DotMap) -> "BaseDataLoader":
    """The loader that `dataset.data_loader.type` names."""
    settle(config)
    return _load_data(typed(config), config["_request"].cpu)


def build_model_and_trainer(config: DotMap, data_loader: "BaseDataLoader") -> tuple["BaseModel", "BaseTrainer[Any]"]:
    """The method that `model.structure` names, at its starting state. Nothing is written until `trainer.train()`."""
    start = settle(config)
    settings = typed(config)
    cluster = _connect(settings, start.request.cpu)
    if settings.model.structure == "cyclegan" and not cluster.on_gpu:
        run_passes_side_by_side(2)  # One for each direction.
    with cluster.scope():
        model, trainer_class = _build_model(settings, data_loader)
    trainer = trainer_class(model, data_loader, cluster)
    _prepare(trainer, start)
    return model, trainer


def _connect(config: Config, cpu: bool) -> Any:
    horovod = config.trainer.use_horovod
    return connect(horovod, 1 if horovod else config.trainer.n_gpus, cpu)


def _check_names(config: Config) -> None:
    for key, known in _BUILT_IN.items():
        name = functools.reduce(getattr, key.split("."), config)
        if name not in known and not is_plugin(name):
            raise UsageError(
                f"{key} is {name!r}, which is unknown.{did_you_mean(str(name), known)} "
                f"Choose from {', '.join(known)}, or give your own as file.py:name."
            )
    if config.model.structure == "pix2pix" and config.dataset.data_loader.type == "cyclegan":
        raise UsageError("pix2pix needs pairs of images. Set dataset.data_loader.type=paired.")


def _resolve(key: str, name: str) -> Any:
    if is_plugin(name):
        return load_plugin(name, key)
    module, attribute = _BUILT_IN[key][name].split(":")
    return getattr(importlib.import_module(f"cyclegan_runner.{module}"), attribute)


def _plugins(key: str, plugins: "dict[str, Plugin] | Any") -> dict[str, Any]:
    return {
        name: functools.partial(load_plugin(plugin.use, f"{key}.{name}.use"), **plugin.options)
        for name, plugin in plugins.items()
    }


def _load_data(config: Config, cpu: bool) -> "BaseDataLoader":
    _check_names(config)
    name = config.dataset.data_loader.type
    if is_plugin(name):  # Its file may import TensorFlow.
        _connect(config, cpu)
    loader: BaseDataLoader = _resolve("dataset.data_loader.type", name)(config)
    return loader


def _build_model(config: Config, data_loader: "BaseDataLoader | None") -> tuple["BaseModel", "type[BaseTrainer[Any]]"]:
    import keras

    from cyclegan_runner.trainers.cyclegan_trainer import CycleGanTrainer
    from cyclegan_runner.trainers.one_way_trainer import OneWayTrainer

    _check_names(config)
    keras.utils.set_random_seed(config.exp.seed)
    structure = config.model.structure
    method = _resolve("model.structure", structure)
    if is_plugin(structure):
        model, trainer_class = method(config, data_loader)
        return model, trainer_class
    return method(config, _parts(config)), CycleGanTrainer if structure == "cyclegan" else OneWayTrainer


def _parts(config: Config) -> "Parts":
    from cyclegan_runner.models.translator import Parts

    generator, discriminator = config.model.generator, config.model.discriminator
    return Parts(
        generator=functools.partial(_resolve("model.generator.model", generator.model), generator),
        discriminator=functools.partial(_resolve("model.discriminator.model", discriminator.model), discriminator),
        losses=_plugins("model.losses", config.model.losses),
    )


def _scorer(trainer: "BaseTrainer[Any]") -> "Scorer":
    from cyclegan_runner._internal.evaluation.scorer import Direction, TranslationScorer, ValidationScorer
    from cyclegan_runner.models.translator import Translator

    config, model, loader = trainer.config, trainer.model, trainer.data_loader
    columns = loader.held_out("val") or loader.held_out("test")
    metrics = _plugins("evaluation.metrics", config.evaluation.metrics)
    if not isinstance(model, Translator):
        if metrics:
            raise UsageError("evaluation.metrics scores translations. Return this model's scores from its validate().")
        return ValidationScorer(config, trainer.cluster, columns, model.validate)
    directions = {name: Direction(net, model.generators.get(name[::-1])) for name, net in model.generators.items()}
    return TranslationScorer(config.evaluation, trainer.cluster, columns, directions, loader.paired, metrics)


def _prepare(trainer: "BaseTrainer[Any]", start: Start) -> None:
    """Gives the trainer its callbacks, in the order that they run, and its starting state."""
    from cyclegan_runner._internal.callbacks import assembly as ours

    config, cluster = trainer.config, trainer.cluster
    run = folder_of(config)

    def runs_here(callback: "Callback | type[Callback]") -> bool:
        return callback.every_rank or cluster.is_master

    factories = _plugins("trainer.callbacks", config.trainer.callbacks)
    users = {name: make() for name, make in factories.items() if runs_here(make.func)}
    data = trainer.data_loader.fingerprint() if cluster.is_master else ""
    if start.checkpoint:
        ours.restore(trainer, start.checkpoint, users, data)
    else:
        ours.first_weights(trainer)
    if start.finished:
        trainer.stop_reason = "already finished"
        return

    opening, votes, board = ours.OpenRun(start), ours.Votes(run), ours.Board(run)
    callbacks = [
        opening,
        *users.values(),
        votes,
        *([ours.Profile(run)] if config.trainer.profile else []),
        ours.Samples(run, board),
        *([ours.Scores(run, _scorer(trainer), trainer)] if config.evaluation.freq else []),
        ours.Metrics(run, board),
        ours.Checkpoints(run, start, votes, users, data),
        ours.Display(run),
        ours.FinalModels(run),
        ours.Report(run),
        board,
        ours.CloseRun(opening),
    ]
    trainer.callbacks = [callback for callback in callbacks if runs_here(callback)]


hand_over(__name__)
