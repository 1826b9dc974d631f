"""Run any launch, and after a crash, a kill or a hang run it again from the newest checkpoint."""

import argparse
import sys

from cyclegan_runner._internal.entry.commands.arguments import add_restart_arguments
from cyclegan_runner._internal.ground.system.project import own_command, program
from cyclegan_runner._internal.ground.system.surroundings import outlive_readers_of_output
from cyclegan_runner._internal.running.supervisor.detach import supervise_detached
from cyclegan_runner._internal.running.supervisor.supervisor import Supervisor
from cyclegan_runner._internal.services.cluster.launcher import find_place
from cyclegan_runner.utils.errors import UsageError

_USUAL_RESTARTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--restarts N] [--detach] -- LAUNCH..."
    add_restart_arguments(parser)
    parser.add_argument("launch", nargs=argparse.REMAINDER, metavar="LAUNCH", help="such as: horovodrun -np 4 ...")


def run(flags: argparse.Namespace) -> int:
    command = flags.launch[1:] if flags.launch[:1] == ["--"] else flags.launch
    if not command:
        raise UsageError(f"say what to run: {program()} supervise -- horovodrun -np 4 {program()} --horovod")
    return _supervise(command, flags)


def supervise_this_launch(flags: argparse.Namespace) -> int:
    """Runs this same command under a supervisor, for `--restarts` and `--detach` on a plain launch."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    add_restart_arguments(parser)
    return _supervise([*own_command(), *parser.parse_known_args(sys.argv[1:])[1]], flags)


def _supervise(command: list[str], flags: argparse.Namespace) -> int:
    if (place := find_place()).launcher:
        raise UsageError(
            "a rank cannot restart or detach its whole job. Put the supervisor in front of the launcher: "
            f"{program()} supervise [--restarts N] [--detach] -- horovodrun -np {place.size} {program()} --horovod …"
        )
    outlive_readers_of_output()
    restarts = _USUAL_RESTARTS if flags.restarts is None else flags.restarts
    words = [*own_command(), "supervise", "--restarts", str(restarts), *(["--detach"] if flags.detach else []), "--"]
    supervisor = Supervisor(command, restarts, words)
    return supervise_detached(supervisor) if flags.detach else supervisor.supervise()
