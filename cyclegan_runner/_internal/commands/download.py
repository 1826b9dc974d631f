"""Get one of the CycleGAN authors' data sets into datasets/, or DINOv2's weights for scoring offline."""

import argparse
import math
import shutil
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

import requests

from cyclegan_runner._internal.atomic import atomically
from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.evaluation import dinov2_weights
from cyclegan_runner._internal.images.public_datasets import BASE_URL, PUBLIC_DATASETS
from cyclegan_runner._internal.progress_lines import with_progress
from cyclegan_runner.utils.errors import RunError, UsageError, did_you_mean

_CHUNK = 1 << 18
_MAX_EXPANSION = 50  # Images hardly compress; far more than this is an archive bomb.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"dinov2, {', '.join(PUBLIC_DATASETS)}")
    parser.add_argument("--mirror", metavar="URL", help="get a data set from URL/NAME.zip instead")


def run(flags: argparse.Namespace) -> None:
    known = (*PUBLIC_DATASETS, "dinov2")
    if flags.name not in known:
        raise UsageError(
            f"there is no data set {flags.name}.{did_you_mean(flags.name, known)} There are: {', '.join(known)}."
        )
    if flags.name == "dinov2" and flags.mirror:
        raise UsageError("--mirror is for data sets. For a mirror of the Hugging Face Hub, set HF_ENDPOINT.")
    target = dinov2_weights.DOWNLOADED if flags.name == "dinov2" else Path("datasets", flags.name)
    if any(target.glob("*")):
        log.info("%s is already there. Delete it to get it again.", target)
    elif flags.name == "dinov2":
        weights = dinov2_weights.find_weights(dinov2_weights.DEFAULT)
        with atomically(target) as folder:
            folder.mkdir()
            shutil.copyfile(weights, folder / dinov2_weights.FILE)
        log.info("Wrote %s. Runs started here find it; elsewhere, set evaluation.features=%s", target, target.resolve())
    else:
        url = f"{(flags.mirror or BASE_URL).rstrip('/')}/{flags.name}.zip"
        with atomically(target) as folder, tempfile.TemporaryFile(dir=target.parent) as archive:
            _fetch(url, archive)
            _unpack(archive, flags.name, folder)
        log.info("Wrote %s. Its images keep their own licences; cite the CycleGAN paper (Zhu et al. 2017).", target)


def _fetch(url: str, file: IO[bytes]) -> None:
    try:
        with requests.get(url, stream=True, timeout=30) as response:
            if not response.ok:
                raise RunError(f"the server answered HTTP {response.status_code}. Try later, or use --mirror.")
            chunks = math.ceil(int(response.headers.get("Content-Length", 0)) / _CHUNK) or None
            for chunk in with_progress(response.iter_content(_CHUNK), chunks, "Downloading"):
                file.write(chunk)
    except requests.RequestException as error:
        raise RunError(f"the download failed ({type(error).__name__}), and nothing was kept. Try again.") from None


def _unpack(file: IO[bytes], name: str, folder: Path) -> None:
    size = file.tell()
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if not members or sum(member.file_size for member in members) > _MAX_EXPANSION * size:
                raise RunError("the archive is empty, or expands far too much to be a set of images. Nothing was kept.")
            for member in members:
                inside = Path(member.filename.removeprefix(f"{name}/"))
                if inside.is_absolute() or ".." in inside.parts or stat.S_ISLNK(member.external_attr >> 16):
                    raise RunError(
                        f"the archive's {member.filename!r} could lead outside its folder. Nothing was kept."
                    )
                (folder / inside).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, (folder / inside).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error):
        raise RunError("what arrived is not a whole zip archive, and nothing was kept. Try again.") from None
