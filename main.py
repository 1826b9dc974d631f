"""Trains a model, or runs one of the other commands. `python main.py --help` lists them."""

import sys
from argparse import Namespace

from commands._cli import run_command

__all__ = ["main"]


def train(flags: Namespace) -> None:
    # Imported here, so that --help and the small commands start at once.
    from commands._print import print_config, print_model
    from experiment._start import settle
    from experiment._supervise import supervised
    from model_trainer_builder import build_model_and_trainer, get_data_loader
    from utils.config import process_config

    config = process_config(flags.config, flags.horovod, flags.gpus, flags.chkpt, overrides=flags.rest, cpu=flags.cpu)
    if flags.print_config:
        return print_config(config)
    if flags.print_model:
        return print_model(config)

    with supervised(config):  # From here on, however this process ends, one message says so.
        if not settle(config).finished:
            data_loader = get_data_loader(config)
            _, trainer = build_model_and_trainer(config, data_loader)
            trainer.train()


def main() -> int:
    return run_command(sys.argv[1:], train)


if __name__ == "__main__":
    sys.exit(main())
