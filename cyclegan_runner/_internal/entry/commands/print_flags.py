"""--print-config and --print-model. Neither writes a file."""

import sys

from dotmap import DotMap

from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.ground.config.request import ONE_DEVICE
from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.methods.method import OpaqueMethod
from cyclegan_runner._internal.running.launch.plan import Plan, plan
from cyclegan_runner._internal.services.cluster.connect import connect_if_free
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model


def print_config(config: DotMap) -> None:
    settings = _plan(config).config.model_dump(mode="json")
    sys.stdout.buffer.write(to_yaml(settings).encode())  # UTF-8 in any locale.


def print_model(config: DotMap) -> None:
    planned = _plan(config)
    planned.refuse_if_absurd()
    settings = planned.config.with_keys(ONE_DEVICE)
    connect_if_free(settings, cpu=True)
    model, _ = make_model(settings, make_loader(settings) if isinstance(method_of(settings), OpaqueMethod) else None)
    for name, network in model.networks.items():
        network.name = name
        network.summary()
    for name, network in model.networks.items():
        print(f"{name}: {network.count_params():,} parameters")


def _plan(config: DotMap) -> Plan:
    request = request_of(config)
    return plan(request, Dataset(request.config.dataset))
