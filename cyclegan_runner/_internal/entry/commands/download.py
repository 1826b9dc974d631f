"""Get a CycleGAN or pix2pix data set into datasets/, or a pretrained network's weights for use offline."""

import argparse
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from cyclegan_runner._internal.ground.config.syntax import to_yaml
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.services.downloads import hub
from cyclegan_runner._internal.services.downloads.public_datasets import PUBLIC_DATASETS, authors_config, unpack
from cyclegan_runner._internal.services.downloads.public_record import record_as_public
from cyclegan_runner._internal.services.downloads.transfer import downloaded
from cyclegan_runner.utils.errors import RunError, UsageError, did_you_mean

_HUB_MODELS = {model.name: model for model in (hub.DINOV2, hub.RESNET18)}
_NAMES = (*_HUB_MODELS, "inception", *PUBLIC_DATASETS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(_NAMES))
    parser.add_argument("--mirror", metavar="URL", help="get the published file from URL/ instead")


def run(flags: argparse.Namespace) -> None:
    name, model = flags.name, _HUB_MODELS.get(flags.name)
    if name not in _NAMES:
        raise UsageError(f"there is no data set {name}.{did_you_mean(name, _NAMES)} There are: {', '.join(_NAMES)}.")
    if model and flags.mirror:
        raise UsageError("--mirror is for data sets. For a mirror of the Hugging Face Hub, set HF_ENDPOINT.")
    target = model.downloaded if model else Path("datasets", name)
    if any(target.glob("*")):
        log.info("%s is already there. Delete it to get it again.", target)
    elif model:
        weights = model.find(model.default)
        with atomically(target) as folder:
            folder.mkdir()
            shutil.copyfile(weights, folder / hub.FILE)
        log.info("Wrote %s. Runs started here find it; elsewhere, set %s=%s", target, model.key, target.resolve())
    elif name == "inception":
        _get_inception(flags.mirror or hub.INCEPTION_URL)
    else:
        base_url, archive, paper = PUBLIC_DATASETS[name]
        with _fetched(flags.mirror or base_url, archive) as file, atomically(target) as folder:
            unpack(file, archive, folder)
            record_as_public(folder)
        log.info("Wrote %s. Its images keep their own licences; cite %s.", target, paper)
    if name in PUBLIC_DATASETS:
        log.info("This config trains on it as its authors did:\n\n%s", to_yaml(authors_config(name)))


def _fetched(base_url: str, name: str) -> AbstractContextManager[Path]:
    return downloaded(f"{base_url.rstrip('/')}/{name}", Path("datasets", f".{name}.part"))


def _get_inception(base_url: str) -> None:
    target = hub.INCEPTION_FILE
    with _fetched(base_url, target.name) as file:
        if not hub.is_published_file(file):
            raise RunError("what arrived does not have the published checksum, and nothing was kept. Try again.")
        with atomically(target) as partial:
            shutil.copyfile(file, partial)
    log.info("Wrote %s. Here, set evaluation.inception=true; elsewhere, set it to %s", target, target.resolve())
