"""Cuts TensorBoard's event files back to a checkpoint.

It reads only the start of each record. TensorBoard's own reader would read and checksum every sample sheet of the run.
"""

import os
import struct
from pathlib import Path

from cyclegan_runner._internal.services.runs.folder import RunFolder

SUFFIX = ".runner"
SHEETS_TAG = "samples by epoch"
# A record is its length in 8 bytes, a checksum, an Event and another checksum. The Event starts with its time in 9
# bytes, and then has its step. A sample sheet's "step" is its epoch.
_BEFORE_EVENT, _AFTER_EVENT, _STEP_AT, _STEP_FIELD = 12, 4, 21, 0x10


def cut_events_back(run: RunFolder, step: int, epochs_done: float) -> None:
    """Removes from the run's event files what was logged after that step."""
    for file in sorted(run.tensorboard.glob(f"events.*{SUFFIX}"), key=os.path.getmtime, reverse=True):
        if _cut_back(file, step, epochs_done):
            return  # The launch that wrote this file has already cut the earlier ones.
        file.unlink()


def _cut_back(path: Path, step: int, epochs_done: float) -> bool:
    """Cuts one event file back in place, and returns whether any step is left in it."""
    kept_end, start, has_steps = 0, 0, False
    with path.open("r+b", buffering=0) as file:
        descriptor, size = file.fileno(), path.stat().st_size
        while len(head := os.pread(descriptor, 80, start)) > _STEP_AT:
            length = _BEFORE_EVENT + struct.unpack_from("<Q", head)[0] + _AFTER_EVENT
            if start + length > size:  # A killed run may leave half a record.
                break
            logged_at = _step_of(head)
            if logged_at <= (epochs_done if SHEETS_TAG.encode() in head[:length] else step):
                if start != kept_end:
                    os.pwrite(descriptor, os.pread(descriptor, length, start), kept_end)
                kept_end, has_steps = kept_end + length, has_steps or logged_at > 0
            start += length
        if kept_end < size:
            file.truncate(kept_end)
    return has_steps


def _step_of(head: bytes) -> int:
    step = 0
    for place, byte in enumerate(head[_STEP_AT + 1 :] if head[_STEP_AT] == _STEP_FIELD else b""):
        step |= (byte & 0x7F) << 7 * place  # Seven bits in each byte; the eighth says that more follow.
        if byte < 0x80:
            break
    return step
