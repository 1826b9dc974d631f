"""The one way to run a trained model. The commands, Python, the web page, case scores and reports all use it."""

import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cyclegan_runner._internal.ground.log import console
from cyclegan_runner._internal.results.inference.arrays import picture_from
from cyclegan_runner._internal.results.inference.cautions import InputWatch, warn_of_shrinking
from cyclegan_runner._internal.results.inference.engine import Engine, Scale
from cyclegan_runner._internal.results.inference.saved import Saved, load_model
from cyclegan_runner._internal.results.inference.uncertainty import UncertaintyMapper
from cyclegan_runner._internal.services.dataset.inputs import Inputs, open_inputs, readers_among
from cyclegan_runner._internal.services.dataset.of_run import folders_of_pairs
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.single import one_picture
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner._internal.services.runs.find_model import Source, find_model
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

__all__ = ["ImageTranslator"]

AnyPath = str | os.PathLike[str]
AnyImage = AnyPath | Sequence[AnyPath] | Image.Image | ArrayLike

_STRIPS_MEGABYTES = 1000  # For a scene's decoded strips.


class ImageTranslator:
    """A trained generator, to be called on images of any size. Several threads may call it.

    Get one from `cyclegan_runner.load`. Calling it, `uncertainty` and `channels` are public. The other members are the
    steps that the rest of this program puts together: `open_files`, `check`, `run` and `write`.

    Example:
        translate = cyclegan_runner.load("experiments/demo", "a2b")
        Image.fromarray(translate("cat.jpg")).save("outlined.png")
    """

    def __init__(
        self,
        saved: Saved,
        half: bool = False,
        *,
        pairs_folders: Mapping[Path, bool] | None = None,
        repeatable: bool = False,
        maps_errors: bool = False,
        log: logging.Logger = console.log,
    ) -> None:
        """Wraps a loaded model.

        Args:
            saved: The network and its card.
            half: Compute convolutions in 16 bits.
            pairs_folders: What `folders_of_pairs` has found for this model.
            repeatable: Never change to the faster kernels, which round differently, after many images.
            maps_errors: Give each result's expected error in place of the result.
            log: Where warnings about the inputs go.
        """
        self.saved, self.maps_errors, self._log = saved, maps_errors, log
        self._half, self._repeatable, self._pairs_folders = half, repeatable, pairs_folders or {}
        self._engine = engine = (UncertaintyMapper if maps_errors else Engine)(saved, half, repeatable)
        self.card, self.source, self.target, self.batch_size = (
            engine.card,
            engine.source,
            engine.target,
            engine.batch_size,
        )
        self.patterns = NamePatterns(self.card.patterns) if self.card.patterns else None
        self._watch = InputWatch(engine, log)

    @classmethod
    def open(cls, model: AnyPath, direction: str | None = None, *, half: bool = False) -> "ImageTranslator":
        """Opens a trained model, as `cyclegan_runner.load` does.

        Args:
            model: A run folder, a checkpoint folder or a `.keras` file.
            direction: "a2b" or "b2a", to choose among the model's generators.
            half: Compute convolutions in 16 bits.

        Raises:
            UsageError: There is no such model, or it does not map images of any size to images.
        """
        return cls.of(*find_model(os.fspath(model), direction), half=half)

    @classmethod
    def of(cls, model: Source, direction: str, *, half: bool = False) -> "ImageTranslator":
        """Loads a model that `find_model` has found."""
        return cls(load_model(model, direction), half, pairs_folders=folders_of_pairs(model, direction))

    @property
    def channels(self) -> int:
        """How many channels the network takes. Grey, colour and transparent inputs are converted to that."""
        return self.source.channels

    def __call__(self, pixels: AnyImage, scale: Scale = "full", tile: int | None = None) -> np.ndarray:
        """Translates one image or case.

        Args:
            pixels: A file's path; a list of paths, for a case whose channels or slices are in several files; a PIL
                image; or an array of (height, width) or (height, width, channels). Floats run from 0 to 1, unless the
                model was trained with a `dataset.value_range`.
            scale: "trained" shows the network the image at the scale of its training, and enlarges the result.
                "full" adds the image's fine detail to that, if it belongs there. With "native" it sees every pixel.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.

        Returns:
            A (height, width, channels) array of the input's size, in the target domain's pixel type. For a volume or
            a stack, (planes, height, width, channels).

        Raises:
            UsageError: The input cannot be read, or the model would see next to nothing of it.
        """
        if scale not in ("full", "trained", "native"):
            raise UsageError(f'scale is {scale!r}, but should be "full", "trained" or "native".')
        if tile and tile < 0:
            raise UsageError(f"tile is {tile}, but should be a number of pixels.")
        paths = _paths_in(pixels)
        try:
            source = self._in_memory(self.open_case(paths)) if paths else picture_from(pixels, self.source)
            self.check(source)
            parts = list(self.run(source, scale, tile))
        except ImageError as error:
            raise UsageError(f"{error.file or (paths[0] if paths else 'the image')}: {error}.") from None
        if isinstance(source, Picture):
            return parts[0]
        if source.is_scene:
            return np.concatenate(parts)
        return np.stack(parts) if source.plane_count > 1 else parts[0]

    def uncertainty(self, pixels: AnyImage, scale: Scale = "full", tile: int | None = None) -> np.ndarray:
        """Estimates the absolute error of each value in an image's translation.

        A model that has learnt its own error predicts it. For any other, it is how far the result moves when the input
        is mirrored or shifted, which misses the errors that all those variants share.

        Args:
            pixels: The image or case, in any form that a call takes.
            scale: "full", "trained" or "native", as in a call.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.

        Returns:
            An array with the shape, pixel type and units of the translation. 0 means that no error is expected.

        Raises:
            UsageError: The input is refused as in a call, or the model's results are classes.

        Example:
            result, error = translate("scan.nii.gz"), translate.uncertainty("scan.nii.gz")
        """
        return self._errors(pixels, scale, tile)

    def for_errors(self, quiet: bool = False) -> "ImageTranslator":
        """Returns a translator whose results are this one's expected errors. Unless `quiet`, it says what they show."""
        errors = ImageTranslator(
            self.saved,
            self._half,
            pairs_folders=self._pairs_folders,
            repeatable=self._repeatable,
            maps_errors=True,
            log=self._log,
        )
        if not quiet and isinstance(errors._engine, UncertaintyMapper):
            errors._engine.say_what_it_shows(self._log)
        return errors

    def reading(self, max_megapixels: float = MAX_MEGAPIXELS) -> Reading:
        """Returns how to read files in the way that the training files were."""
        cache = Cache(_STRIPS_MEGABYTES, evicts=True)
        return Reading(self.channels, max_megapixels, **asdict(self.card.cutting), cache=cache)

    def open_files(self, paths: Iterable[Path], reading: Reading | None = None) -> Inputs:
        """Sorts files into cases, and opens each as the model's training files were opened."""
        inputs = open_inputs(paths, reading or self.reading(), self.patterns, self._pairs_folders)
        if halves := [found for found in inputs.values() if isinstance(found, Half)]:
            side = "right" if halves[0].is_right else "left"
            self._log.info(
                "%d file(s) hold the run's pairs side by side. Their %s halves are translated.", len(halves), side
            )
        return inputs

    def open_case(self, paths: Sequence[Path], reading: Reading | None = None) -> Reader:
        """Opens the files of one case. Channels whose names are unlike the training files' are taken in this order."""
        is_named = self.patterns and all(map(self.patterns.hit_anywhere, paths))
        patterns = self.patterns if is_named else None
        inputs = open_inputs(paths, reading or self.reading(), patterns, self._pairs_folders)
        for path, found in inputs.items():
            if isinstance(found, ImageError):
                found.file = found.file or path
                raise found
        readers = list(readers_among(inputs).values())
        if not readers:
            raise ImageError("holds no image")
        if len(readers) > 1 and (is_named or sum(reader.own_channels for reader in readers) != self.channels):
            raise ImageError(
                f"the {len(paths)} files are not one case with the model's {self.channels} channel(s). "
                "Give one case at a time"
            )
        return stacked(readers)

    def check(self, source: Readable) -> None:
        """Warns of an input that does not suit the model. Raises an ImageError if it would see next to nothing."""
        self._watch.check(source)

    def check_tile(self, tile: int | None) -> None:
        """Raises a UsageError if `tile` is given and the network cannot work in tiles."""
        if tile:
            self._engine.refuse_tiles_if_unsuited()

    def warn_of_shrinking(self, readers: Sequence[Reader], scale: Scale) -> None:
        """Says how many of the inputs will lose detail at this scale."""
        warn_of_shrinking(readers, self._engine, scale, self._log)

    def run(self, source: Readable, scale: Scale = "full", tile: int | None = None, quiet: bool = False) -> Slabs:
        """Yields the result in parts: a picture's whole, a volume's or video's planes, or a scene's bands of rows."""
        if isinstance(source, Reader) and not source.is_plain:
            return self._engine.slabs(source, scale, tile, quiet)
        return iter(self.run_together([source.picture() if isinstance(source, Reader) else source], scale, tile))

    def run_together(self, pictures: Sequence[Picture], scale: Scale, tile: int | None) -> list[np.ndarray]:
        """Returns each picture's result. Up to `batch_size` of them go through the network at once."""
        return self._engine(pictures, scale, tile)

    def write(self, slabs: Slabs, like: Reader, paths: list[Path]) -> None:
        """Writes a result in the form of its input."""
        with decoding():
            like.write(paths, slabs, self.target)

    @functools.cached_property
    def _errors(self) -> "ImageTranslator":
        return self.for_errors()

    def _in_memory(self, reader: Reader) -> Readable:
        """Limits a file to what an array can hold: a video's first frame, and a scene that is not too large."""
        if reader.is_scene:
            height, width = reader.plane_shape
            reader.reading.check_size(height, width, reader.channels)
        return one_picture(reader) if reader.is_plain or reader.format.is_video else reader


def _paths_in(pixels: Any) -> list[Path]:
    """Returns the files that an argument names. It is empty for an image or an array."""
    given = pixels if isinstance(pixels, list | tuple) else [pixels]
    return (
        [Path(os.path.expanduser(each)) for each in given]
        if all(isinstance(each, str | os.PathLike) for each in given)
        else []
    )
