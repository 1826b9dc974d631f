"""Chooses how each domain's values are scaled for the networks, and asks about holes in the targets."""

import math
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.dataset.crops import WIDTHS_ABOVE
from cyclegan_runner._internal.services.dataset.profile import Profile, Sampled
from cyclegan_runner._internal.services.pictures.decoded import type_range
from cyclegan_runner._internal.services.pictures.scans import CT_WINDOW, is_shifted_ct, why_not_ct
from cyclegan_runner._internal.training.survey.choices import Choices, for_both, undecided
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner._internal.training.survey.probe import Probe
from cyclegan_runner.utils.schema import DatasetConfig

Scale = tuple[Any, str]  # A domain's `value_range`, and what kind of values it has.
_EACH_FILES_OWN: Scale = "per_channel", "values whose scale differs from file to file, and so each file gets its own"
_RAW_MAGNITUDE = 100  # An MR scanner's numbers reach beyond this. Smaller ones have been scaled, or have a unit.
# What the probe's error is multiplied by if a domain's files are each scaled: for an input like MR, and for others.
_LIKELY_GAIN, _UNLIKELY_GAIN = 0.8, 1.12
_HARM = 1.25  # A scale that raises the error in the target's units by this factor has lost information.


def choose_no_data(choices: Choices, examples: Examples) -> None:
    """Chooses `dataset.no_data` for targets with NaNs, and asks about a value that fills holes as NaN would."""
    if not (choices.dataset.paired and choices.is_open("dataset.no_data")) or (value := examples.lone_value) is None:
        return
    holed = [each.b.reader.path for each in examples.all if each.has_holes]
    if isinstance(value, str):
        choices.choose("Where a target is NaN, it counts in no loss", {"dataset.no_data": value} if holed else {})
    elif 2 * len(holed) > len(examples.all):
        raise undecided(
            f"many pixels of the targets, as in {holed[0]}, are exactly {value:g}, and none is near that. Does it "
            "mean that they were not measured, or is it their true value (null)?",
            {"dataset.no_data": int(value) if value.is_integer() else value},
            {"dataset.no_data": None},
        )


def choose_ranges(choices: Choices, a: Profile, b: Profile, examples: Examples) -> None:
    """Chooses `dataset.value_range`: one scale for a domain, unless there is evidence that its files' gains differ."""
    if not choices.is_open("dataset.value_range"):
        return
    known = {each.letter: _known_scale(each, choices.config.dataset) for each in (a, b)}
    unknown = [each for each in (a, b) if not known[each.letter]]
    if unknown and choices.dataset.paired and examples.probe:
        own = _own_by_probe(unknown, examples.probe, examples.is_restoration)
    else:
        own = "".join(each.letter for each in unknown if _gains_differ(each))
    (range_a, why_a), (range_b, why_b) = (
        known[each.letter] or (_EACH_FILES_OWN if each.letter in own else _one_scale(each, choices.config.dataset))
        for each in (a, b)
    )
    why = f"Both have {why_a}" if why_a == why_b else f"A has {why_a}. B has {why_b}"
    is_one_each = any(isinstance(each, list) and isinstance(each[0], list) for each in (range_a, range_b))
    ranges = [range_a, range_b] if is_one_each else for_both([range_a, range_b])
    choices.choose(why, {"dataset.value_range": ranges})


def choose_clipping(choices: Choices) -> None:
    """Keeps the measured values that lie beyond a range which the survey has chosen. Call it once the method is known.

    Some values of every file exceed its own range. A generator with a bounded output could not make those, and a
    discriminator would know it by that.
    """
    settings = choices.config.dataset
    is_judged = {"a": not choices.dataset.paired, "b": not choices.method.predicts_values}
    measured = [each for each in "ab" if settings.range_choice(each) and each not in settings.labels]
    kept = [each for each in measured if not (settings.has_auto_range(each) and is_judged[each])]
    if choices.is_open("dataset.value_range"):
        choices.choose("Values beyond the range are kept", {"dataset.unclipped": kept})


def _known_scale(domain: Profile, settings: DatasetConfig) -> Scale | None:
    """Returns the domain's scale if its files' types, headers or values settle it."""
    samples = domain.usual_samples
    if domain.letter in settings.labels:
        return _range_of_labels(domain, settings), "labels"
    if all(sample.values.dtype == np.uint8 for sample in samples):
        return None, "8-bit pictures"
    # A CT that shows no air gives no sign of what it is.
    ct = [each for each in domain.samples if each.is_ct]
    others = [each for each in domain.samples if not each.is_ct and _is_no_ct(each)]
    if ct and len(ct) >= 3 * len(others):  # The others are named and left out, as they are read.
        return list(CT_WINDOW), "Hounsfield units, which keep one scale"
    if 3 * len(ct) > len(others):
        raise undecided(
            f"{domain.name} mixes CT, such as {ct[0].reader.path}, with what is not in Hounsfield units, such as "
            f"{others[0].reader.path}. Move or correct one kind, or say how to scale them.",
            *({"dataset.value_range": each, "dataset.screen": False} for each in (list(CT_WINDOW), "per_channel")),
        )
    if 2 * sum(is_shifted_ct(sample.values) for sample in samples) > len(samples):
        return [0, 4095], "CT that was shifted to be positive, which keeps one scale"
    if domain.most(reader.has_absolute_units for reader in domain.readers):
        return _one_scale(domain, settings)
    is_data = domain.most(reader.has_data_channels for reader in domain.readers)
    if domain.is_photos and not is_data and _fill_their_type(samples):
        return None, "values that suit their pixel type"
    return None


