"""`trainer.detect_anomaly`: finds the first op that makes a NaN or an infinity."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from cyclegan_runner._internal.ground.run_errors import FIRST_NAN

_UNCHECKED = (b"CheckNumerics", b"Const", b"Placeholder")


@contextlib.contextmanager
def each_op_checked() -> Iterator[None]:
    """Makes the ops traced in this block fail at the first NaN or infinity, for `trainer.detect_anomaly`.

    TensorFlow's `enable_check_numerics` runs its checks in parallel with later ops, and so may blame the wrong op.
    Here each result passes through its check, so the first bad op fails first.
    """
    op_callbacks.add_op_callback(_check)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_check)


def _check(kind: Any, inputs: Any, attrs: Any, outputs: Sequence[Any], op_name: Any = None, graph: Any = None) -> Any:
    if graph is None or tf.compat.as_bytes(kind) in _UNCHECKED:
        return None
    frames = [frame for frame in traceback.extract_stack()[:-1] if "site-packages/" not in frame.filename]
    where = f", called from {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    message = f"{FIRST_NAN} is {tf.compat.as_str(kind)} ({op_name}){where}"
    return [tf.debugging.check_numerics(output, message) if output.dtype.is_floating else output for output in outputs]
