"""Makes cases of the files that a trained model is given, as its training files were made into cases."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.services.dataset.files import modality_of
from cyclegan_runner._internal.services.dataset.listing import name_pattern
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.opening import open_all, open_file
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.reader import Reader, Reading
from cyclegan_runner._internal.services.pictures.side_by_side import pairs_among
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner.utils.errors import UsageError, some_of

Inputs = dict[Path, Reader | ImageError]  # Each case's reader, or why it has none, by its first file.


def open_inputs(
    paths: Iterable[Path],
    reading: Reading,
    patterns: NamePatterns | None,
    pairs_folders: Mapping[Path, bool],
    is_right: bool | None = None,
) -> Inputs:
    """Joins series, stacks the files of one picture's channels, and cuts the input's half from pairs side by side.

    Args:
        paths: Files, and no folders.
        reading: How the model's training files were read.
        patterns: What their names were like.
        pairs_folders: Folders whose files each hold a pair, with whether the input is the right half.
        is_right: The same for files elsewhere that look like pairs. None if the model was not trained on such files.
    """
    inputs = _opened(list(paths), reading)
    damaged = {name_pattern(path): path for path, found in inputs.items() if isinstance(found, ImageError)}
    for path, reader in readers_among(inputs).items():
        if reader.series and len(reader.files) > 1 and (gap := damaged.get(name_pattern(path))):
            inputs[path] = ImageError(
                f"its series is skipped, since {gap.name} may be a slice of it. Repair or remove that"
            )
    if patterns and patterns.needs_headers:
        _keep_the_modality(inputs, patterns)
    if patterns and patterns.stacks:
        _stack_channels(inputs, patterns)
    if pairs_folders:
        _cut_halves(inputs, pairs_folders)
    if is_right is not None:
        whole = [reader for reader in readers_among(inputs).values() if not isinstance(reader, Half)]
        inputs |= {reader.path: Half(reader, is_right) for reader in pairs_among(whole)}
    return inputs


def readers_among(inputs: Inputs) -> dict[Path, Reader]:
    return {path: found for path, found in inputs.items() if isinstance(found, Reader)}


def _opened(paths: list[Path], reading: Reading) -> Inputs:
    """Opens the files, and names those that hold no image. Only a volume's file follows `slice_axis`."""
    own_slices, inputs = replace(reading, slice_axis="auto"), Inputs()
    for path, reader in open_all(paths, own_slices).items():
        if reader and (reading.slice_axis == "auto" or not reader.format.is_volume):
            inputs[path] = reader
            continue
        try:
            inputs[path] = open_file(path, reading if reader else own_slices)
        except ImageError as error:
            inputs[path] = error
    used = {*inputs, *(file for reader in readers_among(inputs).values() for file in reader.files)}
    if others := [path for path in paths if path not in used]:
        log.info("%d file(s) hold no image to translate, and are skipped: %s.", len(others), some_of(others, 100))
    return inputs


def _keep_the_modality(inputs: Inputs, patterns: NamePatterns) -> None:
    """Names and leaves out the DICOM series of other modalities than the model's."""
    modalities = {path: modality_of(reader) for path, reader in readers_among(inputs).items()}
    if others := [path for path, each in modalities.items() if each and each not in patterns.modalities]:
        if len(others) == len(inputs):
            raise UsageError(f"the model takes {patterns}, and {others[0]} is {modalities[others[0]]}.")
        log.info("The model takes %s, so %d other series are skipped: %s.", patterns, len(others), some_of(others, 100))
    for path in others:
        del inputs[path]


def _stack_channels(inputs: Inputs, patterns: NamePatterns) -> None:
    """Replaces the files of each picture by one reader, under the first one's name."""
    readers = {str(path): reader for path, reader in readers_among(inputs).items()}
    hits = ((name, hit) for name in readers if (hit := patterns.hit_anywhere(name, modality_of(readers[name]) or None)))
    try:
        pictures = patterns.pictures(hits, {name for name, reader in readers.items() if len(reader.files) > 1})
    except UsageError as error:  # The model's patterns are fixed, so only the files can change.
        cause = str(error).removeprefix("dataset.match: ")
        raise UsageError(cause.replace("Make it more exact", "Give only one of them")) from None
    for names in pictures.values():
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