def _is_no_ct(sample: Sampled) -> bool:
    return bool(sample.reader.meaning.get("modality") or why_not_ct(sample.values))


def _one_scale(domain: Profile, settings: DatasetConfig) -> Scale:
    samples = [each for each in domain.usual_samples if not each.is_ct] or domain.usual_samples
    is_data = domain.most(reader.has_data_channels for reader in domain.readers)
    ranges = _fixed_ranges(samples, apart=is_data and settings.channels_of(domain.letter) == samples[0].values.shape[1])
    return ranges if len(ranges) > 1 else ranges[0], "measured values, which keep one scale"


def _is_like_mr(domain: Profile) -> bool:
    """Whether the files are scans of magnitudes in the hundreds or more, whose gain is usually arbitrary."""
    lows, highs = np.transpose([(each.range.min(), each.range.max()) for each in domain.usual_samples])
    return domain.is_scans and bool(np.median(lows) >= 0 and np.median(highs) > _RAW_MAGNITUDE)


def _says_mr(domain: Profile) -> bool:
    return domain.most(reader.meaning.get("modality") == "MR" for reader in domain.readers)


def _gains_differ(domain: Profile) -> bool:
    """Whether unpaired files are MR, or like it and not known to have one gain."""
    highs = [each.range.max() for each in domain.usual_samples]
    return _says_mr(domain) or (_is_like_mr(domain) and (len(highs) < 3 or max(highs) > 1.2 * min(highs)))


def _own_by_probe(domains: list[Profile], probe: Probe, is_restoration: bool) -> str:
    """Returns the domains that predict, or are predicted, better if each file is scaled by its own range.

    A target must be like MR for that. Any other's level is part of the answer, even if the probe cannot predict it.
    """
    factors = {}
    for domain in domains:
        is_mr = _says_mr(domain) or _is_like_mr(domain)
        is_likely = (_says_mr(domain) or (is_mr and domain.letter == "a")) and not is_restoration
        if is_mr or domain.letter == "a":
            factors[domain.letter] = _LIKELY_GAIN if is_likely else _UNLIKELY_GAIN
    errors = {own: probe.errors(own) for own in ("", "a", "b", "ab") if set(own) <= set(factors)}
    harmless = [own for own, error in errors.items() if error.in_units <= _HARM * errors[""].in_units + 0.02]
    return min(
        harmless or [""], key=lambda own: (errors[own].as_scaled + 0.01) * math.prod(map(factors.__getitem__, own))
    )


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

    They reach the brightest spot, and leave out hot pixels and padding.
    """
    samples = [sample for sample in samples if sample.values.shape[1] == samples[0].values.shape[1]]
    lows, highs = (
        np.min([each.range[0] for each in samples], axis=0),
        np.max([each.range[1] for each in samples], axis=0),
    )
    ranges = []
    for channel, (low, high) in enumerate(zip(lows, highs, strict=True)):
        values = np.concatenate([sample.values[:, channel] for sample in samples])
        is_everywhere = len({each.values[:, channel].min() for each in samples}) == 1  # As air is, and not padding.
        near = values[values >= low - (3 if is_everywhere else 1) * (high - low)].astype(float)
        peaks = (
            each.peaks[channel]
            for each in samples
            if not _is_padding(each, channel, high + WIDTHS_ABOVE * (high - low))
        )
        ranges.append((near.min(initial=low), max([high, *peaks])))
    ranges = ranges if apart else [(min(low for low, _ in ranges), max(high for _, high in ranges))]
    return [_rounded_outwards(float(low), float(high)) for low, high in ranges]


def _is_padding(sample: Sampled, channel: int, limit: float) -> bool:
    """Whether a file's peak is a value that fills what was not measured: it covers an area, or is absurdly high."""
    peak, (low, high) = sample.peaks[channel], sample.range[:, channel]
    return bool(peak > limit or (peak > 2 * high - low and np.mean(sample.values[:, channel] == peak) > 0.005))


def _rounded_outwards(low: float, high: float) -> list[float]:
    """Rounds a range outwards to two digits of its width, which also leaves room for files that were not sampled."""
    step = 10 ** math.floor(math.log10(high - low) - 1)
    ends = (float(f"{count * step:.12g}") for count in (math.floor(low / step), math.ceil(high / step)))
    return [int(end) if end.is_integer() else end for end in ends]


def _range_of_labels(domain: Profile, settings: DatasetConfig) -> list[float] | None:
    """Spreads the classes over the range, since those numbered 0, 1, 2 would all look black."""
    if _fill_their_type(domain.usual_samples) or domain.is_scenes or not (classes := domain.classes(settings)):
        return None
    low, high = min(map(min, classes)), max(map(max, classes))
    return [low, high] if low < high else None
