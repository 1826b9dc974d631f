"""Chooses each domain's channels, and how its values are scaled for the networks."""

import math
from collections import Counter
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.dataset.items import MAX_BAD_SHARE
from cyclegan_runner._internal.services.dataset.profile import Profile, Sampled
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.training.survey.choices import Choices, undecided
from cyclegan_runner.utils.errors import UsageError, some_of
from cyclegan_runner.utils.schema import DatasetConfig

CT_WINDOW = [-1024, 3071]  # All that a scanner's twelve bits hold, so that no bone is clipped.
_MOST_CLASSES = 32


def choose_values(choices: Choices, a: Profile, b: Profile) -> None:
    """Chooses `dataset.labels`, `channels` and `value_range`."""
    if choices.is_open("dataset.value_range") and (maps := [each.letter for each in (a, b) if _is_label_maps(each)]):
        choices.choose("A few small whole numbers are classes", {"dataset.labels": maps})
    if choices.is_open("dataset.channels"):
        counts = [_channels_of(a), _channels_of(b)]
        # A grey photo beside colour photos, or for pretrained weights, is a colour photo that has no colour.
        if choices.config.model.pretrained or any(
            each.is_photos and n == 3 for each, n in zip((a, b), counts, strict=True)
        ):
            is_grey_photos = [_is_8_bit_photos(each) and not _is_label_maps(each) for each in (a, b)]
            counts = [3 if is_grey else n for is_grey, n in zip(is_grey_photos, counts, strict=True)]
        choices.choose(f"A has {counts[0]} channel(s), and B has {counts[1]}", {"dataset.channels": _for_both(counts)})
    if choices.is_open("dataset.value_range"):
        (range_a, why_a), (range_b, why_b) = (_range_of(each, choices.config.dataset) for each in (a, b))
        why = f"Both have {why_a}" if why_a == why_b else f"A has {why_a}. B has {why_b}"
        is_one_each = any(isinstance(each, list) and isinstance(each[0], list) for each in (range_a, range_b))
        choices.choose(
            why, {"dataset.value_range": [range_a, range_b] if is_one_each else _for_both([range_a, range_b])}
        )


def _for_both(values: list[Any]) -> Any:
    return values[0] if values[0] == values[1] else values


def _is_8_bit_photos(domain: Profile) -> bool:
    return domain.is_photos and all(sample.values.dtype == np.uint8 for sample in domain.samples)


def _is_label_maps(domain: Profile) -> bool:
    samples = [sample.values for sample in domain.samples]
    are_numbers = all(each.shape[1] == 1 and np.isin(each, range(_MOST_CLASSES)).all() for each in samples)
    return are_numbers and 2 * sum(each.min() == 0 < each.max() for each in samples) > len(samples)


def _channels_of(domain: Profile) -> int:
    counts = Counter(reader.own_channels for reader in domain.readers)
    [(commonest, count)] = counts.most_common(1)
    if domain.is_photos:  # Grey and colour convert to each other.
        return 3 if counts[3] > MAX_BAD_SHARE * len(domain.readers) or commonest != 1 else 1
    if count < (1 - MAX_BAD_SHARE) * len(domain.readers) and any(each.has_data_channels for each in domain.readers):
        examples = {reader.own_channels: reader.path for reader in domain.readers}
        found = some_of(f"{path} has {number}" for number, path in examples.items())
        raise UsageError(f"{domain.name}'s files differ in their number of channels: {found}. Keep one kind.")
    return commonest


