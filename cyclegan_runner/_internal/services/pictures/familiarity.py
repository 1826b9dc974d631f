"""Tells whether an input is like a model's training inputs, from a few dozen statistics of brightness and texture.

A model stores only their mean and covariance over the training inputs, from which no picture can be rebuilt.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader
from cyclegan_runner._internal.services.pictures.scans import body_in
from cyclegan_runner._internal.services.pictures.view import View, network_input

MOST_PICTURES = 16  # How many samples are taken from one file.
_FEWEST_PICTURES, _FOLDS = 12, 4
_SIDE, _LATTICE = 128, 8
# How much each kind of statistic may vary, even if it is constant over the training inputs: a brightness level, the
# logarithm of an edge strength, and a measure of shape.
_LEVEL, _STRENGTH, _SHAPE = 0.04, 0.05, 0.01
_CONTRAST = 0.2  # Likewise, for all edge strengths together.
_LIMIT, _LIMIT_FOR_ONE_FILE = 1.85, 2.3  # One file's slices say little about how much other files differ.

Statistics = np.ndarray  # (samples, statistics). A sample is a picture, a slice, a frame or a window.


@dataclass(frozen=True)
class Familiar:
    """What a model's training inputs are like. Model cards store these fields, under these names."""

    are_scans: bool
    mean: list[float]
    covariance: list[list[float]]
    limit: float = math.inf
    """An input at a greater `distance` is unfamiliar."""

    @classmethod
    def of(cls, files: Sequence[Statistics], are_scans: bool) -> "Familiar | None":
        """Fits the mean, covariance and limit to each training file's statistics. None if there are too few samples."""
        files = [samples for samples in files if len(samples)]
        if sum(map(len, files)) < _FEWEST_PICTURES:
            return None
        limit = _LIMIT if len(files) > 1 else _LIMIT_FOR_ONE_FILE
        if len(files) >= 2 * _FOLDS:  # Few or varied files need more room, which files that are left out reveal.
            others = [[each for n, each in enumerate(files) if n % _FOLDS != fold] for fold in range(_FOLDS)]
            folds = [cls(are_scans, *_moments(some)) for some in others]
            distances = [folds[n % _FOLDS].distance(samples) for n, samples in enumerate(files)]
            limit = max(limit, float(np.quantile(distances, 0.97)) * (1 + 4 / len(files)))
        return cls(are_scans, *_moments(files), round(limit, 2))

    def distance(self, samples: Statistics) -> float:
        """Returns the median Mahalanobis distance of an input's samples, as a root mean square over the statistics.

        A typical training input has about 0.8.
        """
        offsets = samples - self.mean
        squares = np.mean(offsets * np.linalg.solve(self.covariance, offsets.T).T, axis=1)
        return float(np.sqrt(np.median(squares)))


def input_statistics_of(
    source: Readable, view: View, intensity: Intensity, are_scans: bool, most: int = MOST_PICTURES
) -> Statistics:
    """Returns the statistics of up to `most` samples of the source, or none if it shows nothing.

    A `Picture` must be 2-D.
    """
    found = (_statistics(image, are_scans) for image in _images(source, view, intensity, are_scans))
    return np.array(list(itertools.islice(filter(None, found), most)))


def _images(source: Readable, view: View, intensity: Intensity, are_scans: bool) -> Iterator[np.ndarray]:
    """Yields small images as the network would get them: whole if it sees them about whole, and otherwise windows."""
    if isinstance(source, Reader) and not source.is_scene:
        numbers = spread_over(range(source.plane_count), MOST_PICTURES)
        for picture in source.pictures(numbers):
            yield from itertools.islice(_images(picture, view, intensity, are_scans), MOST_PICTURES // len(numbers))
        return
    grid, intensity = view.grid_for(source, most=_SIDE), intensity.fitted_to(source)
    plane = np.array(grid.shape)
    if are_scans or (view.covers_patch and not source.is_scene):
        if isinstance(source, Picture) and (step := min(source.values.shape[:2]) // (5 * _SIDE)) > 1:
            source = replace(source, values=source.values[::step, ::step])  # Much faster, and still far finer.
        small = grid.scaled(min(1, _SIDE / plane.prod() ** 0.5))
        yield network_input(source, small.shape, Region.of(small.shape), intensity)
        return
    side = np.minimum(plane, np.clip(min(view.patch or [_SIDE]), _SIDE // 2, _SIDE))
    starts = (np.unique(np.linspace(0, room, _LATTICE if source.is_scene else 4).astype(int)) for room in plane - side)
    for corner in np.random.default_rng(0).permutation(list(itertools.product(*starts))).tolist():
        region = Region.of(side.tolist(), corner)
        if not (isinstance(source, Reader) and source.read(grid.part(region)).foreground < 0.5):
            yield network_input(source, grid.shape, region, intensity)


def _statistics(image: np.ndarray, is_scan: bool) -> list[float]:
    """Returns one image's statistics, in the order of `_floors`.

    Of a scan only the body counts, and the list is empty if there is hardly any.
    """
    grey = image.mean(axis=2)
    counted = body_in(image) if is_scan else np.ones(grey.shape, bool)
    inner = ndimage.binary_erosion(counted, iterations=2, border_value=not is_scan)
    if min(grey.shape) < 4 or counted.mean() < 0.05 or inner.sum() < 16:
        return []
    values, depths = _standard(grey[counted]), ndimage.distance_transform_cdt(np.pad(counted, 1))[1:-1, 1:-1][counted]
    levels, strengths = [*np.quantile(grey[counted], [0.05, 0.5, 0.95])], []
    shapes = [*np.quantile(values, [0.1, 0.25, 0.5, 0.75, 0.9])]
    shapes += [np.mean(values * _standard(each)) for each in (depths, np.log(depths))]
    tints = (image[..., np.arange(3) % image.shape[2]] - grey[..., None])[counted]
    levels += [*tints.mean(axis=0)]
    strengths += [*np.log(tints.std(axis=0) + 0.02)]
    for blur, reach in ((0, 3), (1.5, 9)):
        smooth = ndimage.gaussian_filter(grey, blur)
        edges, spots = np.hypot(*np.gradient(smooth))[inner], (smooth - ndimage.uniform_filter(smooth, reach))[inner]
        strengths += [*np.log(np.quantile(edges, [0.1, 0.3, 0.5, 0.7, 0.9, 0.99]) + 0.002)]
        shapes += [np.mean(_standard(each) * _standard(smooth[inner])) for each in (edges, spots)]
        shapes.append(np.arcsinh(np.mean(_standard(spots) ** 3)))
    return [*levels, *strengths, *shapes] if image.shape[2] > 1 else [*levels[:3], *strengths[3:], *shapes]


def _floors(count: int) -> np.ndarray:
    """Returns the covariance that is allowed for on top of that of the training inputs."""
    tints = (count - 28) // 2
    floors = np.repeat([_LEVEL, _STRENGTH, _SHAPE], [3 + tints, 12 + tints, 13])
    return np.diag(floors**2) + _CONTRAST**2 * np.outer(floors == _STRENGTH, floors == _STRENGTH)


def _moments(files: Sequence[Statistics]) -> tuple[Any, Any]:
    samples = np.concatenate(files).astype(float)
    covariance = np.cov(samples.T) + np.diag(0.005 * samples.var(axis=0)) + _floors(samples.shape[1])
    return samples.mean(axis=0).round(4).tolist(), covariance.round(6).tolist()


def _standard(values: np.ndarray) -> np.ndarray:
    return np.asarray((values - values.mean()) / (values.std() + 1e-3))
