"""Collects the built-in methods. Each module beside this one may have a dict `BUILT_IN`, and a `MethodKeys` class."""

import importlib
import pkgutil

from cyclegan_runner._internal.ground import methods
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys, OpaqueMethod

_MODULES = [
    importlib.import_module(name)
    for _, name, _ in pkgutil.iter_modules(methods.__path__, f"{methods.__name__}.")
    if name != __name__
]
METHODS: dict[str, Method] = {
    name: row for module in _MODULES for name, row in vars(module).get("BUILT_IN", {}).items()
}
METHOD_KEYS = tuple(MethodKeys.__subclasses__())


def built_in_method(structure: object) -> Method:
    """Returns the method of that name. It loads no plugin: for one of those, see `registry.method_of`."""
    return METHODS.get(str(structure)) or OpaqueMethod(structure)
