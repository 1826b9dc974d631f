"""--print-config and --print-model. Neither writes a file."""

import sys

from dotmap import DotMap

from cyclegan_runner._internal.cluster.connect import connect
from cyclegan_runner._internal.config.plugins import is_plugin
from cyclegan_runner._internal.config.syntax import to_yaml
from cyclegan_runner._internal.launch.plan import find_checkpoint, folder_of
from cyclegan_runner._internal.launch.resume_config import resumed_config
from cyclegan_runner.model_trainer_builder import _build_model, _check_names, _load_data
from cyclegan_runner.utils.config import typed
from cyclegan_runner.utils.schema import Config


def print_config(config: DotMap) -> None:
    sys.stdout.buffer.write(to_yaml(_resolved(config).model_dump(mode="json")).encode())  # UTF-8 in any locale.


def print_model(config: DotMap) -> None:
    settings = _resolved(config)
    settings = settings.model_copy(
        update={"trainer": settings.trainer.model_copy(update={"use_horovod": False, "n_gpus": 1})}
    )
    connect(False, 1, True)
    model, _ = _build_model(settings, _load_data(settings, cpu=True) if is_plugin(settings.model.structure) else None)
    for name, network in model.networks.items():
        network.name = name
        network.summary()
    for name, network in model.networks.items():
        print(f"{name}: {network.count_params():,} parameters")


def _resolved(config: DotMap) -> Config:
    settings, request = typed(config), config["_request"]
    if checkpoint := find_checkpoint(folder_of(settings), request.checkpoint):
        settings, _, _ = resumed_config(checkpoint, settings, request)
    _check_names(settings)
    return settings
