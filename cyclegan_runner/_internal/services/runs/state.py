"""Gives Keras variables the names that a checkpoint stores them under, and assigns stored arrays back to them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.services.runs.checkpoint import Arrays
from cyclegan_runner.utils.errors import UsageError

if TYPE_CHECKING:
    import keras

Variables = dict[str, "keras.Variable"]


def numbered(prefix: str, variables: Iterable["keras.Variable"]) -> Variables:
    """Names variables by their position, since Keras's automatic names depend on what else was built before."""
    return {f"{prefix}/{index:03d}": variable for index, variable in enumerate(variables)}


def weights_of(networks: Mapping[str, "keras.Model"]) -> Variables:
    """Returns the networks' weights, by names such as `a2b/000`."""
    return {key: v for name, network in networks.items() for key, v in numbered(name, network.weights).items()}


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in named.items()}


def under(prefix: str, state: Arrays) -> Arrays:
    """Returns the arrays whose names start with `prefix/`, with that prefix removed."""
    return {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}


def assign_all(variables: Variables, stored: Arrays, what: str) -> None:
    """Assigns the stored arrays to the variables. Unless all names and shapes match, it raises and assigns none."""
    for key in sorted(variables.keys() | stored.keys()):
        wanted = tuple(variables[key].shape) if key in variables else "absent"
        found = stored[key].shape if key in stored else "absent"
        if wanted != found:
            raise UsageError(
                f"{what} do not fit the networks: {key} is {found} there, and {wanted} here. "
                "Use the model settings and code that they were made with."
            )
    for key, variable in variables.items():
        variable.assign(stored[key])
