"""Measures how two unpaired domains relate: whether they have one contrast, and whether they differ in a look."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.training.survey.examples import some_pictures

_PICTURES, _SIDE, _PIXELS = 32, 128, 20_000
_HIDDEN, _RIDGE = 64, 0.01
_LEAST_FIT = 0.15  # Below this correlation, a domain's structure says nothing about its brightness.
# Measured: tiles of tissue have a composition of 0.03 and a variety of hues of 0.16; sets of photos, 0.14 and 0.23
# or more.
_COMPOSED, _VARIED = 0.08, 0.19
_ERRORS_APART, _SLIGHT = 3, 0.05  # Levels differ from so many standard errors, and this share of a picture's spread.
_FADED = 0.6  # Haze and darkness leave less than this share of the other domain's tones.


class Unpaired:
    """A few small pictures of each domain. It reads them only when asked."""

    def __init__(self, a: Profile, b: Profile) -> None:
        self._domains = a, b

    @functools.cached_property
    def _by_file(self) -> list[list[list[np.ndarray]]]:
        return [_small_pictures(domain) for domain in self._domains]

    @property
    def _pictures(self) -> list[list[np.ndarray]]:
        return [[picture for file in files for picture in file] for files in self._by_file]

    @property
    def have_the_same_levels(self) -> bool:
        """Whether the domains' values, without their noise, differ no more than their files do among themselves."""
        pictures = [picture for domain in self._pictures for picture in domain]
        if min(map(len, self._by_file)) < 2 or len({picture.shape[2] for picture in pictures}) > 1:
            return False
        a, b = (np.array(list(map(_levels, files))) for files in self._by_file)
        error = np.sqrt(a.var(axis=0, ddof=1) / len(a) + b.var(axis=0, ddof=1) / len(b))
        slight = _SLIGHT * np.mean([picture.std() for picture in pictures])
        return bool((np.abs(a.mean(axis=0) - b.mean(axis=0)) <= np.maximum(_ERRORS_APART * error, slight)).all())

    @functools.cached_property
    def agreement(self) -> float | None:
        """How far what is bright in A is bright in B: 1 for one contrast, and −1 for a negative. None if unknown.

        In each domain, a regression predicts a pixel's brightness from the structure around it, which is the same in a
        negative. This is the correlation of the two predictions.
        """
        is_scans = all(domain.is_scans for domain in self._domains)
        samples = [_structure_and_brightness(pictures, is_scans) for pictures in self._pictures]
        if any(len(brightness) < 10 * _HIDDEN for _, brightness in samples):
            return None
        fits = [np.linalg.solve(x.T @ x / len(x) + _RIDGE * np.eye(x.shape[1]), x.T @ y / len(x)) for x, y in samples]
        if any(np.std(x @ fit) <= _LEAST_FIT * y.std() for (x, y), fit in zip(samples, fits, strict=True)):
            return None
        both = np.concatenate([x for x, _ in samples])
        return float(np.corrcoef(both @ fits[0], both @ fits[1])[0, 1])

    @property
    def are_scenes_of_the_world(self) -> bool:
        """Whether both domains are composed pictures of many colours, as photos and drawings are, and tissue is not."""
        return all(
            len(pictures) > 3 and _composition(pictures) > _COMPOSED and _variety_of_hues(pictures) > _VARIED
            for pictures in self._pictures
        )

    @property
    def is_one_faded(self) -> bool:
        """Whether one domain's pictures span far fewer tones than the other's."""
        spans = [np.median([np.ptp(np.quantile(each.mean(2), [0.01, 0.99])) for each in one]) for one in self._pictures]
        return bool(min(spans) < _FADED * max(spans))


