"""Flags that several commands share."""

import argparse
from pathlib import Path

from cyclegan_runner._internal.ground.config.files import override
from cyclegan_runner._internal.ground.system.project import AUTO_CONFIG

MODEL_HELP = "a run folder (its best, else newest), a checkpoint or a .keras file"
RUNS_HELP = "run folders or names in experiments/; a sweep stands for its runs"


def path(text: str) -> Path:
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def add_folds_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folds", type=positive, metavar="K", help="cross-validate: K runs, each tested on other cases"
    )


def add_restart_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--restarts", type=whole, metavar="N", help="after a crash, go on from the newest checkpoint, up to N times")
    add("--detach", action="store_true", help="go to the background once training has begun, with 3 restarts")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--direction", choices=["a2b", "b2a"], help="default: a2b, or the only model there is")


def add_variant_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=whole, metavar="N", help="which variant, for a generator that takes noise (default: 1)")
    add("--domain", type=whole, metavar="N", help="for a generator that takes a domain: its number, from 0")
    add("--reference", type=path, metavar="FILE", help="for a generator that takes a reference picture")


def add_config_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--config", metavar="FILE", help=f"YAML or JSON, or a name in configs/ (default: {default})")
    parser.add_argument("rest", nargs="*", metavar="key=value", help="override a config key: trainer.batch_size=4")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="FOLDER", help="your images; without --config, all settings follow from them")
    add("--minutes", metavar="N", help="fit the run into about N minutes; with --chkpt latest, add N to a finished run")


def apply_data_arguments(flags: argparse.Namespace) -> None:
    """Turns `--data` and `--minutes` into the config and the overrides that they stand for."""
    if flags.minutes is not None:
        flags.rest = [f"trainer.minutes={flags.minutes}", *flags.rest]
    if flags.data is not None:
        flags.config, flags.rest = flags.config or str(AUTO_CONFIG), [override("dataset.path", flags.data), *flags.rest]


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--horovod", action="store_true", help="be one rank of a job started with horovodrun, mpirun or srun")
    add("--gpus", type=int, default=1, metavar="N", help="use N GPUs of this machine in one process (default: 1)")
    add("--cpu", action="store_true", help="use no GPU; with --gpus N, N logical CPU devices")
