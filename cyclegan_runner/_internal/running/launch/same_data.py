"""Tells a run's own data, wherever it now lies, from other data, by a sample of the training files."""

import functools
import heapq
import os
import zlib
from collections import ChainMap
from collections.abc import Callable

from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import DatasetConfig

DataSample = dict[str, str]  # A digest of each sampled file's content, by a digest of its domain and name.

_FILES = 32
_LEAST_KEPT = 2 / 3  # In its own folder, a few files may be repaired or removed. A whole domain may not.


def sample_of(dataset: Dataset) -> DataSample:
    """Samples each domain's training files. It is empty if they are missing, or a plugin's loader reads them."""
    return {key: each[key]() for each in _files_of(dataset) for key in heapq.nsmallest(_FILES, each)}


def refuse_other_data(run: RunFolder, stored: DatasetConfig, sample: DataSample | None, dataset: Dataset) -> None:
    """Refuses data that is not what the run has trained on.

    `stored` and `sample` are the run's. Without a sample, one is taken now, if its data is still there.
    """
    sample, now = sample or sample_of(dataset.with_settings(stored)), sample_of(dataset)
    if not sample or sample == now:
        return
    if _places(stored) == _places(dataset.settings):
        contents = ChainMap(*_files_of(dataset))
        kept = sum(key in contents and contents[key]() == digest for key, digest in sample.items())
        if not now or kept > _LEAST_KEPT * len(sample):  # A finished run needs no data.
            return
    given, own = (each.path or each.train_a for each in (dataset.settings, stored))
    where = f"Its data was {own}" if own != given else "That folder's files have changed"
    raise UsageError(
        f"{run.path} has not trained on the files in {given}. {where}. "
        "For a new run, choose another exp.name. To go on training that run with these files, use "
        f"{flag('chkpt', 'latest')} and, if it has finished, {flag('minutes')}."
    )


def _places(settings: DatasetConfig) -> list[str | None]:
    return [path and os.path.realpath(path) for path in (settings.path, settings.train_a, settings.train_b)]


def _files_of(dataset: Dataset) -> list[dict[str, Callable[[], str]]]:
    """Returns, for each domain, what reads each file's content, by the file's key in a sample."""
    if is_plugin(dataset.settings.data_loader.type):
        return []
    try:
        domains = {domain: dataset.profile(domain).files for domain in "ab"}
    except UsageError:
        return []
    return [
        {
            f"{domain}{zlib.crc32(os.fsencode(name)):08x}": functools.partial(files.content, number)
            for number, name in enumerate(files.names)
        }
        for domain, files in domains.items()
    ]
