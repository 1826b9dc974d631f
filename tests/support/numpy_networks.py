"""The papers' networks in NumPy, on one (height, width, channels) image. `weights` is an iterator."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def pad(x, width, mode="constant"):
    return np.pad(x, [(width, width), (width, width), (0, 0)], mode)


def conv(x, weights, stride=1):
    kernel, bias = next(weights), next(weights)
    windows = sliding_window_view(x.astype(np.float64), kernel.shape[:2], (0, 1))[::stride, ::stride]
    return np.einsum("hwcij,ijco->hwo", windows, kernel) + bias


def spread(x, kernel):
    """A transposed convolution with stride 2, before any crop. `kernel` is (size, size, out, in)."""
    size, (height, width, _) = len(kernel), x.shape
    y = np.zeros((2 * height + size - 2, 2 * width + size - 2, kernel.shape[2]))
    for i, j in np.ndindex(size, size):
        y[i : i + 2 * height : 2, j : j + 2 * width : 2] += x @ kernel[i, j].T
    return y


def norm(x):
    return (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5)


def relu(x, slope=0):
    return np.where(x > 0, x, slope * x)


def blur_down(x, weights):
    next(weights)
    windows = sliding_window_view(pad(x, 1, "reflect"), (3, 3), (0, 1))[::2, ::2]
    return np.einsum("hwcij,i,j->hwc", windows, [1, 2, 1], [1, 2, 1]) / 16


def blur_up(x):
    kernel = np.einsum("i,j,oc->ijoc", [1, 3, 3, 1], [1, 3, 3, 1], np.eye(x.shape[2])) / 16
    return spread(pad(x, 1, "edge"), kernel)[3:-3, 3:-3]


def cut_generator(x, weights, blocks):
    """The output, and the five taps."""
    weights, taps = iter(weights), [pad(x, 3, "reflect")]
    x = relu(norm(conv(taps[0], weights)))
    for _ in range(2):
        taps.append(conv(pad(x, 1), weights))
        x = blur_down(relu(norm(taps[-1])), weights)
    for block in range(1, blocks + 1):
        inner = relu(norm(conv(pad(x, 1, "reflect"), weights)))
        x = x + norm(conv(pad(inner, 1, "reflect"), weights))
        taps += [x] * (block in (1, 5))
    for _ in range(2):
        x = relu(norm(conv(pad(blur_up(x), 1), weights)))
    return np.tanh(conv(pad(x, 3, "reflect"), weights)), taps


def patchgan(x, weights, blur=False):
    """With one halving."""
    weights = iter(weights)
    x = relu(conv(pad(x, 1), weights, 1 if blur else 2), 0.2)
    x = relu(norm(conv(pad(blur_down(x, weights) if blur else x, 1), weights)), 0.2)
    return conv(pad(x, 1), weights)


def unet(image, weights):
    """With three halvings."""
    weights = iter(weights)

    def affine_norm(x):
        return norm(x) * next(weights) + next(weights)

    def up(x):
        return spread(relu(x), next(weights))[1:-1, 1:-1] + next(weights)

    first = conv(pad(image, 1), weights, 2)
    second = affine_norm(conv(pad(relu(first, 0.2), 1), weights, 2))
    x = affine_norm(up(conv(pad(relu(second, 0.2), 1), weights, 2)))
    x = affine_norm(up(np.dstack([second, x])))
    return np.tanh(up(np.dstack([first, x])))


def patch_nce(source_taps, output_taps, heads):
    """Over all positions."""
    losses = []
    for source, output, (w1, b1, w2, b2) in zip(source_taps, output_taps, heads, strict=True):
        keys, queries = (relu(tap.reshape(-1, tap.shape[2]) @ w1 + b1) @ w2 + b2 for tap in (source, output))
        keys, queries = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in (keys, queries))
        odds = np.exp(queries @ keys.T / 0.07)
        losses.append(-np.log(np.diag(odds) / odds.sum(axis=1)).mean())
    return np.mean(losses)
