"""Folds a frozen batch norm into the convolution before it."""

from collections.abc import Mapping

import numpy as np


def folded_convolution(
    weights: Mapping[str, np.ndarray], conv: str, norm: str, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """One Keras kernel and bias that do the work of the PyTorch layers named `conv` and `norm`."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + epsilon)
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale, bias
