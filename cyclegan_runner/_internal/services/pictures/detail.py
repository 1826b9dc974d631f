"""Gives a small translation the fine detail of its large input.

The detail is what shrinking has removed from the input. Around each pixel, the translation is fitted as a linear map
of the input's colours, as in the guided filter (He et al. 2010). The detail goes through that map, so an edge stays
sharp even where the colours on its two sides have changed, and has no halo.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.resampling import FILTER_REACH, resample

_WINDOW = 3
DETAIL_REACH = _WINDOW - 1  # In the small picture's pixels: a window to fit in, and one to average the fits.
_FAINT = 0.1  # In −1…1. Where the input varies less than this, the fit says little, and detail stays as it is.
_STRIP_PIXELS = 2**15  # Few enough to stay in a processor's cache, and enough that threads seldom wait for Python.
_SHARED = 0.5  # The correlation from which the halves of pairs count as having the same detail.
_SAME_PICTURE = 0.85  # The correlation, after a slight blur, from which they count as one picture.


class Detailer:
    """Adds a large image's detail to the translation of its small copy. The copy and its translation are in −1…1."""

    def __init__(self, image: np.ndarray, translation: np.ndarray) -> None:
        maps = _colour_maps(image, np.clip(translation, -1, 1)).reshape(*image.shape[:2], -1)
        self._planes = np.ascontiguousarray(np.moveaxis(np.dstack([translation, image, maps]), 2, 0))

    def strips(self, region: Region, large: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields a `region` of the translation in strips of rows, at the size and with the detail of `large`.

        `large` is the same region of the full-size image.
        """
        (height, width, count), (top, left), (bottom, right) = large.shape, region.start, region.stop
        first = max(0, math.floor(top) - FILTER_REACH - 1)
        small = self._planes[:, first : math.ceil(bottom) + FILTER_REACH + 1]
        # Rows are widened once. Each large row is then a blend of a few of them, which a matrix product does fastest.
        all_rows, known = small.reshape(-1, small.shape[2], 1), small.shape[1]
        wide = resample(all_rows, Region((0, left), (len(all_rows), right)), (len(all_rows), width))
        wide = wide.reshape(len(small), known, width)  # A product for each plane is too small to start threads.
        each_row = np.eye(known, dtype=np.float32)[..., None]
        blends = resample(each_row, Region((top - first, 0), (bottom - first, known)), (height, known))[..., 0]
        for start in range(0, height, step := max(4, _STRIP_PIXELS // width)):
            rows = slice(start, start + step)
            used = np.flatnonzero(blends[rows].any(axis=0))
            near = slice(used[0], used[-1] + 1)
            values, image, *maps = np.split(blends[rows, near] @ wide[:, near], 2 + count)
            detail = np.subtract(np.moveaxis(large[rows], 2, 0), image, out=image)
            for channel, to_outputs in zip(detail, maps, strict=True):
                values += np.multiply(to_outputs, channel, out=to_outputs)
            yield rows, np.moveaxis(values, 0, 2)


def _colour_maps(image: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Returns, for each pixel, the matrix that takes a small change in the image to the change in its translation."""
    from scipy.ndimage import uniform_filter  # Loaders import this module, and should start without SciPy.

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(uniform_filter(values, _WINDOW, axes=(0, 1)))

    def covariance(values: np.ndarray) -> np.ndarray:
        return mean(image[..., None] * values[..., None, :]) - mean(image)[..., None] * mean(values)[..., None, :]

    identity = np.eye(image.shape[2], dtype=np.float32)
    return identity + mean(np.linalg.solve(covariance(image) + _FAINT**2 * identity, covariance(translation - image)))


def are_both_pictures(source: Intensity, target: Intensity) -> bool:
    """Whether both domains are ordinary pictures with the same number of channels.

    Label maps, measurements and other channels do not have the input's detail.
    """
    is_other = any(each.is_labels or each.value_range or each.data_channels for each in (source, target))
    return source.channels == target.channels and not is_other


def have_the_same_detail(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> bool:
    """Whether the steps between neighbouring pixels of the inputs predict those of their targets."""
    given, wanted = (
        np.concatenate([np.diff(image, axis=axis).reshape(-1, image.shape[2]) for image in images for axis in (0, 1)])
        for images in (inputs, targets)
    )
    predicted = given @ np.linalg.lstsq(given, wanted)[0]
    return bool(np.sum(predicted**2) > _SHARED**2 * np.sum(wanted**2))


def show_the_same_picture(inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> bool:
    """Whether the targets are the inputs without noise, blur, haze or darkness. Giving colour is more than that."""
    from scipy.ndimage import binary_erosion, gaussian_filter

    correlations, gains_colour = [], []
    for one, other in zip(inputs, targets, strict=True):
        if one.shape != other.shape:
            return False
        colours = [each.std(axis=2).mean() / (each.std() + 1e-30) for each in (one, other)]
        gains_colour.append(colours[1] > 0.05 + 4 * colours[0])
        # A blank background and its edge are alike in any two scans of one body.
        inside = binary_erosion((other != other.min()).any(axis=2), iterations=3, border_value=1)
        a, b = (gaussian_filter(each.mean(axis=2, dtype=np.float32), 1)[inside] for each in (one, other))
        if a.size > 100 and a.std() and b.std():
            correlations.append(np.corrcoef(a, b)[0, 1])
    return bool(correlations) and bool(np.median(correlations) > _SAME_PICTURE and np.mean(gains_colour) < 0.5)
