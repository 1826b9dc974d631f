"""Picks the command, parses its flags, and turns a user's mistake into a few lines and exit status 2."""

import argparse
import difflib
import importlib
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import NoReturn

from cyclegan_runner._internal.entry.commands.arguments import (
    add_config_arguments,
    add_data_arguments,
    add_device_arguments,
    add_folds_argument,
    add_restart_arguments,
    apply_data_arguments,
)
from cyclegan_runner._internal.ground.log.console import log, log_to_terminal
from cyclegan_runner._internal.ground.system.project import VERSION, program
from cyclegan_runner._internal.ground.system.surroundings import find_writable_caches
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner.utils.errors import RunError, UsageError, did_you_mean

# Each is a module here with `add_arguments(parser)` and `run(flags)`, imported only when it is asked for.
COMMANDS = {
    "check": "test the config, every image, devices and notifications; --step times training",
    "status": "show what runs are doing",
    "stop": "make a run save and stop",
    "sweep": "train once for each combination of values: key=1,2,3",
    "compare": "show a table of runs, best first; --test makes a paper's",
    "report": "write a page on one run or several, or a paper's figure",
    "evaluate": "score a model on the test images, and say if it beats the simple methods",
    "translate": "translate image files or folders with a trained model",
    "serve": "try a model in the browser",
    "export": "write a generator as .keras, .onnx, or a .zip for Fiji",
    "import": "convert a generator from the official PyTorch CycleGAN code",
    "supervise": "restart any launch after a crash, also one under horovodrun",
    "bot": "answer /status, /sample, /curves and /stop on Telegram",
    "track": "send a run, or its missing part, to MLflow or W&B",
    "download": "get a public data set, or pretrained weights",
    "configs": "list the shipped configs",
    "install-horovod": "build Horovod into this environment",
}
_MODULES = {"import": "import_", "install-horovod": "install_horovod"}


class _Parser(argparse.ArgumentParser):
    """An argument parser whose errors are `UsageError`s, with a hint for an unknown flag."""

    def error(self, message: str) -> NoReturn:
        unknown = message.removeprefix("unrecognized arguments: ").split()[0].partition("=")[0]
        hint = self._hint_for(unknown) if message.startswith("unrecognized") else ""
        raise UsageError(f"{message}.{hint} See: {self.prog} --help")

    def _hint_for(self, flag: str) -> str:
        from cyclegan_runner._internal.ground.config.validation import suggest

        flags = self._option_string_actions
        is_typo = difflib.get_close_matches(flag, flags, cutoff=0.8)
        # The official PyTorch code has flags for what are keys here.
        if "--config" in flags and not is_typo and (key := suggest(flag.lstrip("-"))):
            return f"{key} A key is set as key=value."
        return did_you_mean(flag, flags)


def run_command(arguments: list[str], train: Callable[[argparse.Namespace], None]) -> int:
    """Runs the command that the arguments name, or else `train`, and returns the exit status."""
    place = find_place()
    log_to_terminal(progress=place.is_master)
    find_writable_caches()
    # The image libraries warn of odd tags in usable files. We report the files that really cannot be read.
    warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")
    for reader in ("tifffile", "imagecodecs"):
        logging.getLogger(reader).setLevel(logging.CRITICAL)
    try:
        return _dispatch(arguments, train)
    except (UsageError, RunError) as error:
        if place.local_rank:  # Lets the host's first rank print the error before the launcher ends the job.
            time.sleep(2)
        log.error("%s", error)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1


def _dispatch(arguments: list[str], train: Callable[[argparse.Namespace], None]) -> int:
    first = arguments[0] if arguments else "train"
    if first in COMMANDS:
        command = importlib.import_module(f"{__package__}.{_MODULES.get(first, first)}")
        parser = _Parser(prog=f"{program()} {first}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        # `supervise` ends with another program's arguments, which must stay unparsed.
        parse = parser.parse_args if first == "supervise" else parser.parse_intermixed_args
        return int(command.run(parse(arguments[1:])) or 0)
    if first != "train" and not first.startswith("-") and "=" not in first:
        hint = f" For a config, use --config {first}." if "." in first else did_you_mean(first, ["train", *COMMANDS])
        raise UsageError(f"there is no command {first}.{hint} See: {program()} --help")
    flags = _train_parser().parse_intermixed_args(arguments[1:] if first == "train" else arguments)
    if flags.folds and (flags.print_config or flags.print_model):
        flags.rest = [f"dataset.folds={flags.folds}", "dataset.fold=1", *flags.rest]
    elif flags.folds:
        from cyclegan_runner._internal.entry.commands.sweep import train_folds

        return train_folds(flags)
    if (flags.restarts is not None or flags.detach) and not (flags.print_config or flags.print_model):
        from cyclegan_runner._internal.entry.commands.supervise import supervise_this_launch

        return supervise_this_launch(flags)
    apply_data_arguments(flags)
    train(flags)
    return 0


def _train_parser() -> argparse.ArgumentParser:
    others = "\n".join(f"  {name:<17}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        prog=program(),
        usage="%(prog)s [train] [FLAGS] [key=value ...]\n       %(prog)s COMMAND ...",
        description="Train an image-to-image model. With no arguments: the demo.",
        epilog=f"other commands, each with its own --help:\n{others}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_data_arguments(parser)
    add_config_arguments(parser, default="the demo")
    add_device_arguments(parser)
    add = parser.add_argument
    add(
        "--chkpt",
        default="0",
        metavar="X",
        help="continue from an epoch's number, latest, auto, or a checkpoint's path",
    )
    add_folds_argument(parser)
    add_restart_arguments(parser)
    add("--print-config", action="store_true", help="print the resolved config and exit")
    add("--print-model", action="store_true", help="print the networks with their parameter counts and exit")
    add("--version", action="version", version=f"cyclegan-runner {VERSION}")
    return parser