def _range_of(domain: Profile, settings: DatasetConfig) -> tuple[Any, str]:
    """Returns the domain's `value_range`, and what kind of values it has."""
    samples = domain.samples
    if not samples or (_is_8_bit_photos(domain) and domain.letter not in settings.labels):
        return None, "8-bit pictures"
    if domain.letter in settings.labels:
        return _range_of_labels(domain, settings), "labels"
    # A scan without air, such as a CT of a small part, gives no sign of what it is.
    scans = [
        sample for sample in samples if sample.is_ct or sample.reader.meaning.get("modality") or sample.range.min() >= 0
    ]
    if ct := [sample for sample in scans if sample.is_ct]:
        if others := [sample for sample in scans if not sample.is_ct]:
            raise undecided(
                f"{domain.name} mixes CT, such as {ct[0].reader.path}, with what is not, such as "
                f"{others[0].reader.path}. Move one kind away, or say how to scale them.",
                *({"dataset.value_range": each} for each in (CT_WINDOW, "per_channel")),
            )
        return CT_WINDOW, "Hounsfield units, which keep one scale"
    if all(is_named_ct(sample.reader) and 900 < sample.range.max() < 4096 for sample in samples):
        return [0, 4095], "CT that was shifted to be positive, which keeps one scale"
    has_units = domain.most(reader.has_absolute_units for reader in domain.readers)
    is_colour = domain.most(reader.own_channels == 3 and not reader.has_data_channels for reader in domain.readers)
    is_data = domain.most(reader.has_data_channels for reader in domain.readers)
    is_8_bit = all(sample.values.dtype == np.uint8 for sample in samples)
    if (is_8_bit and (is_colour or has_units)) or (not is_data and not has_units and _fill_their_type(samples)):
        return None, "values that suit their pixel type"
    if has_units or is_colour:
        ranges = _fixed_ranges(
            samples, apart=is_data and settings.channels_of(domain.letter) == samples[0].values.shape[1]
        )
        return ranges if len(ranges) > 1 else ranges[0], "measured values, which keep one scale"
    return "per_channel", "values without units, which are scaled for each file and channel"


def _fill_their_type(samples: list[Sampled]) -> bool:
    """Whether a typical file spans half of its pixel type's range, and none reaches far beyond that."""
    spans = []
    for sample in samples:
        black, white = type_range(sample.values.dtype)
        low, high = (np.array([sample.range.min(), sample.range.max()]) - black) / (white - black)
        if low < -0.05 or high > 1.05:
            return False
        spans.append(high - low)
    return bool(np.median(spans) >= 0.5)


def _fixed_ranges(samples: list[Sampled], apart: bool) -> list[list[float]]:
    """Returns ranges from the lowest to the highest value: one for each channel if `apart`, or else one for all.

    It leaves out outliers, which lie over a range's width beyond the percentiles.
    """
    samples = [sample for sample in samples if sample.values.shape[1] == samples[0].values.shape[1]]
    lows, highs = (
        np.min([each.range[0] for each in samples], axis=0),
        np.max([each.range[1] for each in samples], axis=0),
    )
    ranges = []
    for channel, (low, high) in enumerate(zip(lows, highs, strict=True)):
        values = np.concatenate([sample.values[:, channel] for sample in samples])
        near = values[(values >= 2 * low - high) & (values <= 2 * high - low)].astype(float)
        ranges.append((near.min(initial=low), near.max(initial=high)))
    ranges = ranges if apart else [(min(low for low, _ in ranges), max(high for _, high in ranges))]
    return [_rounded_outwards(float(low), float(high)) for low, high in ranges]


def _rounded_outwards(low: float, high: float) -> list[float]:
    """Rounds a range outwards to two digits of its width, which also leaves room for files that were not sampled."""
    step = 10 ** math.floor(math.log10(high - low) - 1)
    ends = (float(f"{count * step:.12g}") for count in (math.floor(low / step), math.ceil(high / step)))
    return [int(end) if end.is_integer() else end for end in ends]


def _range_of_labels(domain: Profile, settings: DatasetConfig) -> list[float] | None:
    """Spreads the classes over the range, since those numbered 0, 1, 2 would all look black."""
    if _fill_their_type(domain.samples) or domain.is_scenes or not (classes := domain.classes(settings)):
        return None
    low, high = min(map(min, classes)), max(map(max, classes))
    return [low, high] if low < high else None
