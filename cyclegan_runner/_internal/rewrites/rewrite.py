"""Runs a Functional model with some of its layers swapped for other code, on the same variables.

Networks stay plain models of built-in layers, and are saved as such. Repeatable dropout, fast kernels, mixed
precision and tiling's fixed statistics are all *rules* that are applied here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf


@dataclass(eq=False)
class Node:
    """One call of a layer or op. `arguments` holds the symbolic tensors that it was called with."""

    op: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    output: Any
    source: "Node | None" = None  # What made its input, if it has just one.
    readers: "list[Node | None]" = field(default_factory=list)  # None stands for the model's output.

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return _tensors(self.arguments)


@dataclass(frozen=True)
class Swap:
    """Computes a node's output as `compute(x)`, where x is the input of `start`: that node, or one before it."""

    start: Node
    compute: Callable[[Any], Any]


Rule = Callable[[Node], Swap | None]
_Specs = tuple[tuple[tuple[int | None, ...], str], ...]  # Each input's shape and type.
_Plan = tuple[keras.Model, list[tuple[Node, Swap | None]]]


class Rewritten:
    """Calls a model with some of its layers swapped. For each layer, the first rule that offers a swap wins.

    Rules see the shapes of the call, so they can choose by size. Layers whose output is no longer needed are skipped.
    """

    def __init__(self, model: keras.Model, rules: Sequence[Rule]) -> None:
        if isinstance(model, keras.Sequential) and model.built:
            model = keras.Model(model.inputs[0], model.outputs[0])
        self._model = model
        self._rules = rules
        self._plans: dict[object, _Plan] = {}

    def __call__(self, inputs: Any, training: bool = False) -> Any:
        if not isinstance(self._model, keras.Function):  # A subclassed model has no graph to rewrite.
            return self._model(inputs, training=training)
        tensors = [keras.ops.convert_to_tensor(tensor) for tensor in keras.tree.flatten(inputs)]
        twin, steps = self._plan(tuple((tuple(x.shape), x.dtype.name) for x in tensors))
        values: dict[int, Any] = {}

        def store(symbols: Any, tensors: Any) -> None:
            values.update(zip(map(id, keras.tree.flatten(symbols)), keras.tree.flatten(tensors), strict=True))

        def load(symbols: Any) -> Any:
            return keras.tree.map_structure(lambda x: values[id(x)] if isinstance(x, keras.KerasTensor) else x, symbols)

        store(twin.inputs, tensors)
        for node, swap in steps:
            if swap:
                store(node.output, swap.compute(values[id(swap.start.inputs[0])]))
                continue
            args, kwargs = load(node.arguments)
            if isinstance(node.op, keras.Layer) and kwargs.get("training") is None:
                kwargs["training"] = training
            store(node.output, node.op(*args, **kwargs))
        return load(twin.output)

    def _plan(self, specs: _Specs) -> _Plan:
        if specs not in self._plans:
            with tf.init_scope():
                twin, nodes = trace(self._model, specs)
            steps: list[tuple[Node, Swap | None]] = []
            needed = set(map(id, twin.outputs))
            for node in reversed(nodes):
                if needed & set(map(id, _tensors(node.output))):
                    swap = next(filter(None, (rule(node) for rule in self._rules if len(node.inputs) == 1)), None)
                    needed |= set(map(id, (swap.start if swap else node).inputs))
                    steps.insert(0, (node, swap))
            self._plans[specs] = twin, steps
        return self._plans[specs]


def trace(model: keras.Model, specs: _Specs) -> tuple[keras.Model, list[Node]]:
    """A twin of the model that shares its layers, and its nodes in order. Nested models are laid flat."""
    nodes: list[Node] = []

    def record(op: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(op, keras.Sequential):
            x = args[0]
            for layer in op.layers:
                x = record(layer, x)
            return x
        if isinstance(op, keras.Function):
            return op._run_through_graph(args[0], call_fn=record)  # noqa: SLF001 (Keras has no public way.)
        kwargs = {name: value for name, value in kwargs.items() if name != "training" or value}
        nodes.append(Node(op, (args, kwargs), op(*args, **kwargs)))
        return nodes[-1].output

    inputs = keras.tree.pack_sequence_as(
        model.input, [keras.Input(batch_shape=shape, dtype=kind) for shape, kind in specs]
    )
    twin = keras.models.clone_model(model, inputs, clone_function=lambda layer: layer, call_function=record)
    makers = {id(tensor): node for node in nodes for tensor in _tensors(node.output)}
    for reader in (*nodes, None):
        for tensor in reader.inputs if reader else twin.outputs:
            if maker := makers.get(id(tensor)):
                maker.readers.append(reader)
                if reader and len(reader.inputs) == 1:
                    reader.source = maker
    return twin, nodes


def all_layers(models: Iterable[keras.Model]) -> list[keras.Layer]:
    """Every layer once, also those inside nested models and inside other layers."""
    found = (layer for model in models for layer in model._flatten_layers())  # noqa: SLF001 (No public way.)
    return list({id(layer): layer for layer in found}.values())


def _tensors(structure: Any) -> list[keras.KerasTensor]:
    return [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, keras.KerasTensor)]