def _levels(planes: Sequence[np.ndarray]) -> np.ndarray:
    """Returns some quantiles of a file's smoothed channels, and of the differences between them."""
    pixels = np.concatenate([ndimage.gaussian_filter(each, (3, 3, 0)).reshape(-1, each.shape[2]) for each in planes])
    return np.quantile(np.hstack([pixels, np.diff(pixels)])[::5], [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)


def _small_pictures(domain: Profile) -> list[list[np.ndarray]]:
    """Returns some planes of each of some files, shrunk to about one size."""
    files, readers = [], spread_over(domain.readers, _PICTURES)
    for reader in readers:
        with contextlib.suppress(ImageError):
            planes, count = some_pictures(reader.with_channels(reader.own_channels)), _PICTURES // len(readers)
            found = []
            for number in np.unique((np.arange(count) + 0.5) * len(planes) // count).astype(int):
                values = planes[number].values[..., : None if reader.has_data_channels else 3].astype(np.float32)
                shape = np.ceil(np.multiply(values.shape[:2], min(1, _SIDE / min(values.shape[:2])))).astype(int)
                found.append(resample(values, Region.of(values.shape[:2]), shape.tolist())[: 4 * _SIDE, : 4 * _SIDE])
            files.append(found)
    return files


def _structure_and_brightness(pictures: Sequence[np.ndarray], is_scans: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns random features of the edges around some pixels and of their place, and their brightness. All by rank."""
    greys, rows, rng = [each.mean(axis=2) for each in pictures], [np.zeros((0, 14))], np.random.default_rng(0)
    low, high = np.quantile(np.concatenate([[0], *(grey.ravel()[::7] for grey in greys)]), [0.01, 0.99])
    for grey in greys:
        maps = [grey]
        for blur in (1, 2, 4):
            edges = ndimage.gaussian_gradient_magnitude(grey, blur), np.abs(ndimage.gaussian_laplace(grey, blur))
            maps += [*edges, *(ndimage.gaussian_filter(each, 2 * blur) for each in edges)]
        # The air around a body is dark in every contrast, so it says nothing.
        inside = ndimage.binary_fill_holes(grey > low + (high - low) / 10) if is_scans else np.ones(grey.shape, bool)
        maps.append(ndimage.distance_transform_edt(inside) if is_scans else np.indices(grey.shape)[0] / len(grey))
        rows.append(
            rng.permutation(np.stack(maps, -1)[ndimage.binary_erosion(inside, iterations=3)])[: _PIXELS // len(greys)]
        )
    values = np.concatenate(rows)
    ranks = np.array([np.searchsorted(np.sort(each), each) for each in values.T]).T / max(1, len(values)) * 2 - 1
    weights = np.random.default_rng(0).normal(0, 0.5, (ranks.shape[1], _HIDDEN))
    structure = np.column_stack([ranks[:, 1:], np.ones(len(ranks))])
    return np.hstack([structure, np.maximum(structure @ weights, 0)]), ranks[:, 0]


def _composition(pictures: Sequence[np.ndarray]) -> float:
    """Returns how much of the pictures' layout of brightness, colour or detail they share, such as a sky at the top."""
    layouts = []
    for picture in pictures:
        grey, hue = picture.mean(axis=2), _hue(picture)
        detail = np.log1p(ndimage.gaussian_gradient_magnitude(grey, 1) * 50 / (grey.std() + 1e-9))
        maps = np.dstack([grey, hue.real, hue.imag, detail]).astype(np.float32)
        cells = resample(maps, Region.of(grey.shape), (4, 4)).reshape(16, -1)
        layouts.append((cells - cells.mean(axis=0)) / (cells.std(axis=0) + 1e-6))
    shared = np.square(np.mean(layouts, axis=0)).mean(axis=0).max()
    return float((len(layouts) * shared - 1) / (len(layouts) - 1))


def _variety_of_hues(pictures: Sequence[np.ndarray]) -> float:
    """Returns 0 if all pixels have one hue, and 1 if their hues cancel."""
    hues = np.concatenate([_hue(picture).ravel() for picture in pictures])
    return float(1 - abs(hues.mean()) / np.abs(hues).mean()) if hues.any() else 0


def _hue(picture: np.ndarray) -> np.ndarray:
    """Returns each pixel's place on the colour wheel, as a complex number. Grey is 0."""
    colours = picture[..., :3] - picture[..., :1]
    return np.asarray(colours @ np.exp(2j * np.pi / 3 * np.arange(colours.shape[2])))
