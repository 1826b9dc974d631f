"""The trained model as Python programs call it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cyclegan_runner._internal.ground.wording import worded_for_python
from cyclegan_runner._internal.results.inference.advice import for_translating
from cyclegan_runner._internal.results.inference.arrays import images_in, masks_in, picture_from
from cyclegan_runner._internal.results.inference.engine import Scale
from cyclegan_runner._internal.results.inference.forked import StandIn, is_forked
from cyclegan_runner._internal.results.inference.jobs import find_inputs
from cyclegan_runner._internal.results.inference.many import translate_case, translate_files
from cyclegan_runner._internal.results.inference.order import Order
from cyclegan_runner._internal.results.inference.quick import Quick, open_model, reopened
from cyclegan_runner._internal.results.inference.record import Record
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.steps import Pages, Steps
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.dataset.of_run import folders_of_pairs
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.enlarged import resized, times
from cyclegan_runner._internal.services.pictures.reader import Picture, Readable, Reader
from cyclegan_runner._internal.services.pictures.single import one_picture
from cyclegan_runner._internal.services.runs.find_model import Source, find_model
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import MAX_MEGAPIXELS

__all__ = ["ImageTranslator"]

AnyPath = str | os.PathLike[str]
AnyImage = AnyPath | Sequence[AnyPath] | Image.Image | ArrayLike

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _public(method: _Method) -> _Method:
    """Words a method's messages for Python programs, and lets it work in a forked process."""

    @functools.wraps(method)
    def run(self: "ImageTranslator", *arguments: Any, **options: Any) -> Any:
        if is_forked() and self._stand_in:
            named = {name: _plain(each) for name, each in options.items()}
            return self._stand_in.call(method.__name__, *map(_plain, arguments), **named)
        with worded_for_python():
            return method(self, *arguments, **options)

    return cast(_Method, run)


def _plain(value: Any) -> Any:
    """Turns a tensor into an array, or another process would have to load its library to take it."""
    return np.asarray(value)[()] if hasattr(value, "__array__") else value


