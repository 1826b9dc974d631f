"""Joins the folds' generators into one network, so that all that runs or exports a model takes an ensemble too."""

import keras

from cyclegan_runner._internal.training.closing import closed
from cyclegan_runner._internal.training.expected_error import hiding_second_half, predicts_its_error, with_both_halves
from cyclegan_runner._internal.training.second_input import SecondInput, held, opened


def ensemble_of(networks: list[keras.Model], are_labels: bool) -> keras.Model:
    """Returns a network that gives their mean or, of label maps, their median. It renames their layers."""
    if not are_labels and all(map(predicts_its_error, networks)):  # The expected errors are averaged too.
        return hiding_second_half(ensemble_of(list(map(with_both_halves, networks)), are_labels))
    image = keras.Input(networks[0].input_shape[1:])
    second = SecondInput.of(networks[0])
    inputs = [image, keras.Input(second.shape, name=second.kind)] if second else image
    members = list(map(opened, networks))
    for number, network in enumerate(members, start=1):
        _rename(network, f"fold{number}_")
    results = [network(inputs) for network in members]
    if are_labels:  # The mean of two classes may be a third.
        result = keras.ops.sort(keras.ops.stack(results, axis=-1), axis=-1)[..., len(results) // 2]
    else:
        result = keras.layers.Average()(results)
    ensemble = keras.Model(inputs, result, name="ensemble")
    return closed(ensemble, *held(networks[0])) if second else ensemble


def _rename(operation: keras.Operation, prefix: str) -> None:
    """Nested networks are flattened when they run, and then no two of their layers may have one name."""
    if not (operation.name.startswith(prefix) or isinstance(operation, keras.layers.InputLayer)):
        operation.name = prefix + operation.name
    for inner in getattr(operation, "operations", getattr(operation, "layers", ())):
        _rename(inner, prefix)
