"""Which file each input becomes. No two share an output, and no output is an input."""

import contextlib
import itertools
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.images.listing import TIFF_SIGNATURES, list_images
from cyclegan_runner._internal.images.pixels import PixelFormat
from cyclegan_runner.utils.errors import UsageError


@dataclass(frozen=True)
class Job:
    source: Path
    outputs: list[Path]


def find_inputs(inputs: list[Path], out: Path) -> tuple[dict[Path, Path], int]:
    """Each image's path relative to its argument, and the number of files in other formats."""
    found: dict[Path, Path] = {}
    unsupported = 0
    for given in inputs:
        if given.is_dir():
            listing = list_images(given)
            listing.warn_of_unsupported()
            unsupported += len(listing.unsupported)
            holds_out = out.resolve() != given.resolve() and out.resolve().is_relative_to(given.resolve())
            earlier_results = out.resolve().relative_to(given.resolve()) if holds_out else None
            names = (name for name in map(Path, listing.images) if earlier_results not in name.parents)
            found |= {given / name: name for name in names}
        elif os.path.lexists(given):
            found.setdefault(given, Path(given.name))
        else:
            raise UsageError(f"there is no file or folder {given}.")
    if not found:
        raise UsageError(f"there are no images in {', '.join(map(str, inputs))}.")
    return found, unsupported


def plan_jobs(inputs: dict[Path, Path], out: Path, results: dict[str, PixelFormat]) -> list[Job]:
    """Names each input's output files. `results` maps what is added to the stem to that output's format."""
    stems = Counter(_folded(name.with_suffix("")) for name in inputs.values())
    sources = {os.path.realpath(source) for source in inputs}
    taken: set[str] = set()
    jobs = []
    for source, name in inputs.items():
        plain = name.with_suffix("")
        stem = plain if stems[_folded(plain)] == 1 else name
        endings = [tag + _suffix(source, pixel_format) for tag, pixel_format in results.items()]
        for number in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            outputs = [out / f"{stem}{number}{ending}" for ending in endings]
            if taken.isdisjoint(map(_folded, outputs)):
                break
        if number or stem != plain:
            log.warning("%s shares its name with another input, so it becomes %s", source, outputs[0])
        for output in outputs:
            if os.path.realpath(output) in sources:
                raise UsageError(f"{output} is an input, and would be overwritten. Choose another --out folder.")
        taken.update(map(_folded, outputs))
        jobs.append(Job(source, outputs))
    return jobs


def _folded(path: Path) -> str:
    return str(path).casefold()  # Some file systems ignore case.


def _suffix(source: Path, result: PixelFormat) -> str:
    is_tiff = False
    with contextlib.suppress(OSError), source.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    fits_png = result.channels in (1, 3, 4) and result.dtype in ("uint8", "uint16")
    return ".png" if fits_png and not is_tiff else ".tif"
