"""Trains and uses image-to-image models: CycleGAN, CUT, pix2pix, regression and your own.

    import cyclegan_runner as cr

    run = cr.train("horse2zebra", {"trainer.batch_size": 4}, chkpt="auto")
    pixels = cr.load(run, "a2b")("horse.jpg")
    scores = cr.evaluate(run)

Importing this is quick: TensorFlow loads when something needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.short_names import enable_short_names
from cyclegan_runner._internal.ground.system.host import allow_utf8_names, require_linux
from cyclegan_runner._internal.ground.system.project import VERSION

if TYPE_CHECKING:
    from cyclegan_runner._internal.entry.api.comparing import compare, report
    from cyclegan_runner._internal.entry.api.export import export
    from cyclegan_runner._internal.entry.api.run import Run, evaluate, load, open_run
    from cyclegan_runner._internal.entry.api.training import train
    from cyclegan_runner._internal.ground.methods.method import Method
    from cyclegan_runner._internal.ground.methods.recipe import Situation
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
    from cyclegan_runner._internal.services.pictures.single import ImageError, read_image
    from cyclegan_runner.base.base_data_loader import BaseDataLoader
    from cyclegan_runner.base.base_model import BaseModel
    from cyclegan_runner.base.base_trainer import BaseTrainer
    from cyclegan_runner.base.callback import Callback
    from cyclegan_runner.models.translator import Translator
    from cyclegan_runner.utils.errors import RunError, UsageError
    from cyclegan_runner.utils.schema import Config

__version__ = VERSION
__all__ = [
    "BaseDataLoader",
    "BaseModel",
    "BaseTrainer",
    "Callback",
    "Cluster",
    "Config",
    "ImageError",
    "ImageTranslator",
    "Method",
    "Run",
    "RunError",
    "Situation",
    "Translator",
    "UsageError",
    "compare",
    "evaluate",
    "export",
    "load",
    "main",
    "open_run",
    "read_image",
    "report",
    "train",
]

_MODULES = {
    "train": "_internal.entry.api.training",
    "Run": "_internal.entry.api.run",
    "open_run": "_internal.entry.api.run",
    "load": "_internal.entry.api.run",
    "evaluate": "_internal.entry.api.run",
    "compare": "_internal.entry.api.comparing",
    "report": "_internal.entry.api.comparing",
    "export": "_internal.entry.api.export",
    "ImageError": "_internal.services.pictures.single",
    "read_image": "_internal.services.pictures.single",
    "BaseDataLoader": "base.base_data_loader",
    "Callback": "base.callback",
    "Config": "utils.schema",
    "Method": "_internal.ground.methods.method",
    "Situation": "_internal.ground.methods.recipe",
    "RunError": "utils.errors",
    "UsageError": "utils.errors",
}
_MODULES_WITH_TENSORFLOW = {
    "BaseModel": "base.base_model",
    "BaseTrainer": "base.base_trainer",
    "Cluster": "_internal.services.cluster.cluster",
    "ImageTranslator": "_internal.results.inference.translator",
    "Translator": "models.translator",
}


def main() -> int:
    """Runs the `cyclegan-runner` command on `sys.argv`, and returns its exit status."""

    from cyclegan_runner.__main__ import main as run

    return run()


def _import_on_first_use(name: str) -> Any:
    if name in __all__ and not name.endswith("Error"):
        require_linux()
    if name in _MODULES_WITH_TENSORFLOW:
        from cyclegan_runner._internal.services.cluster.devices import load_tensorflow

        load_tensorflow()
    elif name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{(_MODULES | _MODULES_WITH_TENSORFLOW)[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__ = _import_on_first_use

enable_short_names()
allow_utf8_names()
