"""The parts of a model's card that are measured on the training items, as the networks see them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import laplace

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.crops import plain_crop, view_of
from cyclegan_runner._internal.services.pictures.detail import have_the_same_detail, show_the_same_picture
from cyclegan_runner._internal.services.pictures.familiarity import MOST_PICTURES, Familiar, input_statistics_of
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Slab
from cyclegan_runner._internal.services.pictures.scans import is_scan
from cyclegan_runner._internal.services.pictures.view import middle_slice
from cyclegan_runner.data_loader._sampler import Sampler

_PICTURES, _PIXELS = 128, 1e9  # Measuring stops at whichever comes first, so that start-up stays quick.


def input_statistics(sampler: Sampler, domain: str, intensity: Intensity) -> Familiar | None:
    """Returns the card's `familiar`, from up to 128 of the domain's pictures."""
    files, first = sampler.by_case(), sampler.read_or_replace(0)[1][domain]
    are_scans, each = is_scan(first.reader), int(np.clip(_PICTURES // len(files), 2, MOST_PICTURES))
    statistics, pictures, pixels = [], 0, 0
    for file in np.random.default_rng(0).permutation(len(files)):
        seen = [_flat(sampler.read_or_replace(item)[1][domain]) for item in spread_over(files[file], each)]
        view, most = view_of(sampler.settings, seen[0]), MOST_PICTURES // len(seen)
        statistics.append(
            np.array([row for one in seen for row in input_statistics_of(one, view, intensity, are_scans, most)])
        )
        pictures, pixels = pictures + len(seen), pixels + len(seen) * math.prod(seen[0].grid.shape)
        if pictures >= _PICTURES or pixels > _PIXELS:
            break
    return Familiar.of(statistics, are_scans)


class Detail(NamedTuple):
    """How the finest detail of inputs and targets compares."""

    is_shared: bool
    """Whether their edges are at the same places, so that an input's detail suits its result. Its noise would not."""
    is_finer: bool
    """Whether the targets are the inputs, but sharper."""


def detail_of_pairs(sampler: Sampler, intensities: Mapping[str, Intensity]) -> Detail:
    """Compares a few pairs, at their own resolution."""
    pairs = [sampler.read_or_replace(item)[1] for item in spread_over(range(len(sampler)), 6)]
    native = sampler.settings.with_keys({"data_loader.fit_resize": False, "spacing": None})
    a, b = ([middle_slice(plain_crop(pair[each], intensities[each], native)) for pair in pairs] for each in "ab")
    roughness = [
        sum(np.abs(laplace(each.mean(axis=2))).mean() / (each.std() + 1e-9) for each in side) for side in (a, b)
    ]
    is_finer, is_noisy = roughness[1] > 1.3 * roughness[0], roughness[0] > 1.5 * roughness[1]
    return Detail(have_the_same_detail(a, b) and not is_noisy, bool(is_finer and show_the_same_picture(a, b)))


def _flat(picture: Picture) -> Picture:
    """Returns a slab's middle slice, or a 2-D picture as it is."""
    return picture.slices[len(picture.slices) // 2] if isinstance(picture, Slab) else picture
