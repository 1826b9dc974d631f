"""--print-config and --print-model. Neither writes a file."""

import sys

from dotmap import DotMap

from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.request import ONE_DEVICE
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.running.launch.plan import plan
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model


def print_config(config: DotMap) -> None:
    settings = plan(request_of(config)).config.model_dump(mode="json")
    sys.stdout.buffer.write(to_yaml(settings).encode())  # UTF-8 in any locale.


def print_model(config: DotMap) -> None:
    planned = plan(request_of(config))
    planned.refuse_if_absurd()
    settings = planned.request.filled_in("trainer", **ONE_DEVICE).config
    connect(False, 1, True)
    model, _ = make_model(settings, make_loader(settings) if is_plugin(settings.model.structure) else None)
    for name, network in model.networks.items():
        network.name = name
        network.summary()
    for name, network in model.networks.items():
        print(f"{name}: {network.count_params():,} parameters")