class ImageTranslator(Steps):
    """A trained generator, to be called on images of any size. Several threads may call it.

    Get one from `cyclegan_runner.load`. Calling it, `uncertainty`, `save` and `channels` are public, and work in forked
    processes too. The other members are the steps that the rest of this program puts together.

    Example:
        translate = cyclegan_runner.load("experiments/demo", "a2b")
        Image.fromarray(translate("cat.jpg")).save("outlined.png")
    """

    _stand_in: StandIn | None = None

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
        saved = open_model(model, direction)
        translator = cls._made(saved, half, folders_of_pairs(model, direction), os.path.abspath(model.path))
        translator.model_name = str(model)
        return translator

    @classmethod
    def _made(
        cls, model: Saved | Callable[[], Saved], half: bool, folders: Mapping[Path, bool], path: str
    ) -> "ImageTranslator":
        """Makes a translator that another process can make anew, even once a live run has replaced its file."""
        translator = cls(saved := model() if callable(model) else model, half, pairs_folders=folders)
        again = functools.partial(reopened, saved.parts(), isinstance(saved, Quick))
        translator._stand_in = StandIn(functools.partial(cls._made, again, half, folders, path))
        translator.model_path = translator.model_name = path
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
        strength: float = 1,
        mask: AnyImage | None = None,
        pages: Pages | None = None,
        max_megapixels: float = MAX_MEGAPIXELS,
    ) -> np.ndarray:
        """Translates one image or case, or a batch of images.

        Args:
            pixels: A file's path; a list of paths, for a case whose channels or slices are in several files; a PIL
                image; or an array of (height, width) or (height, width, channels), or a batch of (count, height, width,
                channels). Floats run from 0 to 1, unless the model was trained with a `dataset.value_range`.
            scale: "trained" shows the network the image at the scale of its training, and enlarges the result.
                "full" adds the image's fine detail to that, if it belongs there. With "native" it sees every pixel.
                With a number such as 0.25 it sees the image at that share of its size, and the detail is added.
            tile: Work in tiles of this many pixels. Large images are tiled anyway.
            seed: For a generator that takes noise: which variant to give. The default is 1.
            domain: For a generator that takes a domain: its number, from 0.
            reference: For a generator that takes a reference picture: a path, a PIL image or an array.
            strength: 0 gives the input, and 1 the model's own result. It may go up to 2.
            mask: Only what this marks in white changes: a path, a PIL image or an array. A batch may have one for each.
            pages: What a TIFF's pages are, if not as in training: "channels" or "slices".
            max_megapixels: The most to decode at once.

        Returns:
            A (height, width, channels) array in the target domain's pixel type: of the input's size, unless the model
            has learnt to enlarge. For a batch, a volume or a stack, (count, height, width, channels).

        Raises:
            UsageError: The input cannot be read, or the model would see next to nothing of it.
        """
        order = Order(self.reading(max_megapixels, pages), scale, tile, restraint=Restraint(strength, mask))
        self.check_order(order)
        translator, paths = self.given(Variant(seed, domain, reference)), _paths_in(pixels)
        with _refusing(paths):
            if paths:
                return _as_an_array(translator, _in_memory(self.open_case(paths, order.reading)), order)
            if (images := images_in(pixels)) is None:
                return _as_an_array(translator, self._picture_from(pixels), order)
            restraints = [Restraint(strength, each) for each in masks_in(mask, len(images))]
            return np.stack(translator.translated_together(list(map(self._picture_from, images)), order, restraints))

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
        strength: float = 1,
        mask: AnyPath | None = None,
        keep_metadata: bool = False,
        format: str | None = None,
        seconds: tuple[float, float] | None = None,
        pages: Pages | None = None,
        max_megapixels: float = MAX_MEGAPIXELS,
    ) -> list[Path]:
        """Translates one file or case, or a folder, and writes the results as the `translate` command does.

        Args:
            files: A file's path, the paths of one case, or a folder. A labelled set keeps its annotations.
            out: The folder for the result.
            scale: As in a call.
            tile: As in a call.
            variants: For a generator that takes noise: write this many results, `<stem>_1` and so on, from `seed` up.
            seed: As in a call.
            domain: As in a call.
            reference: As in a call.
            strength: As in a call.
            mask: A mask's file, or a folder with a mask of each input's name.
            keep_metadata: Keep a photo's or video's position, names and serial numbers.
            format: The format of a single picture's result, such as "png". By default the input's own.
            seconds: Of a video, translate only from the first time to the second.
            pages: As in a call.
            max_megapixels: As in a call.

        Returns:
            The results' files. Only a folder, variants and a DICOM series have several.

        Raises:
            UsageError: The input is refused as in a call, or the result would replace it. Of a folder, the
                other files are translated first.

        Example:
            [result] = translate.save("holiday.jpg", "translated", keep_metadata=True)
        """
        reading = replace(self.reading(max_megapixels, pages), seconds=seconds, keep_metadata=keep_metadata)
        order = Order(
            reading, scale, tile, Variant(seed, domain, reference), Restraint(strength, mask), variants, format
        )
        if not (paths := _paths_in(files)) or not isinstance(mask, str | os.PathLike | None):
            raise UsageError("save takes paths. For an image or a mask in memory, call the translator.")
        record = Record(Path(out).expanduser())
        if len(paths) > 1 or not paths[0].is_dir():
            with _refusing(paths):
                return translate_case(self, paths, record, order)
        outcome = translate_files(self, paths, find_inputs(paths, record)[0], record, order)
        if outcome.failures:
            raise UsageError(f"{outcome.failures} file(s) in {paths[0]} have failed. The log names them.")
        return outcome.files

    @functools.cached_property
    def _errors(self) -> "ImageTranslator":
        return self.for_errors()

    def _picture_from(self, pixels: Any) -> Picture:
        picture, factor = picture_from(pixels, self.source), self.card.enlarge
        return picture if factor == 1 else resized(picture, times(picture.grid.shape, factor))


def _as_an_array(translator: Steps, source: Readable, order: Order) -> np.ndarray:
    parts = list(translator.translated(source, order))
    if isinstance(source, Picture):
        return parts[0]
    if source.is_scene:
        return np.concatenate(parts)
    return np.stack(list(source.as_stored(iter(parts)))) if source.plane_count > 1 else parts[0]


def _in_memory(reader: Reader) -> Readable:
    """Limits a file to what an array can hold: a video's first frame, and a scene that is not too large."""
    if reader.is_scene:
        height, width = reader.plane_shape
        reader.reading.check_size(height, width, reader.channels)
    return one_picture(reader) if reader.is_plain or reader.format.is_video else reader


@contextlib.contextmanager
def _refusing(paths: Sequence[Path]) -> Iterator[None]:
    """Turns an ImageError into a UsageError that names the file."""
    try:
        yield
    except ImageError as error:
        raise UsageError(f"{error.file or (paths[0] if paths else 'the image')}: {for_translating(error)}.") from None


def _paths_in(pixels: Any) -> list[Path]:
    """Returns the files that an argument names. It is empty for an image or an array."""
    given = pixels if isinstance(pixels, list | tuple) else [pixels]
    return (
        [Path(os.path.expanduser(each)) for each in given]
        if all(isinstance(each, str | os.PathLike) for each in given)
        else []
    )
