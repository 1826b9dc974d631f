"""Runs a Functional model with some of its layers swapped for other code, on the same variables.

Networks stay plain models of built-in layers, and are saved as such. Repeatable dropout, fast kernels, mixed
precision and tiling's fixed statistics are all *rules* that are applied here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import tensorflow as tf


@dataclass(eq=False)
class Node:
    """One call of a layer or op. `arguments` holds the symbolic tensors that it was called with."""

    op: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    output: Any
    source: "Node | None" = None  # The node that makes its input, if it has just one input.
    makers: "list[Node]" = field(default_factory=list)  # The nodes that make any of its inputs.
    readers: "list[Node | None]" = field(default_factory=list)  # None stands for the model's output.

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return _tensors(self.arguments)


@dataclass(frozen=True)
class Swap:
    """Computes a node's output as `compute(x)`, where x is the input of `start`: that node, or one before it."""

    start: Node
    compute: Callable[[Any], Any]


class Step(NamedTuple):
    """A node, and how it is computed."""

    node: Node
    swap: Swap | None

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return (self.swap.start if self.swap else self.node).inputs


Rule = Callable[[Node], Swap | None]
Values = dict[int, Any]  # The tensors computed so far, by the ids of their symbolic ones.
Runner = Callable[[Sequence[Step], Values, bool], None]
_Specs = tuple[tuple[tuple[int | None, ...], str], ...]  # Each input's shape and type.
_Plan = tuple[keras.Model, list[Step]]


class Rewritten:
    """Calls a model with some of its layers swapped. For each layer, the first rule that offers a swap wins.

    Rules see the shapes of the call, so they can choose by size. Layers whose output is no longer needed are skipped.
    """

    def __init__(self, model: keras.Model, rules: Sequence[Rule]) -> None:
        self._model = as_functional(model)
        self._rules = rules
        self._plans: dict[object, _Plan] = {}

    def __call__(self, inputs: Any, training: bool = False, run: Runner | None = None) -> Any:
        """Runs the model on these inputs. If `run` is given, it takes the place of `run_steps`."""
        if not self.has_graph:
            return self._model(inputs, training=training)
        tensors = [keras.ops.convert_to_tensor(tensor) for tensor in keras.tree.flatten(inputs)]
        twin, steps = self._plan(tuple((tuple(x.shape), x.dtype.name) for x in tensors))
        values = dict(zip(map(id, twin.inputs), tensors, strict=True))
        (run or run_steps)(steps, values, training)
        return _loaded(twin.output, values)

    @property
    def has_graph(self) -> bool:
        """Whether the model has a graph of layers to rewrite. A subclassed model has none, and so runs as it is."""
        return isinstance(self._model, keras.Function)

    def _plan(self, specs: _Specs) -> _Plan:
        if specs not in self._plans:
            with tf.init_scope():
                twin, nodes = trace(self._model, specs)
            steps: list[Step] = []
            needed = set(map(id, twin.outputs))
            for node in reversed(nodes):
                if needed & set(map(id, _tensors(node.output))):
                    swap = next(filter(None, (rule(node) for rule in self._rules if len(node.inputs) == 1)), None)
                    steps.insert(0, Step(node, swap))
                    needed |= set(map(id, steps[0].inputs))
            self._plans[specs] = twin, steps
        return self._plans[specs]


def as_functional(model: keras.Model) -> keras.Model:
    """Converts a built Sequential model to a Functional one. Any other model is returned as it is."""
    is_sequential = isinstance(model, keras.Sequential) and model.built
    return keras.Model(model.inputs[0], model.outputs[0]) if is_sequential else model


def run_steps(steps: Sequence[Step], values: Values, training: bool) -> None:
    """Runs the steps in order, and adds each one's output to `values`."""
    for node, swap in steps:
        if swap:
            output = swap.compute(values[id(swap.start.inputs[0])])
        else:
            args, kwargs = _loaded(node.arguments, values)
            if isinstance(node.op, keras.Layer) and kwargs.get("training") is None:
                kwargs["training"] = training
            output = node.op(*args, **kwargs)
        values.update(zip(map(id, keras.tree.flatten(node.output)), keras.tree.flatten(output), strict=True))


def trace(model: keras.Model, specs: _Specs) -> tuple[keras.Model, list[Node]]:
    """Returns a twin of the model that shares its layers, and its nodes in order. Nested models are flattened."""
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
                if reader:
                    reader.makers.append(maker)
                    reader.source = maker if len(reader.inputs) == 1 else None
    return twin, nodes


def all_layers(models: Iterable[keras.Model]) -> list[keras.Layer]:
    """Returns every layer once, also those inside nested models and inside other layers."""
    found = (layer for model in models for layer in model._flatten_layers())  # noqa: SLF001 (No public way.)
    return list({id(layer): layer for layer in found}.values())


def _loaded(symbols: Any, values: Values) -> Any:
    return keras.tree.map_structure(lambda x: values[id(x)] if isinstance(x, keras.KerasTensor) else x, symbols)


def _tensors(structure: Any) -> list[keras.KerasTensor]:
    return [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, keras.KerasTensor)]
