"""Tells pairs from unrelated pictures by looking at them, since equal names such as 1.jpg prove nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cyclegan_runner._internal.ground.spread import spread_over
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.grid import Region
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded
from cyclegan_runner._internal.services.pictures.resampling import resample
from cyclegan_runner._internal.training.survey.domain import Domain

_PAIRS, _SIDE, _BINS = 24, 48, 8
_AGREEING = 0.7  # The share of the pairs that must fit better than strangers do. Chance gives a quarter.


def names_match(a: Domain, b: Domain) -> bool:
    """Whether over half of the pictures have a partner of the same name."""
    stems = [set(map(domain.files.stem, domain.files.names)) for domain in (a, b)]
    return 2 * len(stems[0] & stems[1]) > max(map(len, stems))


def some_pairs(a: Domain, b: Domain, count: int) -> Iterator[tuple[Reader, Reader]]:
    """Files of the same name, evenly spread. Both are on one grid, if they say where they lie."""
    numbers = [{domain.files.stem(name): file for file, name in enumerate(domain.files.names)} for domain in (a, b)]
    for stem in spread_over(sorted(numbers[0].keys() & numbers[1].keys()), count):
        try:
            one, other = a.files.reader(numbers[0][stem]), b.files.reader(numbers[1][stem])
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


def contents_match(a: Domain, b: Domain) -> bool:
    """Whether a picture says more about its partner than about three strangers."""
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


def is_side_by_side(paths: list[Path], crop: tuple[int, int]) -> bool:
    """Whether most files have halves of the crop's shape, or a seam down the middle."""
    votes = []
    for path in paths:
        with contextlib.suppress(ImageError):
            reader = open_file(path, Reading(must_cover=(256, 512)))
            shade = reader.with_channels(reader.own_channels).picture().values.mean(axis=2)
            aspect = shade.shape[1] / 2 / shade.shape[0]
            steps, middle = np.abs(np.diff(shade, axis=1)).mean(axis=0), shade.shape[1] // 2
            around = steps[max(0, middle - 9) : middle + 8]
            has_seam = around.size > 2 and steps[middle - 1 : middle + 1].max() > 2 * np.median(around)
            votes.append(has_seam or any(abs(aspect / wanted - 1) < 0.05 for wanted in (1, crop[1] / crop[0])))
    return 2 * sum(votes) >= len(votes)


def _thumbnail(reader: Reader) -> np.ndarray:
    """The middle plane, or the middle of a scene, as ranks in a few bins. Ranks make the contrast irrelevant."""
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
