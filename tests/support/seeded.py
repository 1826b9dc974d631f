"""Inputs that the tests and the makers of their expected values both derive from a seed."""

import numpy as np


def seeded(shape, seed):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)


def seeded_weights(shapes, seed):
    stream = np.random.RandomState(seed)
    return [stream.normal(0, 0.1, tuple(shape)).astype(np.float32) for shape in shapes]


def blocks(height, width, seed):
    """An 8-bit picture of coloured squares under noise."""
    stream = np.random.RandomState(seed)
    squares = np.kron(stream.uniform(0, 200, (height // 16 + 1, width // 16 + 1, 3)), np.ones((16, 16, 1)))
    return (squares[:height, :width] + stream.uniform(0, 55, (height, width, 3))).astype(np.uint8)


def scene(side, seed):
    """Coloured blocks under a bright sky."""
    picture = blocks(side, side, seed)
    picture[: side // 4] = 192 + picture[: side // 4] // 4
    return picture
