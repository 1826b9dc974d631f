"""What `check` says of a data set: what is in it, and the keys that would suit it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cyclegan_runner._internal.services.pictures.decoded import ImageError, type_range
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner.data_loader._files import Files
from cyclegan_runner.data_loader._source import Source
from cyclegan_runner.data_loader._survey import is_ct
from cyclegan_runner.utils.errors import some_of
from cyclegan_runner.utils.schema import DatasetConfig

_FILES = 16
_CT_WINDOW = [-1000, 2000]


@dataclass(frozen=True)
class _Found:
    reader: Reader
    dtype: str
    low: float
    high: float


def describe(sources: dict[str, Source], settings: DatasetConfig) -> Iterator[str]:
    """Lines about the training images of each domain. Files are read with their own channels, whatever the config's."""
    found = {domain: list(_look_into(source.files[domain])) for domain, source in sources.items()}
    for domain, source in sources.items():
        count = f"{len(source)} image(s) from {len(source.files[domain].names)} file(s) or series"
        yield f"{domain.upper()}: {count}. {_contents(found[domain])}"
    if not all(found.values()):
        return
    wanted = {
        "channels": [_channels(found[domain], settings.channels_of(domain)) for domain in "ab"],
        "value_range": [_range(found[domain], settings, domain) for domain in "ab"],
    }
    now = {
        "channels": [settings.channels_of(domain) for domain in "ab"],
        "value_range": ["auto" if settings.has_auto_range(domain) else settings.range_of(domain) for domain in "ab"],
    }
    proposals = [
        f"  {key}: {json.dumps(values[0] if values[0] == values[1] else values).replace(chr(34), '')}"
        for key, values in wanted.items()
        if values != now[key]
    ]
    if proposals:
        yield "\n".join(["These keys would suit the files:", "dataset:", *proposals])


def _look_into(files: Files) -> Iterator[_Found]:
    for file in np.unique(np.linspace(0, len(files.names) - 1, _FILES).astype(int)).tolist():
        try:
            reader = files.reader(file)
            has_alpha = reader.channels in (2, 4) and not reader.has_data_channels
            reader = reader.with_channels(reader.channels - has_alpha)
            values = reader.sampled_values()
        except ImageError:
            continue  # `check` names it later, when it reads every file.
        yield _Found(reader, values.dtype.name, float(values.min()), float(values.max()))


def _contents(found: list[_Found]) -> str:
    if not found:
        return "None of those looked at can be read."
    readers = [one.reader for one in found]
    facts: dict[str, list[Any]] = {
        "Kinds": [reader.kind for reader in readers],
        "sizes": [_times((*r.plane_shape[::-1], r.plane_count) if r.stack else r.plane_shape[::-1]) for r in readers],
        "axes": [reader.axes for reader in readers],
        "channels": [reader.channels for reader in readers],
        "types": [one.dtype for one in found],
        "pixel sizes": [f"{_times(r.grid.spacing[::-1], '.4g')} {r.grid.unit}" for r in readers if r.grid.unit],
        "values": [f"{min(one.low for one in found):g} to {max(one.high for one in found):g}"],
    }
    parts = (f"{name}: {some_of(dict.fromkeys(values), limit=3)}" for name, values in facts.items() if values)
    return f"In {len(found)} of them:\n  " + "; ".join(parts) + "."


def _times(sides: Iterable[float], style: str = "") -> str:
    return "×".join(format(side, style) for side in sides)


def _channels(found: list[_Found], now: int) -> int:
    counts = Counter(one.reader.reading.channels for one in found)
    is_set_on_purpose = now != DatasetConfig().channels and now in (1, 4) and counts.keys() <= {1, 3}
    return now if is_set_on_purpose or now in counts else counts.most_common(1)[0][0]


def _range(found: list[_Found], settings: DatasetConfig, domain: str) -> Any:
    if chosen := settings.range_of(domain):
        return chosen
    if any(is_ct(one.reader, one.low, one.high) for one in found):
        return _CT_WINDOW
    if settings.has_auto_range(domain):
        return "auto"
    least, most = min(one.low for one in found), max(one.high for one in found)
    low, high = type_range(found[0].dtype)
    fills = (high - low) / (10 if found[0].dtype == "uint8" else 2) <= most - least
    if least == most or (fills and low <= least and most <= high):
        return None
    is_absolute = domain in settings.labels or found[0].reader.kind == "GeoTIFF"
    return [float(f"{value:.4g}") for value in (least, most)] if is_absolute else "auto"
