"""Builds an ONNX graph from Python expressions.

Only use operators that ONNX Runtime 1.12.1 has for the types at hand, since Fiji comes with that release.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

FLOAT, DOUBLE, INT = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Both sides of an operator need the same type, and `/` truncates whole numbers."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Applies the ONNX operator of this name, with this value as its first input."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __lt__(self, other: Any) -> "Value":
        return self.op("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)

    def cast(self, to: int) -> "Value":
        return self.op("Cast", to=to)

    def length(self, axis: int) -> "Value":
        return self.op("Shape").op("Gather", axis)

    def indices(self, step: "Value | int" = 1) -> "Value":
        """Returns the whole numbers from 0 up to this one, as `range` does."""
        return self.graph.op("Range", 0, self, step)

    def take(self, indices: Any, axis: int) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def where(self, if_true: Any, if_false: Any) -> "Value":
        return self.op("Where", if_true, if_false)


class Graph:
    """A graph from `image` to `output`, around a converted network."""

    def __init__(self, network: ModelProto) -> None:
        self._network, self._names = network, (f"around/{number}" for number in itertools.count())
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self.image = Value(self, "image")

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds an operator, and returns its first output. Constant inputs become int64 or float32."""
        outputs = [next(self._names) for _ in range(2 if kind == "TopK" else 1)]
        self._nodes.append(helper.make_node(kind, list(map(self._name_of, inputs)), outputs, **attributes))
        return Value(self, outputs[0])

    def network(self, image: Value) -> Value:
        """Runs the network. Its nodes keep their names, so call this only once."""
        inner = self._network.graph
        self._nodes += [helper.make_node("Identity", [image.name], [inner.input[0].name]), *inner.node]
        return Value(self, inner.output[0].name)

    def sums(self, count: Value | int, terms: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """Loops from 0 up to `count`, and returns the sum of each float tensor that `terms` makes of that number."""
        outer, self._nodes = self._nodes, []
        number, goes_on = Value(self, next(self._names)), Value(self, next(self._names))
        added = terms(number)
        before = [Value(self, next(self._names)) for _ in added]
        after = [goes_on.op("Identity"), *(total + term for total, term in zip(before, added, strict=True))]
        types: list[tuple[int, Any]] = [(INT, []), (TensorProto.BOOL, []), *[(FLOAT, None)] * len(added)]
        inputs, outputs = (
            [helper.make_tensor_value_info(value.name, *kind) for value, kind in zip(values, kinds, strict=True)]
            for values, kinds in (([number, goes_on, *before], types), (after, types[1:]))
        )
        body, self._nodes = helper.make_graph(self._nodes, next(self._names), inputs, outputs), outer
        names, starts = [next(self._names) for _ in added], [count, True, *[0.0] * len(added)]
        self._nodes.append(helper.make_node("Loop", list(map(self._name_of, starts)), names, body=body))
        return [Value(self, name) for name in names]

    def finished(self, output: Value, axes: str, channels: tuple[int, int]) -> bytes:
        """Returns the ONNX file. `axes` names the spatial axes, and `channels` are those of `image` and `output`."""
        given, made = (
            helper.make_tensor_value_info(name, FLOAT, [1, *axes, count])
            for name, count in zip(("image", "output"), channels, strict=True)
        )
        nodes, inner = [*self._nodes, helper.make_node("Identity", [output.name], [made.name])], self._network
        graph = helper.make_graph(nodes, "translation", [given], [made], [*inner.graph.initializer, *self._constants])
        model = helper.make_model(graph, opset_imports=inner.opset_import, ir_version=inner.ir_version)
        return bytes(model.SerializeToString())

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Value):
            return value.name
        array = np.asarray(value)
        array = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64))
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name
