"""Finds how far two pictures of one thing are out of line, whatever their contrasts, and moves one onto the other.

It gives each picture the other's contrast (Guimond et al. 2001), and finds a smooth flow from coarse to fine (Lucas
and Kanade 1981). Arrays are (slices, rows, columns, channels), and a single picture is one slice.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

_MOST_VOXELS = 150_000  # Larger pictures are shrunk to this, which bounds the time.
_FEWEST_ALONG = 8
_LEVELS, _EXCHANGES, _ROUNDS = 2, 2, 3
_WINDOW = 3  # The σ of the neighbourhood that moves as one, in a level's voxels.
_STIFFNESS = 0.5  # At this share of the typical edge energy, a place's edges and its neighbours' flow weigh alike.
_PULL_TO_REST = 0.1  # As a share of the stiffness. Without it, a limb slides along its own axis.
_OUTLIER = 2  # A difference this many times the typical one gets half the weight: only one picture shows it.
_BINS, _SAMPLES = 12, 50_000


@dataclass(frozen=True)
class Flow:
    """A displacement field: for each place in the fixed picture, the shift to the same thing in the moving one."""

    shifts: np.ndarray
    """The shifts as (3, *a coarse grid), in shares of the picture's sides."""

    def in_voxels(self, shape: tuple[int, ...], z: int) -> np.ndarray:
        """Returns the shifts in voxels, as (3, rows, columns), for slice `z` of a picture of this shape."""
        weights = map(_interpolation, self.shifts.shape[1:], shape)
        along_z, along_y, along_x = weights
        plane = along_y @ np.tensordot(along_z[z], self.shifts, (0, 1)) @ along_x.T
        return np.asarray(plane * np.reshape(shape, (3, 1, 1)))

    def moved(self, volume: np.ndarray, slices: Iterable[int], nearest: bool = False) -> Iterator[np.ndarray]:
        """Yields slices of the moving picture, in line with the fixed one.

        Unless `nearest`, it interpolates with cubic splines, since linear interpolation would blur them.
        """
        low, high, shape = volume.min(), volume.max(), volume.shape[:3]
        if not nearest:
            for axis in range(3):
                volume = ndimage.spline_filter1d(volume, 3, axis, np.float32, mode="nearest")
        for z in slices:
            places = self.in_voxels(shape, z) + np.mgrid[z : z + 1, : shape[1], : shape[2]][:, 0]
            yield np.clip(_sampled(volume, places, order=0 if nearest else 3), low, high)


def register(fixed: np.ndarray, moving: np.ndarray, spacing: tuple[float, ...] = (1, 1, 1)) -> Flow:
    """Finds the flow that aligns `moving` with `fixed`.

    Both must be on one grid. It reaches shifts of about a twentieth of the picture.
    """
    levels, shifts = _level_shapes(fixed.shape[:3], spacing), np.zeros((3, 1, 1, 1), np.float32)
    # Contrasts are exchanged on a finer grid than any level's. A blurred edge would pass for a tissue of its own.
    fine = tuple(np.minimum(fixed.shape[:3], np.multiply(levels[-1], 2)).tolist())
    one, other = (_resized(each, fine).mean(axis=3) for each in (fixed, moving))
    for shape in levels:
        sides = np.reshape(shape, (3, 1, 1, 1)).astype(np.float32)
        for _ in range(_EXCHANGES):
            target, source = (_resized(each, shape) for each in _in_both_contrasts(one, other, shifts))
            flow = sides * np.moveaxis(_resized(np.moveaxis(shifts, 0, 3), shape), 3, 0)
            for _ in range(_ROUNDS):
                flow = _improved(flow, target, _sampled(source, np.indices(shape) + flow))
            shifts = flow / sides
    return Flow(shifts)


