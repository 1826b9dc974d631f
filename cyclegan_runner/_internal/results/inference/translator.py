"""The one way to run a trained model. The commands, Python, the web page, case scores and reports all use it."""

import contextlib
import copy
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cyclegan_runner._internal.ground.log import console
from cyclegan_runner._internal.ground.system.permissions import Audience
from cyclegan_runner._internal.ground.wording import worded_for_python
from cyclegan_runner._internal.results.inference.advice import for_translating
from cyclegan_runner._internal.results.inference.arrays import picture_from
from cyclegan_runner._internal.results.inference.cautions import InputWatch, warn_of_shrinking
from cyclegan_runner._internal.results.inference.engine import Engine, Scale
from cyclegan_runner._internal.results.inference.forked import StandIn, is_forked
from cyclegan_runner._internal.results.inference.jobs import plan_jobs
from cyclegan_runner._internal.results.inference.outputs import OutputFolder, options_of
from cyclegan_runner._internal.results.inference.panorama import joined, wrapped
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.results.inference.saved import Saved, copier, load_model
from cyclegan_runner._internal.results.inference.sizes import MAX_SCALE, as_fine_as_targets
from cyclegan_runner._internal.results.inference.uncertainty import UncertaintyMapper
from cyclegan_runner._internal.results.inference.unchanged import UnchangedWatch
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.dataset.inputs import Inputs, open_inputs, readers_among
from cyclegan_runner._internal.services.dataset.of_run import folders_of_pairs
from cyclegan_runner._internal.services.dataset.patterns import NamePatterns
from cyclegan_runner._internal.services.pictures.cache import Cache
from cyclegan_runner._internal.services.pictures.decoded import ImageError, decoding
from cyclegan_runner._internal.services.pictures.enlarged import resized, times
from cyclegan_runner._internal.services.pictures.formats.original import Original
from cyclegan_runner._internal.services.pictures.formats.photo_writer import add_tiff_metadata
from cyclegan_runner._internal.services.pictures.formats.table import PHOTO_SUFFIXES
from cyclegan_runner._internal.services.pictures.halves import Half
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader, Reading, Slabs
from cyclegan_runner._internal.services.pictures.single import one_picture
from cyclegan_runner._internal.services.pictures.stacked import stacked
from cyclegan_runner._internal.services.runs.find_model import Source, find_model
from cyclegan_runner._internal.training.expected_error import predicts_its_error
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

__all__ = ["ImageTranslator"]

AnyPath = str | os.PathLike[str]
AnyImage = AnyPath | Sequence[AnyPath] | Image.Image | ArrayLike
Pages = Literal["channels", "slices"]

_STRIPS_MEGABYTES = 1000  # For a scene's decoded strips.
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _public(method: _Method) -> _Method:
    """Words a method's messages for Python programs, and lets it work in a forked process."""

    @functools.wraps(method)
    def run(self: "ImageTranslator", *arguments: Any, **options: Any) -> Any:
        if is_forked() and self._stand_in:
            # A tensor goes as an array, or the other process would have to load its library.
            plain = (np.asarray(each) if hasattr(each, "__array__") else each for each in arguments)
            return self._stand_in.call(method.__name__, *plain, **options)
        with worded_for_python():
            return method(self, *arguments, **options)

    return cast(_Method, run)


