"""Trains a model, or runs one of the other commands. `python main.py --help` lists them."""

import sys
from argparse import Namespace

from cyclegan_runner._internal.entry.commands.start import start

__all__ = ["main"]


def train(flags: Namespace) -> None:
    """Trains as the flags say."""
    # Imported here, so that --help and the small commands start at once.
    from cyclegan_runner._internal.entry.commands.print_flags import print_config, print_model
    from cyclegan_runner._internal.running.launch.process import watched_process
    from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader, start_launch
    from cyclegan_runner.utils.config import process_config

    config = process_config(flags.config, flags.horovod, flags.gpus, flags.chkpt, overrides=flags.rest, cpu=flags.cpu)
    if flags.print_config:
        return print_config(config)
    if flags.print_model:
        return print_model(config)

    with watched_process(config) as link, start_launch(config, link) as launch:  # A message reports how this ends.
        if not launch.plan.finished:
            data_loader = get_data_loader(config)
            _, trainer = build_model_and_trainer(config, data_loader)
            trainer.train()


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    return start(train)


if __name__ == "__main__":
    sys.exit(main())
