"""Send a run to MLflow or W&B, or the part that is missing there: after an outage, or for an old or offline run."""

import argparse

from cyclegan_runner._internal.entry.commands.arguments import RUNS_HELP
from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import read_overrides
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.log.secrets import note_secrets
from cyclegan_runner._internal.results.tracking.tracker import Trackers, services_of
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.damage import sound_runs
from cyclegan_runner._internal.services.runs.folder import find_runs
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner.utils.errors import UsageError

_SECONDS = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUNS_HELP)
    parser.add_argument("rest", nargs="*", metavar="key=value", help="tracking keys, such as tracking.mlflow=true")


def run(flags: argparse.Namespace) -> int:
    note_secrets(overrides := read_overrides(flags.rest))
    if others := [key for key in tree.flatten(overrides) if not key.startswith(("tracking.", "notify.private"))]:
        raise UsageError(f"{others[0]} cannot be changed here. Give only tracking keys and notify.private.")
    found = find_runs([flags.run])
    sound = sound_runs(found)
    are_whole = sound == found
    for folder in sound:
        settings = tree.merge(stored_config(folder.config).model_dump(mode="json"), overrides)
        if tree.get(overrides, "notify.private", "auto") == "auto":
            settings["notify"]["private"] = is_private(folder)
        config = resolve(settings, str(folder.config), overrides)
        state = (Status.read(folder) or Status()).as_of_now().state
        if not services_of(config):
            raise UsageError(f"{folder.name} has no tracker. Add tracking.mlflow=true or tracking.wandb=true.")
        if state == "running":
            log.warning("%s is still running, so it was left out.", folder.name)
        are_whole &= state != "running" and Trackers(config, folder).end(state, _SECONDS)
    return int(not are_whole)
