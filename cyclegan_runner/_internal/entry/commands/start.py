"""The first thing that a command does. It imports nothing that needs Linux until it knows that it has that."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from cyclegan_runner._internal.ground.system.host import require_linux, restart_in_utf8


def start(train: Callable[[Namespace], None]) -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    try:
        require_linux()
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2

    from cyclegan_runner._internal.entry.commands.cli import run_command
    from cyclegan_runner._internal.ground.log.console import is_interactive

    is_our_process = train.__module__ == "__main__" or Path(sys.argv[0]).name == "cyclegan-runner"
    if is_our_process and not is_interactive():
        restart_in_utf8()
    return run_command(sys.argv[1:], train)
