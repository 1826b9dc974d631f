"""What the host hands to a step, as one dict of arrays: the samples, their seeds and the schedule's values."""

from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

if TYPE_CHECKING:
    from cyclegan_runner.base.base_data_loader import BaseDataLoader, Sample

_KEYS, _SCHEDULE, _INT32 = "_keys", "_schedule", " (int32)"


def keyed_sample(loader: "BaseDataLoader", index: int) -> "Sample":
    """Returns a sample, with its seed for the random draws inside the step."""
    return loader.sample(index) | {_KEYS: loader.rng(index, "step").integers(2**31, size=2, dtype=np.int32)}


def packed(samples: list["Sample"], lr_factor: float, averaging: bool) -> dict[str, np.ndarray]:
    """Returns all that a step needs from the host, as arrays with one row for each sample."""
    arrays = {_SCHEDULE: np.full((len(samples), 2), (lr_factor, averaging), np.float32)}
    for name in samples[0]:
        rows = np.stack([sample[name] for sample in samples])
        # TensorFlow keeps int32 tensors on the host, and the step would then have to wait for their copy.
        arrays |= {name + _INT32: rows.astype(np.int64)} if rows.dtype == np.int32 else {name: rows}
    return arrays


def unpacked(inputs: dict[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor, tf.Tensor]:
    """Reverses `packed`: returns the batch, its seeds, the learning rate's factor, and whether averaging has begun."""
    batch = {
        name.removesuffix(_INT32): tf.cast(rows, tf.int32) if name.endswith(_INT32) else rows
        for name, rows in inputs.items()
    }
    keys, (factor, averaging) = batch.pop(_KEYS), tf.unstack(batch.pop(_SCHEDULE)[0])
    return batch, keys, factor, averaging > 0
