"""Lists the data sets that the authors of CycleGAN and pix2pix publish, and unpacks their archives."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner.utils.errors import RunError

_HOST = "https://efrosgans.eecs.berkeley.edu"
_UNPAIRED = (
    "apple2orange",
    "cezanne2photo",
    "facades",
    "horse2zebra",
    "iphone2dslr_flower",
    "maps",
    "monet2photo",
    "summer2winter_yosemite",
    "ukiyoe2photo",
    "vangogh2photo",
)
_PAIRED = ("edges2handbags", "edges2shoes", "facades", "maps", "night2day")
_INPUT_ON_THE_RIGHT = {"pix2pix-facades"}  # The authors go from labels to photo, and the photo is on the left.

# For each name: where its archive is, the archive's name, and the paper to cite.
PUBLIC_DATASETS = {
    **{name: (f"{_HOST}/cyclegan/datasets", f"{name}.zip", "Zhu et al. 2017") for name in _UNPAIRED},
    **{f"pix2pix-{name}": (f"{_HOST}/pix2pix/datasets", f"{name}.tar.gz", "Isola et al. 2017") for name in _PAIRED},
}


_MAX_EXPANSION = 50  # Images hardly compress; far more than this is an archive bomb.
Member = tuple[str, int, IO[bytes] | None]  # Its name, size and content. A link has no content.


def authors_config(name: str) -> Tree:
    """Returns the config that trains on a set with its authors' method, and in their direction."""
    config: Tree = {"exp": {"name": name}, "dataset": {"name": name}}
    if name.startswith("pix2pix-"):
        config["model"] = {"structure": "pix2pix"}
    if name in _INPUT_ON_THE_RIGHT:
        config["dataset"]["data_loader"] = {"pair_order": "ba"}
    return config


def unpack(archive: Path, name: str, folder: Path) -> None:
    """Unpacks a data set's archive into `folder`, and refuses one that is damaged or dangerous.

    It checks the archive's checksums on the way. `name` is its published name, such as maps.zip.
    """
    # `extractall(filter="data")` would not do: it needs Python 3.11.4, and lets through links and archive bombs.
    room = _MAX_EXPANSION * archive.stat().st_size
    try:
        for member, size, content in (_of_zip if name.endswith(".zip") else _of_tar)(archive):
            inside = Path(member.removeprefix("./").removeprefix(f"{name.partition('.')[0]}/"))
            if content is None or inside.is_absolute() or ".." in inside.parts:
                raise RunError(f"the archive's {member!r} could lead outside its folder. Nothing was kept.")
            if (room := room - size) < 0:
                raise RunError("the archive expands far too much to be a set of images. Nothing was kept.")
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            with (folder / inside).open("wb") as unpacked:
                shutil.copyfileobj(content, unpacked)
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise RunError("what arrived is not a whole archive, and nothing was kept. Try again.") from None
    if not any(folder.glob("train*/*")):
        raise RunError("the archive holds no training images, and nothing was kept.")


def _of_zip(file: Path) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for member in (member for member in archive.infolist() if not member.is_dir()):
            with archive.open(member) as content:
                yield member.filename, member.file_size, None if stat.S_ISLNK(member.external_attr >> 16) else content


def _of_tar(file: Path) -> Iterator[Member]:
    with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in (member for member in archive if not member.isdir()):
            yield member.name, member.size, archive.extractfile(member) if member.isfile() else None
        while stream.read(1 << 20):  # The checksum comes after the archive's end.
            pass
