"""Smooth fields and blurs, for batches of pictures or of slabs. A slab's slices share one field."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from cyclegan_runner._internal.services.rewrites.compiling import custom_gradient, fused
from cyclegan_runner.base.base_model import Tensor


def smooth_field(coarse: Tensor, shape: Sequence[int]) -> Tensor:
    """Enlarges (batch, rows, columns, channels) bilinearly, to broadcast against a batch of this shape.

    It multiplies by matrices, since a resize's gradient is slow where it has to be deterministic.
    """
    rows, columns = (stretching(*sides) for sides in zip(coarse.shape[1:3], shape[-3:-1], strict=True))
    field = ops.einsum("yi,bixc->byxc", rows, ops.einsum("xj,bijc->bixc", columns, coarse))
    return field[:, None] if len(shape) == 5 else field


def stretching(cells: int, pixels: int) -> np.ndarray:
    """Returns the (pixels, cells) matrix of linear interpolation."""
    places = ((np.arange(pixels) + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(cells))).astype(np.float32)


def blurred(x: Tensor, axes: tuple[int, ...] = (-3, -2)) -> Tensor:
    """Averages each pixel with its two neighbours along each axis. The edge is repeated."""
    # Its matrix is symmetric, so its gradient is the same blur. That is much quicker than the slices' gradients.
    return custom_gradient(lambda x: (_blurred(x, axes), lambda gradient: _blurred(gradient, axes)))(x)


@fused
def _blurred(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    for axis in axes:
        rest = (slice(None),) * (-1 - axis)
        before = ops.concatenate([x[..., :1, *rest], x[..., :-1, *rest]], axis)
        after = ops.concatenate([x[..., 1:, *rest], x[..., -1:, *rest]], axis)
        x = (before + x + after) / 3
    return x
