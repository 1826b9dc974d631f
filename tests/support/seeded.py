"""Inputs that the tests and the makers of their expected values both derive from a seed."""

import numpy as np


def seeded(shape, seed):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)


def seeded_weights(shapes, seed):
    stream = np.random.RandomState(seed)
    return [stream.normal(0, 0.1, tuple(shape)).astype(np.float32) for shape in shapes]
