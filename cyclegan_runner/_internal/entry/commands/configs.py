"""List the shipped configs. Each name works with --config and with `extends`."""

import argparse

from cyclegan_runner._internal.ground.config.files import shipped_configs
from cyclegan_runner._internal.ground.system.project import CONFIGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(flags: argparse.Namespace) -> None:
    for path in shipped_configs():
        print(f"{path.stem:<24}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
    print(f"They are in {CONFIGS}")
