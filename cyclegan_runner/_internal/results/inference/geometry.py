"""Which sizes a convolutional network takes, and how far it looks."""

import math
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

from cyclegan_runner._internal.services.rewrites.rewrite import trace


@dataclass(frozen=True)
class Geometry:
    multiple: int  # Height and width must be multiples of this.
    reach: int  # An output pixel depends on inputs at most this far away, apart from the norms' statistics.

    @classmethod
    def of(cls, network: keras.Model) -> "Geometry":
        _, nodes = trace(network, (((1, *network.input_shape[1:-3], None, None, network.input_shape[-1]), "float32"),))
        known: dict[int, tuple[float, float]] = {}  # Each tensor's reach, and its pixels' spacing, in input pixels.
        for node in nodes:
            reach, spacing = max((known.get(id(tensor), (0, 1)) for tensor in node.inputs), default=(0, 1))
            size = np.max(getattr(node.op, "kernel_size", getattr(node.op, "pool_size", 1)))
            size = (size - 1) * np.max(getattr(node.op, "dilation_rate", 1)) + 1
            stride = np.max(getattr(node.op, "strides", 1))
            if isinstance(node.op, layers.UpSampling2D):
                reach, spacing = reach + spacing, spacing / max(node.op.size)
            elif isinstance(node.op, layers.Conv2DTranspose | layers.Conv3DTranspose):
                reach, spacing = reach + math.ceil(size / 2 / stride) * spacing, spacing / stride
            else:
                reach, spacing = reach + size // 2 * spacing, spacing * stride
            known |= {id(tensor): (reach, spacing) for tensor in keras.tree.flatten(node.output)}
        multiple = math.ceil(max(1, *(spacing for _, spacing in known.values())))
        return cls(multiple, math.ceil(max(reach for reach, _ in known.values())))
