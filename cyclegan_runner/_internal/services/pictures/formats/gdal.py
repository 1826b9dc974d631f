"""Opens GeoTIFFs with rasterio, in such a way that no file can send GDAL to another driver or to the network."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from cyclegan_runner._internal.ground.system.extras import need
from cyclegan_runner._internal.services.pictures.decoded import ImageError

_CRS_TITLES = 34737  # A TIFF tag.
_WRITE_CACHE_BYTES = 2**25  # GDAL's own choice is a twentieth of the machine's memory.


@contextlib.contextmanager
def described(path: Path, page: Any) -> Iterator[Any]:
    """Opens a file for its metadata, with sidecars such as a world file. Do not ask it for masks or overviews."""
    rasterio = need("rasterio", "geo", "Reading GeoTIFFs")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(_nameable(path, with_sidecars=True))
        try:
            file = stack.enter_context(_opened(path, settings))
        except UnicodeDecodeError:
            view = stack.enter_context(_with_ascii_titles(path, page.tags[_CRS_TITLES]))
            file = stack.enter_context(_opened(view, settings, "/vsisparse/"))
        yield file


@contextlib.contextmanager
def alone(path: Path, prefix: str = "", **options: Any) -> Iterator[Any]:
    """Opens a file for its pixels, without sidecars: GDAL would open a mask or overviews beside it with any driver.

    Opening is quick whatever the file's size, so each read has its own handle, and threads share nothing.
    """
    # With direct I/O, a window of uncompressed strips is read without the rest of its rows.
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GTIFF_DIRECT_IO": "YES"}
    with _opened(path, settings, prefix, GEOREF_SOURCES="NONE", **options) as file:
        if file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise ImageError("names another file for its overviews. Write it anew with gdal_translate")
        yield file


@contextlib.contextmanager
def created(path: Path, **profile: Any) -> Iterator[Any]:
    """Creates a new GeoTIFF that keeps everything in the one file."""
    settings = {"GDAL_CACHEMAX": _WRITE_CACHE_BYTES, "GDAL_PAM_ENABLED": "NO", "GDAL_TIFF_INTERNAL_MASK": "YES"}
    path.touch()  # GDAL would look up a link that leads nowhere, and report the name that rasterio cannot take.
    with _opened(path, settings, mode="w", **profile) as file:
        yield file


@contextlib.contextmanager
def _opened(path: Path, settings: dict[str, Any], prefix: str = "", **options: Any) -> Iterator[Any]:
    import rasterio

    try:
        with (
            rasterio.Env(session=rasterio.session.DummySession(), **settings),
            _nameable(path) as name,
            rasterio.open(f"{prefix}{name}", driver="GTiff", **options) as file,
        ):
            yield file
    except rasterio.errors.RasterioIOError as error:  # Its own message only points to its cause.
        raise OSError(str(error.__cause__ or error)) from None


@contextlib.contextmanager
def _nameable(path: Path, with_sidecars: bool = False) -> Iterator[Path]:
    """Yields a path that is safe to give to rasterio.

    It is absolute, so it cannot be taken for a URL. rasterio takes only UTF-8, so other names get a link.
    """
    path = path.absolute()
    if _in_utf8(str(path)) == str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        beside = [each for each in path.parent.iterdir() if each.name.startswith(path.stem)] if with_sidecars else []
        for name, original in {_in_utf8(each.name): each for each in (*beside, path)}.items():
            Path(folder, name).symlink_to(original)
        yield Path(folder, _in_utf8(path.name))


def _in_utf8(name: str) -> str:
    return name.encode(errors="replace").decode()


@contextlib.contextmanager
def _with_ascii_titles(path: Path, tag: Any) -> Iterator[Path]:
    """Yields a recipe for GDAL's /vsisparse/ that shows the file with "_" for non-ASCII bytes in its CRS's titles.

    rasterio cannot open a file whose CRS has a title in a Windows code page. The recipe needs no copy of the pixels.
    """
    start, stop, size = tag.valueoffset, tag.valueoffset + tag.count, path.stat().st_size
    with tempfile.TemporaryDirectory() as folder, path.open("rb") as file:
        titles, recipe = Path(folder, "titles"), Path(folder, "recipe.xml")
        file.seek(start)
        titles.write_bytes(file.read(tag.count).translate(bytes(range(128)) + b"_" * 128))
        parts = "".join(
            f"<SubfileRegion><Filename>{escape(str(source))}</Filename><SourceOffset>{offset}</SourceOffset>"
            f"<DestinationOffset>{first}</DestinationOffset><RegionLength>{last - first}</RegionLength></SubfileRegion>"
            for source, offset, first, last in ((path, 0, 0, start), (titles, 0, start, stop), (path, stop, stop, size))
        )
        recipe.write_text(f"<VSISparseFile><Length>{size}</Length>{parts}</VSISparseFile>", encoding="utf-8")
        yield recipe
