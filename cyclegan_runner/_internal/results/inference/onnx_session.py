"""Opens a graph in ONNX Runtime. No other module imports that library, since its telemetry must be off first."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library loads, which tf2onnx may cause too.
_ERRORS_ONLY = 3


def session_of(model: bytes) -> Any:
    """Returns an `InferenceSession` on this process's cores."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the user's program has imported it already.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), _ERRORS_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Reading and writing need cores too.
    options.enable_mem_pattern = False  # It would keep a block of memory for each size of picture.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
