"""A loss that reports what it is given."""

from keras import ops


def area(source, translated, labels, direction):
    """From A to B, the share of the red pixels that the labels call class 1. The other way, 10."""
    if direction == "b2a":
        return 10.0 * (labels is None) + 0 * ops.mean(translated)
    is_red = ops.cast(source[..., :1] > 0, "float32")
    return ops.sum(is_red * ops.cast(ops.equal(labels, 1), "float32")) / ops.sum(is_red) + 0 * ops.mean(translated)