class ImageTranslator:
    """A trained generator, to be called on images of any size. Several threads may call it.

    Get one from `cyclegan_runner.load`. Calling it, `uncertainty`, `save` and `channels` are public, and work in forked
    processes too. The other members are the steps that the rest of this program puts together: `open_files`, `check`,
    `run` and `write`.

    Example:
        translate = cyclegan_runner.load("experiments/demo", "a2b")
        Image.fromarray(translate("cat.jpg")).save("outlined.png")
    """

    _stand_in: StandIn | None = None
    _model_path = ""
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
        self._half, self._repeatable, self._pairs_folders = half, repeatable, pairs_folders or {}
        self._engine = engine = (UncertaintyMapper if maps_errors else Engine)(saved, half, repeatable)
        self.card, self.source, self.target, self.batch_size = (
            engine.card,
            engine.source,
            engine.target,
            engine.batch_size,
        )
        self.patterns = NamePatterns(self.card.patterns) if self.card.patterns else None
        self._watch, self._unchanged = InputWatch(engine, log), UnchangedWatch(engine, log)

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
        if is_forked():  # Loading would hang too.
            translator = cls.__new__(cls)
            translator._stand_in = StandIn(functools.partial(cls.of, model, direction, half=half))  # noqa: SLF001
            return translator
        saved = load_model(model, direction)
        return cls._made(saved, half, folders_of_pairs(model, direction), os.path.abspath(model.path))

    @classmethod
    def _made(
        cls, model: Saved | Callable[[], Saved], half: bool, folders: Mapping[Path, bool], path: str
    ) -> "ImageTranslator":
        """Makes a translator that another process can make anew, even once a live run has replaced its file."""
        translator = cls(saved := model() if callable(model) else model, half, pairs_folders=folders)
        translator._stand_in = StandIn(functools.partial(cls._made, copier(saved), half, folders, path))
        translator._model_path = path
        return translator

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._stand_in:
            raise TypeError("only a translator from cyclegan_runner.load can be pickled")
        return self._stand_in.make, ()

    @property
    def channels(self) -> int:
        """How many channels the network takes. Grey, colour and transparent inputs are converted to that."""
        if is_forked() and self._stand_in:
            return int(self._stand_in.call("__getattribute__", "channels"))
        return self.source.channels

    @_public
    def __call__(
        self,
        pixels: AnyImage,
        scale: Scale = "full",
        tile: int | None = None,
        *,
        seed: int | None = None,
        domain: int | None = None,
        reference: AnyImage | None = None,
        pages: Pages | None = None,
        max_megapixels: float = MAX_MEGAPIXELS,
    ) -> np.ndarray:
        """Translates one image or case.

        Args:
            pixels: A file's path; a list of paths, for a case whose channels or slices are in several files; a PIL
                image; or an array of (height, width) or (height, width, channels). Floats run from 0 to 1, unless the
                model was trained with a `dataset.value_range`.
            scale: "trained" shows the network the image at the scale of its training, and enlarges the result.
                "full" adds the image's fine detail to that, if it belongs there. With "native" it sees every pixel.
                With a number such as 0.25 it sees the image at that share of its size, and the detail is added.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.
            seed: For a generator that takes noise: which variant to give. The default is 1.
            domain: For a generator that takes a domain: its number, from 0.
            reference: For a generator that takes a reference picture: a path, a PIL image or an array.
            pages: What a TIFF's pages are, if not as in training: "channels" or "slices".
            max_megapixels: The most to decode at once.

        Returns:
            A (height, width, channels) array in the target domain's pixel type: of the input's size, unless the model
            has learnt to enlarge. For a volume or a stack, (planes, height, width, channels).

        Raises:
            UsageError: The input cannot be read, or the model would see next to nothing of it.
        """
        _check_options(scale, tile, pages)
        paths, reading = _paths_in(pixels), self.reading(max_megapixels, pages)
        with _refusing(paths):
            source = self._in_memory(self.open_case(paths, reading)) if paths else picture_from(pixels, self.source)
            if isinstance(source, Picture) and not paths and self.card.enlarge != 1:
                source = resized(source, times(source.grid.shape, self.card.enlarge))
            self.check(source, scale)
            parts = list(self.given(Variant(seed, domain, reference)).run(source, scale, tile))
            if isinstance(source, Picture):
                self.check_result(source, parts[0], scale)
        if isinstance(source, Picture):
            return parts[0]
        if source.is_scene:
            return np.concatenate(parts)
        return np.stack(list(source.as_stored(iter(parts)))) if source.plane_count > 1 else parts[0]

    @_public
    def uncertainty(
        self, pixels: AnyImage, scale: Scale = "full", tile: int | None = None, **options: Any
    ) -> np.ndarray:
        """Estimates the absolute error of each value in an image's translation.

        A model that has learnt its own error predicts it. For any other, it is how far the result moves when the input
        is mirrored or shifted, which misses the errors that all those variants share.

        Args:
            pixels: The image or case, in any form that a call takes.
            scale: "full", "trained", "native" or a number, as in a call.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.
            **options: `seed`, `pages` and the others, as in a call.

        Returns:
            An array with the shape, pixel type and units of the translation. 0 means that no error is expected.

        Raises:
            UsageError: The input is refused as in a call, or the model's results are classes.

        Example:
            result, error = translate("scan.nii.gz"), translate.uncertainty("scan.nii.gz")
        """
        return self._errors(pixels, scale, tile, **options)

    @_public
    def save(
        self,
        files: AnyPath | Sequence[AnyPath],
        out: AnyPath,
        scale: Scale = "full",
        tile: int | None = None,
        *,
        variants: int | None = None,
        seed: int | None = None,
        domain: int | None = None,
        reference: AnyImage | None = None,
        keep_metadata: bool = False,
        format: str | None = None,
        seconds: tuple[float, float] | None = None,
        pages: Pages | None = None,
        max_megapixels: float = MAX_MEGAPIXELS,
    ) -> list[Path]:
        """Translates one file or case, and writes the result as the `translate` command does.

        Args:
            files: A file's path, or the paths of one case.
            out: The folder for the result.
            scale: As in a call.
            tile: As in a call.
            variants: For a generator that takes noise: write this many results, `<stem>_1` and so on, from `seed` up.
            seed: As in a call.
            domain: As in a call.
            reference: As in a call.
            keep_metadata: Keep a photo's or video's position, names and serial numbers.
            format: The format of a single picture's result, such as "png". By default the input's own.
            seconds: Of a video, translate only from the first time to the second.
            pages: As in a call.
            max_megapixels: As in a call.

        Returns:
            The files that were written. Only variants and a DICOM series have several.

        Raises:
            UsageError: The input is refused as in a call, or the result would replace it.

        Example:
            [result] = translate.save("holiday.jpg", "translated", keep_metadata=True)
        """
        _check_options(scale, tile, pages)
        if not (paths := _paths_in(files)):
            raise UsageError(
                "save takes a file's path, or a list of paths. For an image in memory, call the translator."
            )
        if format and format not in PHOTO_SUFFIXES:
            raise UsageError(f"format is {format!r}, but should be one of {', '.join(PHOTO_SUFFIXES)}.")
        reading = replace(self.reading(max_megapixels, pages), seconds=seconds, keep_metadata=keep_metadata)
        record, inputs = Record(folder := Path(out).expanduser()), {path: Path(path.name) for path in paths}
        options = options_of(self.card.direction, scale, tile, self._half, reading)
        wanted, written = Variant(seed, domain, reference).several(variants, self.saved), []
        with _refusing(paths):
            reader = self.open_case(paths, reading)
            if seconds and not reader.format.is_video:
                raise ImageError("is no video, so it has no seconds")
            for tag, variant in wanted.items():
                one, suffix = self.given(variant), PHOTO_SUFFIXES.get(format or "")
                [job] = plan_jobs(inputs, {reader.path: reader}, record, {tag: self.target}, suffix)
                results = OutputFolder(record, Audience(paths, folder), self._model_path, one.sha256(), options)
                with results, results.making(job) as [places]:
                    one.translate_into(places, job.opened(), scale, tile)
                written += [folder / name for name in job.files]
        return written

    def given(self, variant: Variant) -> "ImageTranslator":
        """Returns a translator whose results are that variant. Raises a UsageError if the model has no such."""
        if (second := variant.value_for(self.saved)) is None:
            return self
        return self._changed(_engine=self._engine.given(second), _second=second)

    def sha256(self) -> str:
        """Returns a digest of all in the model and its second input that decides the results."""
        second = "" if self._second is None else f":{hashlib.sha256(self._second.tobytes()).hexdigest()}"
        return self.saved.sha256() + second

    def translate_into(self, paths: list[Path], reader: Reader, scale: Scale = "full", tile: int | None = None) -> None:
        """Checks, translates and writes one case, and shows no progress."""
        source = reader.picture() if reader.is_plain else reader
        self.check(source, scale)
        translator = self.as_deep_as(source)
        parts = translator.run(source, scale, tile, quiet=True)
        if isinstance(source, Picture):
            self.check_result(source, result := next(parts), scale)
            parts = iter([result])
        translator.write(parts, reader, paths)

    def as_deep_as(self, source: Readable) -> "ImageTranslator":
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
        if not quiet and (caveat := errors.caveat()):
            self._log.log(logging.WARNING if predicts_its_error(self.saved.network) else logging.INFO, "%s", caveat)
        return errors

    def caveat(self) -> str:
        """Says what a translator `for_errors` cannot show. It is empty for any other."""
        return self._engine.caveat if isinstance(self._engine, UncertaintyMapper) else ""

    def reading(self, max_megapixels: float = MAX_MEGAPIXELS, pages: Pages | None = None) -> Reading:
        """Returns how to read files in the way that the training files were."""
        cache, cutting = (
            Cache(_STRIPS_MEGABYTES, evicts=True),
            replace(self.card.cutting, pages=pages or self.card.cutting.pages),
        )
        return Reading(
            self.channels, max_megapixels, **asdict(cutting), even_slices=bool(self.card.view.depth), cache=cache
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
        if len(readers) > 1 and (is_named or sum(reader.own_channels for reader in readers) != self.channels):
            raise ImageError(
                f"the {len(paths)} files are not one case with the model's {self.channels} channel(s). "
                "Give one case at a time"
            )
        return stacked(readers)

    def check(self, source: Readable, scale: Scale = "full") -> None:
        """Warns of an input that does not suit the model. Raises an ImageError if it would see next to nothing."""
        self._watch.check(source, scale)

    def check_result(self, picture: Picture, result: np.ndarray, scale: Scale) -> None:
        """Warns if a result is nearly its input, and names a scale to try."""
        self._unchanged.check(picture, result, scale)

    def check_tile(self, tile: int | None) -> None:
        """Raises a UsageError if `tile` is given and the network cannot work in tiles."""
        if tile:
            self._engine.refuse_tiles_if_unsuited()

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

    def _changed(self, **attributes: object) -> "ImageTranslator":
        twin = object.__new__(ImageTranslator)
        vars(twin).update(vars(self), **attributes)
        return twin

    def _open(self, paths: Iterable[Path], reading: Reading | None, patterns: NamePatterns | None) -> Inputs:
        layout = self.card.layout
        is_right = layout.pair_order[0] != self.card.direction[0] if layout and layout.side_by_side else None
        inputs = open_inputs(paths, reading or self.reading(), patterns, self._pairs_folders, is_right)
        return inputs | {path: as_fine_as_targets(reader, self.card) for path, reader in readers_among(inputs).items()}

    @functools.cached_property
    def _errors(self) -> "ImageTranslator":
        return self.for_errors()

    def _in_memory(self, reader: Reader) -> Readable:
        """Limits a file to what an array can hold: a video's first frame, and a scene that is not too large."""
        if reader.is_scene:
            height, width = reader.plane_shape
            reader.reading.check_size(height, width, reader.channels)
        return one_picture(reader) if reader.is_plain or reader.format.is_video else reader


def _check_options(scale: Scale, tile: int | None, pages: str | None) -> None:
    if scale not in ("full", "trained", "native") and not (isinstance(scale, int | float) and 0 < scale <= MAX_SCALE):
        raise UsageError(
            f'scale is {scale!r}, but should be "full", "trained", "native" or a number up to {MAX_SCALE}.'
        )
    if tile and tile < 0:
        raise UsageError(f"tile is {tile}, but should be a number of pixels.")
    if pages not in (None, "channels", "slices"):
        raise UsageError(f'pages is {pages!r}, but should be "channels" or "slices".')


@contextlib.contextmanager
def _refusing(paths: Sequence[Path]) -> Iterator[None]:
    """Turns an ImageError into a UsageError that names the file."""
    try:
        yield
    except ImageError as error:
        raise UsageError(f"{error.file or (paths[0] if paths else 'the image')}: {for_translating(error)}.") from None


def _is_eight_bit_picture(intensity: Intensity) -> bool:
    """Whether a domain's values run from black to white in 8 bits, so that more bits only add levels between."""
    return intensity.dtype == "uint8" and not (intensity.value_range or intensity.is_labels or intensity.data_channels)


def _paths_in(pixels: Any) -> list[Path]:
    """Returns the files that an argument names. It is empty for an image or an array."""
    given = pixels if isinstance(pixels, list | tuple) else [pixels]
    return (
        [Path(os.path.expanduser(each)) for each in given]
        if all(isinstance(each, str | os.PathLike) for each in given)
        else []
    )
