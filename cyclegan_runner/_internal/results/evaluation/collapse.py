"""The scores that a collapsed model cannot fool: what all results share, and how each one follows its input."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.likeness import Thumbnail, edge_directions, likeness
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.services.pictures.scans import body_in

SIDE = 128
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DETAIL_BLUR = 3  # In pixels: what a Gaussian of this width removes is fine detail.
_BLOCK, _REACH = 16, 6  # An outline is sought in blocks of this side, up to this far away.
_STEADINESS = 0.01  # What a pixel of distance costs. Without it, a straight outline would slide along itself.
_STRANGERS = 4


class Sketch:
    """An input and its result as small grey squares, and how their bodies differ."""

    def __init__(self, given: np.ndarray, result: np.ndarray, is_scan: bool = False) -> None:
        """Takes two pictures of (rows, columns, channels) in −1…1."""
        self.given, self.result = grey_square(given), grey_square(result)
        self.body = self.body_changed = 0
        """For scans: the pixels in the input's body, and those in only one of the two bodies."""
        if is_scan and given.shape[:2] == result.shape[:2]:
            before, after = body_in(given), body_in(result)
            self.body, self.body_changed = int(before.sum()), int(np.sum(before != after))

    @functools.cached_property
    def thumbnails(self) -> list[Thumbnail]:
        return [Thumbnail([square[..., None]]) for square in (self.given, self.result)]


def grey_square(picture: np.ndarray) -> np.ndarray:
    grey = picture @ _LUMA if picture.shape[2] == 3 else picture.mean(axis=2)
    return resample(grey[..., None].astype(np.float32), Region.of(grey.shape), (SIDE, SIDE))[..., 0]


def shared_detail(squares: Sequence[np.ndarray]) -> float | None:
    """Returns the share of the fine detail that all pictures have at the same place: 0 by chance, and 1 at most."""
    if (count := len(squares)) < 2:
        return None
    detail = np.array(squares, np.float64)
    detail -= ndimage.gaussian_filter(detail, _DETAIL_BLUR, axes=(1, 2))
    power = np.square(detail).mean()
    return float((count * np.square(detail.mean(axis=0)).mean() / power - 1) / (count - 1)) if power > 1e-12 else 0.0


def stamp(sketches: Sequence[Sketch]) -> float | None:
    return shared_detail([each.result for each in sketches])


def follows(sketches: Sequence[Sketch]) -> float | None:
    """Returns how often an input is more like its own result than like four others'. Chance is 0.5."""
    pairs = [each.thumbnails for each in sketches if np.ptp(each.given) > 1e-4]
    if len(pairs) <= _STRANGERS:
        return None
    wins = []
    for number, (given, result) in enumerate(pairs):
        others = {(number + step * len(pairs) // (_STRANGERS + 1)) % len(pairs) for step in range(1, _STRANGERS + 1)}
        strangers = [pairs[other] for other in others if not np.array_equal(pairs[other][0].values, given.values)]
        own = likeness(given, result)
        wins += [(1 + np.sign(own - likeness(given, other))) / 2 for _, other in strangers]
    return float(np.mean(wins)) if wins else None


def moved(sketches: Sequence[Sketch]) -> float | None:
    """Returns how far the input's outlines lie from where the result has them, in % of the picture's side."""
    distances, weights = np.hstack([_shifts(each) for each in sketches])
    return float(100 / SIDE * np.average(distances, weights=weights)) if weights.any() else None


def body_moved(sketches: Sequence[Sketch]) -> float | None:
    """Returns what is body in only the input or only the result, in % of the input's body."""
    body = sum(each.body for each in sketches)
    return 100 * sum(each.body_changed for each in sketches) / body if body else None


def _shifts(sketch: Sketch) -> np.ndarray:
    """Returns, for each block, the length of the shift at which the edges fit best, and how many edges it has."""
    before, after = (edge_directions(square[None, ..., None])[0] for square in (sketch.given, sketch.result))
    blocks, span = SIDE // _BLOCK, _BLOCK + 2 * _REACH
    wanted = before.reshape(blocks, _BLOCK, blocks, _BLOCK).swapaxes(1, 2).reshape(-1, _BLOCK**2, 1).conj()
    around = sliding_window_view(np.pad(after, _REACH), (span, span))[::_BLOCK, ::_BLOCK]
    found = sliding_window_view(around, (_BLOCK, _BLOCK), axis=(2, 3)).reshape(blocks**2, -1, _BLOCK**2)
    strength = np.linalg.norm(wanted, axis=(1, 2))
    fits = (found @ wanted)[..., 0].real / (np.linalg.norm(found, axis=2) * strength[:, None] + 1e-9)
    lengths = np.hypot(*np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]).ravel()
    best = lengths[np.argmax(fits - _STEADINESS * lengths, axis=1)]
    return np.array([np.where(fits.max(axis=1) > 0, best, _REACH), strength**2])  # An outline may be gone.
