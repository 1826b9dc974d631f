"""Tells pairs from unrelated pictures by their content, since equal names such as 1.jpg prove nothing."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded
from cyclegan_runner._internal.services.pictures.resampling import resample

_PAIRS, _SIDE, _BINS = 24, 48, 8
_AGREEING = 0.7  # The share of the pairs that must fit better than unrelated ones. Chance gives a quarter.


def names_match(a: Profile, b: Profile) -> bool:
    """Whether over half of the pictures have a partner of the same name."""
    stems = [set(map(domain.files.stem, domain.files.names)) for domain in (a, b)]
    return 2 * len(stems[0] & stems[1]) > max(map(len, stems))


def some_pairs(a: Profile, b: Profile, count: int) -> Iterator[tuple[Reader, Reader]]:
    """Yields readers of files of the same name, evenly spread. Both are on one grid, if they say where they lie."""
    numbers = [{domain.files.stem(name): file for file, name in enumerate(domain.files.names)} for domain in (a, b)]
    for stem in spread_over(sorted(numbers[0].keys() & numbers[1].keys()), count):
        try:
            one, other = a.reader(numbers[0][stem]), b.reader(numbers[1][stem])
        except ImageError:
            continue
        one, other = (reader.with_channels(reader.own_channels) for reader in (one, other))
        if (
            can_be_regridded(one, other)
            and not one.grid.matches(other.grid)
            and (grid := overlap(one.grid, other.grid))
        ):
            one, other = regridded(one, grid, other.grid), regridded(other, grid)
        yield one, other


def contents_match(a: Profile, b: Profile) -> bool:
    """Whether most pictures have more mutual information with their partner than with three unrelated pictures."""
    pairs = []
    for readers in some_pairs(a, b, _PAIRS):
        with contextlib.suppress(ImageError):
            pairs.append((_thumbnail(readers[0]), _thumbnail(readers[1])))
    wins = []
    for number, (one, partner) in enumerate(pairs):
        strangers = [pairs[(number + step) % len(pairs)][1] for step in range(1, min(4, len(pairs)))]
        strangers += [partner[::-1], partner[::-1, ::-1], partner.T][: 3 - len(strangers)]
        wins.append(
            _shared_information(one, partner) >= max(_shared_information(one, each) for each in strangers) - 1e-9
        )
    return bool(wins) and bool(np.mean(wins) >= _AGREEING)


def _thumbnail(reader: Reader) -> np.ndarray:
    """Returns the middle plane, or the middle of a scene, as ranks in a few bins.

    Ranks make the contrast irrelevant.
    """
    reader = reader.with_reading(replace(reader.reading, must_cover=(256, 256))) if reader.is_plain else reader
    if reader.is_scene:
        extent = np.minimum(reader.grid.shape, 1024)
        middle = Region.of(extent.tolist(), ((reader.grid.shape - extent) // 2).tolist())
        picture = reader.read(reader.grid.part(middle))
    else:
        picture = reader.picture(reader.middle()[0])
    grey = picture.values.mean(axis=2, keepdims=True, dtype=np.float32)
    shade = resample(grey, Region.of(grey.shape[:2]), (_SIDE, _SIDE))[..., 0]
    return np.asarray(np.searchsorted(np.quantile(shade, np.arange(1, _BINS) / _BINS), shade))


def _shared_information(one: np.ndarray, other: np.ndarray) -> float:
    joint = np.bincount((one * _BINS + other).ravel(), minlength=_BINS**2).reshape(_BINS, _BINS) / one.size
    apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    return float(np.sum(joint[joint > 0] * np.log(joint[joint > 0] / apart[joint > 0])))
