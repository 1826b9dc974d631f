"""Brings the halves of a pair, and their masks, to one grid."""

import math
from collections.abc import Callable

from cyclegan_runner._internal.services.pictures.grid import Shape
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.regridded import can_be_regridded, overlap, regridded
from cyclegan_runner.data_loader._files import Files
from cyclegan_runner.utils.errors import UsageError


def bring_to_one_grid(folders: dict[str, Files], file: int, is_labels: Callable[[str], bool]) -> None:
    """If the files lie on different grids, their readers are replaced by ones of the part that the first shares."""
    readers = {name: files.reader(file) for name, files in folders.items()}
    lead, *others = readers.values()
    if not (apart := [other for other in others if not _share_a_grid(lead, other)]):
        return
    for other in others:
        if not can_be_regridded(lead, other):
            culprit = other if other in apart else apart[0]
            sizes = " and ".join(size_text((each.plane_count, *each.plane_shape)) for each in (lead, culprit))
            raise UsageError(
                f"{lead.path} and {culprit.path} are {sizes}, and do not both say where they lie in one frame of "
                "reference. Resample one onto the other's grid or, if its planes are channels, set dataset.pages."
            )
        if overlap(lead.grid, other.grid) is None:
            raise UsageError(f"{lead.path} and {other.path} lie at different places. Register one to the other.")
    partner = readers.get("b", lead)  # A mask does not narrow what is used.
    grid = overlap(lead.grid, partner.grid) or lead.grid
    for name, files in folders.items():
        files.kept[files.names[file]] = regridded(readers[name], grid, partner.grid, is_labels(name))


def size_text(shape: Shape) -> str:
    return "×".join(map(str, shape[::-1]))


def _share_a_grid(one: Reader, other: Reader) -> bool:
    """Two photos are compared when they are read, since only then is their orientation known."""
    if (one.plane_count, one.plane_shape) != (other.plane_count, other.plane_shape):
        return one.is_plain and other.plane_count == 1
    if not (one.grid.is_placed and other.grid.is_placed) or one.grid.matches(other.grid):
        return True
    # A file that was converted to another format has often lost its place, and kept only its shape.
    shared = overlap(one.grid, other.grid) if can_be_regridded(one, other) else None
    return one.kind != other.kind and (shared is None or 2 * math.prod(shared.shape) < math.prod(one.grid.shape))
