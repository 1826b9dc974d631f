"""Makes cases of the files that a trained model is given, as its training files were made into cases."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from cyclegan_runner._internal.services.dataset.listing import name_pattern
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading
from cyclegan_runner._internal.services.pictures.stacked import stacked

Inputs = dict[Path, Reader | ImageError]  # Each case's reader, or why it has none, by its first file.


def open_inputs(
    paths: Iterable[Path], reading: Reading, patterns: NamePatterns | None, pairs_folders: Mapping[Path, bool]
) -> Inputs:
    """Joins series, stacks the files of one picture's channels, and cuts the input's half from pairs side by side.

    Args:
        paths: Files, and no folders.
        reading: How the model's training files were read.
        patterns: What their names were like.
        pairs_folders: Folders whose files each hold a pair, with whether the input is the right half.
    """
    inputs: Inputs = {path: reader or _problem_of(path, reading) for path, reader in open_all(paths, reading).items()}
    damaged = {name_pattern(path): path for path, found in inputs.items() if isinstance(found, ImageError)}
    for path, reader in readers_among(inputs).items():
        if reader.series and len(reader.files) > 1 and (gap := damaged.get(name_pattern(path))):
            inputs[path] = ImageError(
                f"its series is skipped, since {gap.name} may be a slice of it. Repair or remove that"
            )
    if patterns and patterns.stacks:
        _stack_channels(inputs, patterns)
    if pairs_folders:
        _cut_halves(inputs, pairs_folders)
    return inputs


def readers_among(inputs: Inputs) -> dict[Path, Reader]:
    return {path: found for path, found in inputs.items() if isinstance(found, Reader)}


def _stack_channels(inputs: Inputs, patterns: NamePatterns) -> None:
    """Replaces the files of each picture by one reader, under the first one's name."""
    readers = {str(path): reader for path, reader in readers_among(inputs).items()}
    hits = ((name, hit) for name in readers if (hit := patterns.hit_anywhere(name)))
    for names in patterns.pictures(hits, {name for name, reader in readers.items() if len(reader.files) > 1}).values():
        first, *others = map(Path, names)
        try:
            inputs[first] = stacked([readers[name] for name in names])
        except ImageError as error:
            inputs[first] = error
        for other in others:
            del inputs[other]


def _cut_halves(inputs: Inputs, folders: Mapping[Path, bool]) -> None:
    for path, reader in readers_among(inputs).items():
        place = path.parent.resolve() / path.name
        if (folder := next(filter(place.is_relative_to, folders), None)) and reader.is_plain:
            inputs[path] = Half(reader, folders[folder])
        elif folder:
            inputs[path] = ImageError(
                "holds pairs side by side, and only single pictures are cut. Save its inputs apart"
            )


def _problem_of(path: Path, reading: Reading) -> ImageError:
    try:
        open_file(path, reading)
    except ImageError as error:
        return error
    return ImageError("changed while it was being read")
