"""Finds the weights of the Inception network that FID is computed with: pytorch-fid's file."""

import hashlib
from pathlib import Path

from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner.utils.errors import UsageError

BASE_URL = "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights"
DOWNLOADED = Path("datasets/inception/pt_inception-2015-12-05-6726825d.pth")  # Where `download inception` puts it.
SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


def find_inception(setting: bool | str) -> Path:
    """`setting` is the value of `evaluation.inception`: true, the file, or the folder that `download` made."""
    path = Path(setting) if isinstance(setting, str) else DOWNLOADED
    path = path / DOWNLOADED.name if path.is_dir() else path
    if not path.is_file():
        raise UsageError(
            f"evaluation.inception needs Inception's weights, and there is no file {path}. "
            f"Run `{program()} download inception`, or set the key to your copy of {DOWNLOADED.name}."
        )
    return path


def is_published_file(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256
