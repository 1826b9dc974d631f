"""Answer Telegram commands about the runs in a folder, and send the messages that they failed to deliver."""

import argparse
import contextlib
import threading
from pathlib import Path

from cyclegan_runner._internal.entry.bot.answers import Answers
from cyclegan_runner._internal.entry.bot.listener import Listener
from cyclegan_runner._internal.entry.commands.arguments import path
from cyclegan_runner._internal.ground.system.surroundings import outlive_readers_of_output
from cyclegan_runner._internal.services.notify.relay import Relay
from cyclegan_runner._internal.services.runs.folder import RunFolder, senders_in
from cyclegan_runner.utils.errors import UsageError

_RELAY_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=path, metavar="EXPERIMENT_DIR", help="default: experiments")


def run(flags: argparse.Namespace) -> None:
    folder = flags.folder or Path("experiments")  # The default folder need not exist yet.
    if flags.folder and not folder.is_dir():
        raise UsageError(f"there is no folder {folder}. Give the one that holds the runs.")
    if RunFolder(folder).is_run():
        raise UsageError(f"{folder} is one run. Give the folder that holds it: {folder.absolute().parent}")
    listener = Listener(Answers(folder))
    outlive_readers_of_output()
    has_ended = threading.Event()
    relaying = threading.Thread(target=_keep_relaying, args=(Relay(), folder, has_ended), name="relay", daemon=True)
    relaying.start()
    try:
        listener.listen()
    finally:  # A program that has called this command must not go on sending.
        has_ended.set()
        relaying.join(_RELAY_SECONDS)


def _keep_relaying(relay: Relay, folder: Path, has_ended: threading.Event) -> None:
    while not has_ended.is_set():
        with contextlib.suppress(OSError):  # A network disk may be away.
            relay.pass_on(senders_in(folder))
        has_ended.wait(_RELAY_SECONDS)
