"""2.5-D: any 2-D network, given a few neighbouring slices as its channels."""

from collections.abc import Callable

import keras
from keras import layers, ops

__all__ = ["over_slices"]


def over_slices(build: Callable[..., keras.Model], depth: int, channels: int, *out_channels: int) -> keras.Model:
    """Builds a 2-D network, and wraps it so that it takes a stack of slices as its channels.

    Args:
        build: Builds the 2-D network from its input channels and, for a generator, its output channels.
        depth: The number of slices.
        channels: The channels of one input slice.
        *out_channels: For a generator, the channels of one output slice. Leave it out for a discriminator.

    Returns:
        A network that takes (batch, depth, height, width, channels). A generator gives as many slices as it takes. A
        discriminator gives the 2-D network's scores.

    Example:
        generator = over_slices(functools.partial(resnet, settings), 3, 1, 1)
    """
    flat = build(depth * channels, *(depth * count for count in out_channels))
    slab = keras.Input((depth, None, None, channels))
    others = [keras.Input(each.shape[1:], name=each.name) for each in (getattr(flat, "inputs", None) or [])[1:]]
    stack = layers.Concatenate()(ops.unstack(slab, depth, axis=1))
    output = flat([stack, *others] if others else stack)
    if out_channels:
        output = ops.stack(ops.split(output, depth, axis=3), axis=1)
    return keras.Model([slab, *others] if others else slab, output, name=f"{flat.name}_over_slices")