def _level_shapes(shape: tuple[int, ...], spacing: tuple[float, ...]) -> list[tuple[int, ...]]:
    """Returns the levels' shapes from coarse to fine, with voxels as near to cubes as the picture's own allow."""

    def with_voxels_of(size: float) -> tuple[int, ...]:
        sides = zip(shape, spacing, strict=True)
        return tuple(min(side, max(_FEWEST_ALONG, round(side * step / size))) for side, step in sides)

    size = min(spacing[1:]) * (2 if shape[0] > 1 else 1)
    while math.prod(with_voxels_of(size)) > _MOST_VOXELS:
        size *= 1.25
    return list(dict.fromkeys(with_voxels_of(size * 2**level) for level in reversed(range(_LEVELS))))


def _improved(flow: np.ndarray, target: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Updates the flow with each window's shift that best explains the difference, to first order."""
    misfit = np.sqrt(np.square(target - found).mean(axis=(0, 1, 2))) + 1e-6  # A contrast that fits badly counts less.
    target, found = (np.moveaxis(each / misfit, 3, 0) for each in (target, found))
    between = (target + found) / 2
    slopes = np.stack(
        [np.gradient(between, axis=axis) if between.shape[axis] > 1 else 0 * between for axis in (1, 2, 3)]
    )
    trusted = slopes / (1 + np.square((target - found) / _OUTLIER))
    structure = np.einsum("ic...,jc...->ij...", trusted, slopes)
    pull = np.einsum("ic...,c...->i...", trusted, target - found) + np.einsum("ij...,j...->i...", structure, flow)
    stiffness = _STIFFNESS * np.trace(structure).mean() / 3 + 1e-9
    matrix = _smoothed(structure)
    matrix[range(3), range(3)] += (1 + _PULL_TO_REST) * stiffness
    return _solved(matrix, _smoothed(pull + stiffness * flow))


def _solved(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves symmetric 3 × 3 systems along the first axes, by Cramer's rule. LAPACK takes many times as long."""
    matrix, vector = (each / matrix[0, 0] for each in (matrix, vector))  # Or a flat area's determinant would underflow.
    adjugate = np.stack([np.cross(matrix[row - 2], matrix[row - 1], axis=0) for row in range(3)])
    return np.asarray((adjugate * vector).sum(axis=1) / (adjugate[0] * matrix[0]).sum(axis=0))


def _in_both_contrasts(one: np.ndarray, other: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each picture with two channels: in the first one's contrast, and in the second one's."""
    places = np.array(np.unravel_index(np.arange(0, one.size, one.size // _SAMPLES | 1), one.shape))
    sides, cells = np.reshape(one.shape, (3, 1)), np.reshape(shifts.shape[1:], (3, 1))
    moved = np.rint(places + sides * shifts[:, *(places * cells // sides)]).clip(0, sides - 1).astype(int)
    of_one, of_other = one[*places], other[*moved]
    return np.stack([one, _mapped(one, of_one, of_other)], 3), np.stack([_mapped(other, of_other, of_one), other], 3)


def _mapped(picture: np.ndarray, examples: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Replaces each value by the mean partner of the examples that are about the same."""
    shares = np.linspace(0, 1, _BINS)
    bins = np.searchsorted(
        np.union1d(np.quantile(examples, shares), examples.min() + shares * np.ptp(examples)), examples
    )
    counts = np.bincount(bins)
    centres, means = (np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (examples, partners))
    return np.asarray(np.interp(picture, centres, means), np.float32)


def _smoothed(values: np.ndarray) -> np.ndarray:
    return np.asarray(ndimage.gaussian_filter(values, _WINDOW, axes=(-3, -2, -1), mode="nearest", truncate=2.5))


def _sampled(volume: np.ndarray, places: np.ndarray, order: int = 1) -> np.ndarray:
    options = {"output": np.float32, "order": order, "mode": "nearest", "prefilter": False}
    return np.stack([ndimage.map_coordinates(each, places, **options) for each in np.moveaxis(volume, 3, 0)], axis=-1)


def _resized(volume: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, side in enumerate(shape):
        volume = np.moveaxis(np.tensordot(_interpolation(volume.shape[axis], side), volume, (1, axis)), 0, axis)
    return volume


def _interpolation(old: int, new: int) -> np.ndarray:
    """Returns the (new, old) weights of linear, antialiased resizing."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    weights = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old)) / max(1, old / new))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
