"""The steps of a translation: open, check, run and write. All that runs a trained model puts these together."""

import copy
import hashlib
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from cyclegan_runner._internal.ground.log import console
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.results.inference.cautions import InputWatch, warn_of_shrinking
from cyclegan_runner._internal.results.inference.engine import Engine, Scale
from cyclegan_runner._internal.results.inference.order import Order
from cyclegan_runner._internal.results.inference.panorama import joined, wrapped
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.sizes import as_fine_as_targets
from cyclegan_runner._internal.results.inference.unchanged import UnchangedWatch
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.dataset.inputs import Inputs, open_inputs, readers_among
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.formats.photo_writer import add_tiff_metadata
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

Pages = Literal["channels", "slices"]
_CHECKS_IN_MEMORY = 40  # An image has two.
_STRIPS_MEGABYTES = 1000  # For a scene's decoded strips.


class Steps:
    """A loaded model, with what it needs of its inputs. `ImageTranslator` adds what Python programs call."""

    model_path = model_name = ""  # For the record of results, and for messages.
    _second: np.ndarray | None = None  # In place of the model's own second input.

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
        self.half, self._repeatable, self._pairs_folders = half, repeatable, pairs_folders or {}
        self._engine = engine = (_error_mapper(saved) if maps_errors else Engine)(saved, half, repeatable)
        self.card, self.source, self.target, self.batch_size = (
            engine.card,
            engine.source,
            engine.target,
            engine.batch_size,
        )
        self.patterns = NamePatterns(self.card.patterns) if self.card.patterns else None
        self._unnamed = itertools.count()
        self._watch, self._unchanged = InputWatch(engine, log), UnchangedWatch(engine, log)

    def given(self, variant: Variant) -> Self:
        """Returns a translator whose results are that variant. Raises a UsageError if the model has no such."""
        if (second := variant.value_for(self.saved)) is None:
            return self
        return self._changed(_engine=self._engine.given(second), _second=second)

    def sha256(self) -> str:
        """Returns a digest of all in the model and its second input that decides the results."""
        second = "" if self._second is None else f":{hashlib.sha256(self._second.tobytes()).hexdigest()}"
        return self.saved.sha256() + second

    def translate_into(self, paths: list[Path], reader: Reader, order: Order) -> None:
        """Checks, translates and writes one case, and shows no progress."""
        source = reader.picture() if reader.is_plain else reader
        translator = self.as_deep_as(source)
        translator.write(translator.translated(source, order, quiet=True), reader, paths)

    def translated(self, source: Readable, order: Order, quiet: bool = False) -> Slabs:
        """Checks an input, and returns the parts of its result, as `run` does."""
        self.check(source, order.scale)
        parts = self.run(source, order.scale, order.tile, quiet)
        if isinstance(source, Picture):
            self.check_result(source, result := next(parts), order.scale)
            parts = iter([result])
        return self.held_back(parts, source, order.restraint)

    def translated_together(
        self, pictures: Sequence[Picture], order: Order, restraints: Sequence[Restraint]
    ) -> list[np.ndarray]:
        """Checks pictures, and returns each one's result under its own restraint."""
        for picture in pictures:
            self.check(picture, order.scale)
        results = self.run_together(pictures, order.scale, order.tile)
        for picture, result in zip(pictures, results, strict=True):
            self.check_result(picture, result, order.scale)
        each_one = zip(results, pictures, restraints, strict=True)
        return [next(self.held_back(iter([result]), picture, restraint)) for result, picture, restraint in each_one]

    def held_back(self, slabs: Slabs, source: Readable, restraint: Restraint) -> Slabs:
        return restraint.applied(slabs, source, self.source, self.target)

    def check_order(self, order: Order) -> None:
        """Raises a UsageError if the model cannot work in the order's tiles, or with its strength or mask."""
        order.restraint.check(self.source, self.target)
        if order.restraint and self.maps_errors:
            raise UsageError(
                f"the uncertainty is of the model's own result. Leave {flag('strength')} and {flag('mask')} out."
            )
        if order.tile:
            self._engine.refuse_tiles_if_unsuited()

    def as_deep_as(self, source: Readable) -> Self:
        """Returns a translator whose results keep a deep photo's pixel type, if the model is of 8-bit pictures."""
        if not (isinstance(source, Picture) and source.dtype in (np.uint16, np.float32)):
            return self
        reader = source.reader
        is_photo = reader.format.is_photo and not (reader.has_data_channels or reader.is_microscopy)
        if not is_photo or not all(map(_is_eight_bit_picture, (self.source, self.target))):
            return self
        engine = copy.copy(self._engine)  # It shares the compiled networks.
        engine.target = replace(self.target, dtype=source.dtype.name)
        return self._changed(_engine=engine, target=engine.target)

    def for_errors(self, quiet: bool = False) -> Self:
        """Returns a translator whose results are this one's expected errors. Unless `quiet`, it says what they show."""
        errors = type(self)(
            self.saved,
            self.half,
            pairs_folders=self._pairs_folders,
            repeatable=self._repeatable,
            maps_errors=True,
            log=self._log,
        )
        if not quiet and (caveat := errors.caveat()):
            self._log.log(logging.WARNING if errors._engine.is_learnt else logging.INFO, "%s", caveat)  # noqa: SLF001
        return errors

    def caveat(self) -> str:
        """Says what a translator `for_errors` cannot show. It is empty for any other."""
        return self._engine.caveat

    def reading(self, max_megapixels: float = MAX_MEGAPIXELS, pages: Pages | None = None) -> Reading:
        """Returns how to read files in the way that the training files were."""
        if pages not in (None, "channels", "slices"):
            raise UsageError(f'pages is {pages!r}, but should be "channels" or "slices".')
        cache, cutting = (
            Cache(_STRIPS_MEGABYTES, evicts=True),
            replace(self.card.cutting, pages=pages or self.card.cutting.pages),
        )
        return Reading(
            self.source.channels, max_megapixels, **asdict(cutting), even_slices=bool(self.card.view.depth), cache=cache
        )

    def open_files(self, paths: Iterable[Path], reading: Reading | None = None) -> Inputs:
        """Sorts files into cases, and opens each as the model's training files were opened."""
        inputs = self._open(paths, reading, self.patterns)
        if halves := [found for found in inputs.values() if isinstance(found, Half)]:
            side = "right" if halves[0].is_right else "left"
            self._log.info(
                "%d file(s) hold pairs side by side, as in training. Their %s halves are translated.", len(halves), side
            )
        return inputs

    def open_case(self, paths: Sequence[Path], reading: Reading | None = None) -> Reader:
        """Opens the files of one case. Channels whose names are unlike the training files' are taken in this order."""
        is_named = self.patterns and all(map(self.patterns.hit_anywhere, paths))
        patterns = self.patterns if is_named else None
        inputs = self._open(paths, reading, patterns)
        for path, found in inputs.items():
            if isinstance(found, ImageError):
                found.file = found.file or path
                raise found
        readers = list(readers_among(inputs).values())
        if not readers:
            raise ImageError("holds no image")
        if len(readers) > 1 and (is_named or sum(reader.own_channels for reader in readers) != self.source.channels):
            raise ImageError(
                f"the {len(paths)} files are not one case with the model's {self.source.channels} channel(s). "
                "Give one case at a time"
            )
        return stacked(readers)

    def check(self, source: Readable, scale: Scale = "full") -> None:
        """Warns of an input that does not suit the model. Raises an ImageError if it would see next to nothing."""
        self._watch.check(source, scale, self._is_worth_a_warning(source))

    def check_result(self, picture: Picture, result: np.ndarray, scale: Scale) -> None:
        """Warns if a result is nearly its input, and names a scale to try."""
        if self._is_worth_a_warning(picture):
            self._unchanged.check(picture, result, scale)

    def warn_if_worse(self) -> None:
        """Repeats the model's verdict, if that is "worse"."""
        if (verdict := self.card.verdict) and verdict.verdict == "worse":
            self._log.warning("%s", verdict)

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
        wider = list(map(wrapped, pictures))
        results = zip(self._engine(wider, scale, tile), pictures, wider, strict=True)
        return [joined(*each, self.target.is_labels) for each in results]

    def write(self, slabs: Slabs, like: Reader, paths: list[Path]) -> None:
        """Writes a result in the form of its input."""
        with decoding():
            like.write(paths, slabs, self.target)
            if like.is_plain and paths[0].suffix == ".tif":
                add_tiff_metadata(paths[0], Original.of(like))

    def _is_worth_a_warning(self, source: Readable) -> bool:
        """Images in memory have no name to tell them apart, and a training loop sends millions."""
        is_file = isinstance(source, Reader) or bool(source.reader.path.name)
        return is_file or next(self._unnamed) < _CHECKS_IN_MEMORY

    def _changed(self, **attributes: object) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **attributes)
        return twin

    def _open(self, paths: Iterable[Path], reading: Reading | None, patterns: NamePatterns | None) -> Inputs:
        layout = self.card.layout
        is_right = layout.pair_order[0] != self.card.direction[0] if layout and layout.side_by_side else None
        inputs = open_inputs(paths, reading or self.reading(), patterns, self._pairs_folders, is_right)
        return inputs | {path: as_fine_as_targets(reader, self.card) for path, reader in readers_among(inputs).items()}


def _error_mapper(saved: Saved) -> type[Engine]:
    _ = saved.network  # It loads TensorFlow quietly, before the import would.
    from cyclegan_runner._internal.results.inference.uncertainty import UncertaintyMapper

    return UncertaintyMapper


def _is_eight_bit_picture(intensity: Intensity) -> bool:
    """Whether a domain's values run from black to white in 8 bits, so that more bits only add levels between."""
    return intensity.dtype == "uint8" and not (intensity.value_range or intensity.is_labels or intensity.data_channels)
