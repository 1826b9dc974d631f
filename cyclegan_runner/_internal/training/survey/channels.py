"""Chooses each domain's channels, and finds the domains that are label maps."""

import contextlib
import math
from collections import Counter

import numpy as np

from cyclegan_runner._internal.services.dataset.items import MAX_BAD_SHARE
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.training.survey.choices import Choices, for_both
from cyclegan_runner.utils.errors import UsageError, some_of


def choose_labels(choices: Choices, a: Profile, b: Profile) -> None:
    if choices.is_open("dataset.value_range") and choices.is_open("dataset.labels"):
        maps = [each.letter for each in (a, b) if _is_label_maps(each, choices)]
        choices.choose("Flat regions of a few values are classes", {"dataset.labels": maps})


def choose_channels(choices: Choices, a: Profile, b: Profile) -> None:
    """Chooses `dataset.channels`. Call it once it is known whether the files are pairs."""
    if not choices.is_open("dataset.channels"):
        return
    counts = {each: _channels_of(each) for each in (a, b)}
    if any(each.is_photos and count == 3 for each, count in counts.items()):
        # A grey photo beside colour photos is a colour photo that has no colour.
        photos = (
            each for each in counts if _is_8_bit_photos(each) and each.letter not in choices.config.dataset.labels
        )
        counts |= {each: 3 for each in photos if counts[each] == 1}
    why = f"A has {counts[a]} channel(s), and B has {counts[b]}"
    if choices.dataset.paired and _is_cut_out(b):
        counts |= {each: 4 for each in counts if _is_cut_out(each)}
        why = "The targets' transparency is learnt too"
    choices.choose(why, {"dataset.channels": for_both([counts[a], counts[b]])})


def _is_cut_out(domain: Profile) -> bool:
    return 2 * sum("transparent" in each.reader.meaning for each in domain.samples) > len(domain.samples)


def _is_8_bit_photos(domain: Profile) -> bool:
    return domain.is_photos and all(sample.values.dtype == np.uint8 for sample in domain.usual_samples)


def _is_label_maps(domain: Profile, choices: Choices) -> bool:
    samples = [sample for sample in domain.samples if sample.extremes[0] < sample.extremes[1]]
    if 3 * sum(each.is_flat for each in samples) <= 2 * len(samples):
        return False
    channels = _channels_of(domain)
    classes = [np.unique(each.values, axis=0) for each in samples if each.is_flat and each.values.shape[1] == channels]
    # Flat drawings each have colours of their own, and so do the objects of an instance map.
    count = len(np.unique(np.concatenate(classes), axis=0)) if classes else math.inf
    if len(classes) != 1 and count > 0.7 * sum(map(len, classes)):
        return False
    if domain.letter == "a" and count == 2 and max(each.extremes[1] for each in samples) == 255:
        return False  # An input in black and white may be a drawing, whose thin lines need smooth resizing.
    with contextlib.suppress(UsageError):
        return bool(domain.classes(choices.config.dataset.with_keys({"channels": channels})))
    return False


def _channels_of(domain: Profile) -> int:
    counts = Counter(reader.own_channels for reader in domain.readers)
    [(commonest, count)] = counts.most_common(1)
    if domain.is_photos and not any(
        each.has_data_channels for each in domain.readers
    ):  # Grey and colour convert to each other.
        return 3 if counts[3] > MAX_BAD_SHARE * len(domain.readers) or commonest != 1 else 1
    if count < (1 - MAX_BAD_SHARE) * len(domain.readers) and any(each.has_data_channels for each in domain.readers):
        examples = {reader.own_channels: reader.path for reader in domain.readers}
        found = some_of(f"{path} has {number}" for number, path in examples.items())
        raise UsageError(f"{domain.name}'s files differ in their number of channels: {found}. Keep one kind.")
    return commonest
