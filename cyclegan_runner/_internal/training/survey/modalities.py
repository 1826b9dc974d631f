"""Tells the domains in a hospital's export apart by what its DICOM headers say."""

import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path

from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.files import modality_of
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.reader import Reading


def patterns_by_modality(dataset: Dataset, folder: Path) -> dict[str, str]:
    """Finds patterns such as `{case}@MR`, by their words, if there is a folder of DICOM series for each patient.

    Where patients have several series of a modality, each kind of series gets a pattern of its own.
    """
    with contextlib.suppress(ImageError):
        if not open_file(dataset.some_files(folder)[-1], Reading()).format.names_patient:
            return {}
    series: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, reader in dataset.headers(folder).kept.items():
        if "/" in name and (modality := modality_of(reader)):
            series[modality].append((name.partition("/")[0], os.path.basename(os.path.dirname(name))))
    patterns = {}
    for modality, found in sorted(series.items()):
        cases = {case for case, _ in found}
        if len(cases) == len(found):
            patterns[modality] = f"{{case}}@{modality}"
            continue
        kinds = defaultdict(list)
        for case, name in found:
            kinds[_without_numbers(name)].append(case)
        usual = (kind for kind, each in sorted(kinds.items()) if len(set(each)) == len(each) > len(cases) / 2)
        patterns |= {f"{modality} {kind.strip('*_- ')}": f"{{case}}/*{kind.lstrip('*')}@{modality}" for kind in usual}
    return patterns if len(patterns) > 1 else {}


def _without_numbers(name: str) -> str:
    """Replaces dates and series numbers by `*`. The digit of `T1` stays, and so does a name that is only a number."""
    return name if name.isdecimal() else re.sub(r"(?<![^\W_])[\d.]*\d(?![^\W_])|\d{3,}", "*", name)
