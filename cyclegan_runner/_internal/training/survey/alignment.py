"""Measures how far paired scans are out of line, by registering a few."""

import contextlib
from dataclasses import dataclass

import numpy as np

from cyclegan_runner._internal.ground.sequences import spread_over
from cyclegan_runner._internal.services.dataset.crops import intensity_of
from cyclegan_runner._internal.services.dataset.profile import Profile
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.reader import Reader
from cyclegan_runner._internal.services.pictures.registration import register
from cyclegan_runner._internal.services.pictures.resampling import in_square
from cyclegan_runner._internal.services.pictures.scans import body_of
from cyclegan_runner._internal.training.survey.choices import Choices
from cyclegan_runner._internal.training.survey.examples import Examples
from cyclegan_runner.utils.schema import DatasetConfig

_PAIRS, _SIDE = 3, 300
_MATTERS_MM, _MATTERS_PIXELS = 1, 0.6  # Scans that are in line measure well below both.


@dataclass(frozen=True)
class Misalignment:
    """How far paired scans are out of line, with pictures that show it."""

    mm: float
    """The mean distance inside the body."""
    pixels: float
    overlays: dict[str, np.ndarray]
    """The rows of a sample sheet: each pair's middle slice, as it is and after the registration."""

    @property
    def matters(self) -> bool:
        return self.mm > _MATTERS_MM and self.pixels > _MATTERS_PIXELS

    def __str__(self) -> str:
        return f"The pairs are about {self.mm:.1f} mm out of line"


def choose_alignment(choices: Choices, a: Profile, examples: Examples, always: bool) -> Misalignment | None:
    """Measures the pairs' misalignment and, with `extends: auto`, turns `model.align` on if it matters.

    Measuring takes seconds. So unless `always`, it is left out if the user has set `model.align`.
    """
    is_open = choices.is_open("model.align")
    found = _mean_misalignment(a, examples, choices.config.dataset) if always or is_open else None
    if found and found.matters and is_open and choices.config.exp.auto:
        choices.choose(str(found), {"model.align": True})
    elif found:
        choices.note(str(found))
    return found


def _mean_misalignment(a: Profile, examples: Examples, settings: DatasetConfig) -> Misalignment | None:
    if settings.data_loader.type != "paired" or not a.is_scans or settings.labels:
        return None
    found = []
    for one, other in spread_over(examples.readers(16), _PAIRS):
        with contextlib.suppress(ImageError):  # The loader names bad files.
            if one.grid.shape == other.grid.shape and (measured := _measure(one, other, settings)):
                found.append(measured)
    if not found:
        return None
    overlays = {label: np.concatenate([each.overlays[label] for each in found]) for label in found[0].overlays}
    mm, pixels = np.mean([(each.mm, each.pixels) for each in found], axis=0).tolist()
    return Misalignment(mm, pixels, overlays)


def _measure(one: Reader, other: Reader, settings: DatasetConfig) -> Misalignment | None:
    is_volume = len(one.grid.shape) == 3
    spacing = one.grid.spacing if is_volume else (1, *one.grid.spacing)
    pictures = [list(each.pictures(each.plane_numbers[0].tolist() if is_volume else [0])) for each in (one, other)]
    intensities = [
        intensity_of(settings, domain).fitted_to(each[0]) for domain, each in zip("ab", pictures, strict=True)
    ]
    fixed, moving = (
        intensity.to_network(np.stack([picture.values for picture in each]))
        for intensity, each in zip(intensities, pictures, strict=True)
    )
    flow, distances = register(fixed, moving, spacing), []
    for z in range(len(fixed) // 16, len(fixed), 1 + len(fixed) // 8):
        in_mm = flow.in_voxels(fixed.shape[:3], z) * np.reshape(spacing, (3, 1, 1))
        distances += np.linalg.norm(in_mm, axis=0)[body_of(pictures[0][z], intensities[0])].tolist()
    if not distances:
        return None
    z, mm = len(fixed) // 2, float(np.mean(distances))
    targets = {"as given": moving[z], "aligned": next(flow.moved(moving, [z]))}
    overlays = {label: _overlay(fixed[z], target, spacing[1:])[None] for label, target in targets.items()}
    return Misalignment(mm, mm / min(spacing[1:]), overlays)


def _overlay(one: np.ndarray, other: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Overlays two slices in green and magenta, which make grey where both are bright.

    Each is stretched to its own values.
    """
    green, magenta = (each.mean(axis=2) - each.mean(axis=2).min() for each in (one, other))
    green, magenta = (each / (each + each.mean() + 1e-6) * 1.3 for each in (green, magenta))
    extent = np.multiply(green.shape, spacing)
    return in_square(2 * np.dstack([magenta, green, magenta]) - 1, extent / extent.max(), _SIDE)
