"""Variables to named arrays, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras

from cyclegan_runner.base.callback import State
from cyclegan_runner.utils.errors import UsageError

Variables = dict[str, keras.Variable]


def numbered(prefix: str, variables: Iterable[keras.Variable]) -> Variables:
    """By position, since Keras's automatic names depend on what else the process has built."""
    return {f"{prefix}/{index:03d}": variable for index, variable in enumerate(variables)}


def weights_of(networks: Mapping[str, keras.Model]) -> Variables:
    return {key: v for name, network in networks.items() for key, v in numbered(name, network.weights).items()}


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in named.items()}


def under(prefix: str, state: State) -> State:
    return {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}


def assign_all(variables: Variables, stored: State, what: str) -> None:
    """Assigns nothing unless the two match exactly."""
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
