"""Random changes to the faithful method's made-up pairs, in standard deviations. They take pictures or slabs.

Each takes all its numbers from one or two draws, since a draw costs a CPU as much as a small layer.
"""

import numpy as np
from keras import ops

from cyclegan_runner.base.base_model import Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models._fields import smooth_field

# More jitter corrects more of what the imitator has missed, but takes contrast from a faint lesion.
_JITTER, _GAIN_SHARE, _VARYING_SHARE = 0.12, 0.7, 0.6
_SPOTS, _SPOT_CONTRAST = 2, 0.6
_SMALLEST_RADIUS, _LARGEST_RADIUS = 1.5, 9  # In pixels.


def jittered(x: Tensor, rng: Rng) -> Tensor:
    """Varies each picture's level and contrast, as a whole and smoothly across it. Half are spared each."""
    channels = x.shape[-1]
    normal = rng.normal((4, 3, 2, 1 + channels))
    whole, varying, strengths = _tinted(normal[:, 3:, :1]), _tinted(normal[:, :3]), normal[:, 3:, 1:, :1, :1]
    strengths = ops.relu(ops.tanh(strengths))
    coarse = strengths[:, :, :1] * whole + _VARYING_SHARE * strengths[:, :, 1:] * varying
    offset, gain = ops.split(smooth_field(ops.reshape(coarse, (-1, 3, 3, 2 * channels)), x.shape), 2, axis=-1)
    return x + _JITTER * (offset + _GAIN_SHARE * gain * x)


def spots(shape: tuple[int, ...], rng: Rng) -> Tensor:
    """Returns a few discs or balls for each picture of a batch, of random place, size, sharpness and contrast."""
    _, *sides, channels = shape
    chances = rng.uniform((*[1] * len(sides), _SPOTS, len(sides) + 3))
    *centre, size, softness, contrast = ops.unstack(chances, axis=-1)
    places = np.indices(sides, np.float32, sparse=True)
    squares = (
        ops.square(at[..., None] - side * middle) for at, side, middle in zip(places, sides, centre, strict=True)
    )
    radius = _SMALLEST_RADIUS + size * (_LARGEST_RADIUS - _SMALLEST_RADIUS)
    inside = contrast * ops.sigmoid((radius - ops.sqrt(sum(squares))) / (0.3 + softness * radius / 4))
    colours = _SPOT_CONTRAST * _tinted(rng.normal((_SPOTS, 1 + channels)))
    return ops.reshape(ops.reshape(inside, (shape[0], -1, _SPOTS)) @ colours, shape)


def _tinted(normal: Tensor) -> Tensor:
    """Turns 1 + n normal values into one for each of n channels, which mostly agree."""
    return (normal[..., :1] + 0.5 * normal[..., 1:]) / 1.25**0.5
