"""Convert a generator from the official CycleGAN, pix2pix or CUT code. Needs no PyTorch, and runs nothing in it."""

import argparse

from cyclegan_runner._internal.entry.commands.arguments import path, positive
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.results.inference.torch_file import refuse_if_too_large
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.runs.find_model import refuse_runs_own_model
from cyclegan_runner._internal.services.runs.superseding import superseding
from cyclegan_runner.utils.errors import UsageError

_MAX_CROP = 8192


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=path, metavar="FILE.pth", help="such as latest_net_G_A.pth")
    parser.add_argument("--out", required=True, type=path, metavar="FILE.keras")
    parser.add_argument(
        "--crop", type=positive, default=256, metavar="N", help="the size it was trained on (default: 256)"
    )
    parser.add_argument("--eval", action="store_true", help="batch norms use stored statistics, as in test.py --eval")


def run(flags: argparse.Namespace) -> None:
    if flags.out.suffix != ".keras":
        raise UsageError(f"--out {flags.out} should end in .keras.")
    if not flags.file.is_file():
        raise UsageError(f"there is no file {flags.file}.")
    if flags.crop > _MAX_CROP:
        raise UsageError(f"--crop {flags.crop} is over the limit of {_MAX_CROP}. Give the size that it was trained on.")
    refuse_runs_own_model(flags.out)
    refuse_if_too_large(flags.file)
    connect(False, 1, True)
    from cyclegan_runner._internal.results.inference.saved import save_model
    from cyclegan_runner._internal.results.inference.torch_import import import_generator

    saved = import_generator(flags.file, flags.crop, flags.eval)
    with superseding(flags.out, made_from=[flags.file]) as partial:
        save_model(saved.network, saved.card, partial)
    log.info("Wrote %s, with %s parameters.", flags.out, f"{saved.network.count_params():,}")
