"""Describes a picture's colours and textures by a few statistics, for a set score that needs no pretrained network."""

import numpy as np
from scipy import fft

from cyclegan_runner._internal.services.pictures.intensity import as_rgb

_TO_OPPONENTS = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]], np.float32).T / np.array([3, 2, 4], np.float32)
_SCALES, _BLOCK = 3, 4
_QUANTILES = np.array([0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99])
_COLOUR_GAIN = 5  # Brings values in −1…1 to about the spread of the textures' logarithms.
_FAINTEST = 0.004  # Half a grey level. Texture that is fainter than this counts as none.
_WAVES = fft.dct(np.eye(_BLOCK, dtype=np.float32), norm="ortho", axis=0)


def texture_of(image: np.ndarray) -> np.ndarray:
    """Returns the statistics of an image of up to three channels in −1…1.

    They are the quantiles of its brightness and colours, and how strong each of 15 cosine waves is at three scales: on
    average, and in the calmer half of the picture.
    """
    opponents = as_rgb(np.clip(image, -1, 1)) @ _TO_OPPONENTS
    features = [_COLOUR_GAIN * np.quantile(opponents.reshape(-1, 3), _QUANTILES, axis=0).ravel()]
    grey = opponents[..., 0]
    for _ in range(_SCALES):
        grey = np.pad(grey, [(0, max(0, _BLOCK - side) + max(side, _BLOCK) % 2) for side in grey.shape], "edge")
        step = max(1, min(grey.shape) // 64) | 1  # Odd, so that blocks lie at all phases of a network's strides.
        blocks = np.lib.stride_tricks.sliding_window_view(grey, (_BLOCK, _BLOCK))[::step, ::step]
        strengths = np.abs(np.kron(_WAVES, _WAVES)[1:] @ blocks.reshape(-1, _BLOCK**2).T)
        features += [np.log(_FAINTEST + each) for each in (strengths.mean(axis=1), np.median(strengths, axis=1))]
        grey = (grey[::2, ::2] + grey[1::2, ::2] + grey[::2, 1::2] + grey[1::2, 1::2]) / 4
    return np.concatenate(features)
