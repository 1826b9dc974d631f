"""Compiles a function into XLA programs: one, or one for each stretch between its all-reduces.

An all-reduce has to stay outside XLA, and a method calls it from the middle of its `step`. So the function is traced
once with a marker in the place of each, and the ops between two markers are copied into a program of their own.
"""

import functools
import re
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

Reduce = Callable[[tf.Tensor], tf.Tensor]
_Values = dict[str, tf.Tensor]  # What stands for each tensor of the traced graph, by that tensor's name.


class WontCompileError(Exception):
    """XLA cannot compile the function. The message gives the reason in one short line."""


class _Tracing(threading.local):  # Mirrored replicas are traced in threads.
    """The graph that this thread is tracing, and the all-reduce that each of its markers stands for."""

    graph: tf.Graph | None = None
    markers: dict[str, Reduce]


_tracing = _Tracing()


def between_programs(reduce: Reduce, tensor: tf.Tensor) -> tf.Tensor:
    """Returns `reduce(tensor)`, computed outside XLA.

    In a function given to `run_as_programs`, it ends one program, and the next begins after it.
    """
    if tf.compat.v1.get_default_graph() is not _tracing.graph:
        return reduce(tensor)
    marker = tf.raw_ops.PreventGradient(input=tensor, message="it differentiates an all-reduce")
    _tracing.markers[marker.op.name] = reduce
    return marker


def run_as_programs(function: Callable[[], Any], refused_ops: Collection[str] = (), autograph: bool = False) -> Any:
    """Calls `function` from the graph being traced, as XLA programs.

    Raises `WontCompileError` while tracing, and so before any of the programs could change a variable.
    """
    traced, markers = _trace(function, autograph)
    graph, definition = traced.graph, traced.graph.as_graph_def()
    nodes = (*definition.node, *(node for nested in definition.library.function for node in nested.node_def))
    if refused := next((node.op for node in nodes if node.op in refused_ops), None):
        raise WontCompileError(f"XLA would skip its {refused} op")

    values = dict(zip((tensor.name for tensor in graph.inputs), traced.captured_inputs, strict=True))
    stretch: list[tf.Operation] = []
    for op in graph.get_operations():
        if op.name in markers:
            values |= _run_program(stretch, values, graph.outputs, definition.library)
            values[op.outputs[0].name], stretch = markers[op.name](values[op.inputs[0].name]), []
        elif op.type != "Const" and not (op.outputs and op.outputs[0].name in values):
            stretch.append(op)
    values |= _run_program(stretch, values, graph.outputs, definition.library)
    return tf.nest.map_structure(
        lambda leaf: values[leaf.name] if tf.is_tensor(leaf) else leaf, graph.structured_outputs, expand_composites=True
    )


def _require_xla(function: Any, *arguments: Any) -> None:
    """Raises `WontCompileError` unless XLA takes this `tf.function` with such arguments. Runs nothing."""
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in arguments]
    with tf.init_scope():
        try:
            function.experimental_get_compiler_ir(*specs)(stage="hlo_serialized")
        except (ValueError, tf.errors.OpError) as error:
            unsupported = re.search(r"No registered '(\w+)' OpKernel", str(error))
            raise WontCompileError(f"XLA has no {unsupported[1]} op" if unsupported else _first_line(error)) from error


def _trace(function: Callable[[], Any], autograph: bool) -> tuple[Any, dict[str, Reduce]]:
    @tf.autograph.experimental.do_not_convert
    def with_markers() -> Any:
        _tracing.graph, _tracing.markers = tf.compat.v1.get_default_graph(), {}
        return (tf.autograph.to_graph(function) if autograph else function)()

    try:
        return tf.function(with_markers, autograph=False).get_concrete_function(), _tracing.markers
    except Exception as error:
        raise WontCompileError(_first_line(error)) from error
    finally:
        _tracing.graph = None


def _run_program(ops: Sequence[tf.Operation], values: _Values, results: Sequence[tf.Tensor], library: Any) -> _Values:
    """Runs the ops as one XLA program, and returns those of their outputs that later ops need."""
    inside, result_names = set(ops), {tensor.name for tensor in results}
    read = {x.name: values[x.name] for op in ops for x in op.inputs if x.name in values}
    given = {name: x for name, x in read.items() if tf.is_symbolic_tensor(x)}  # Variables and arrays are captured.
    wanted = [x.name for op in ops for x in op.outputs if x.name in result_names or not inside >= set(x.consumers())]

    @functools.partial(tf.function, jit_compile=True, autograph=False)
    def program(*arguments: tf.Tensor) -> list[tf.Tensor]:
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=library))
        copies = read | dict(zip(given, arguments, strict=True))
        for op in ops:
            _copy(op, copies)
        return [copies[name] for name in wanted]

    _require_xla(program, *given.values())
    return dict(zip(wanted, program(*given.values()), strict=True))


def _copy(op: tf.Operation, copies: _Values) -> None:
    for tensor in op.inputs:
        if tensor.name not in copies:  # A constant. Each program gets its own, since XLA needs shapes as constants.
            _copy(tensor.op, copies)
    # `_class` ties an op to another's device.
    attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
    inputs, types = [copies[x.name] for x in op.inputs], [x.dtype for x in op.outputs]
    copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, types, name=op.name, attrs=attributes)
    for old, new in zip(op.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
        copies[old.name] = new


def _first_line(error: Exception) -> str:
    return re.split(r"(?<=\w\.) |\n", str(error).strip())[0].rstrip(".")[:160]
