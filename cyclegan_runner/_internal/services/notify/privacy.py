"""Decides `notify.private`. A private run's messages leave out error texts, since any of them may name a file."""

import itertools
import json
import os
from pathlib import Path

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.files import read_config
from cyclegan_runner._internal.ground.config.stored import stored_config
from cyclegan_runner._internal.services.dataset.listing import Listing, data_folders, is_any_medical
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner.utils.schema import Config

WITHHELD = "The cause is in the run's log, or on its terminal (notify.private)."
_FILES_NEAR_A_MISSING_FOLDER = 2000


def wants_privacy(config: Config, listing: Listing) -> bool:
    """Whether a run with this config is private. For `auto` it looks at the data. It never raises."""
    if config.notify.private != "auto":
        return config.notify.private
    folders = data_folders(config.dataset)
    # The error for a mistyped folder lists its neighbours, which may be named after patients.
    parents = [folder.parent for folder in folders if not os.path.isdir(folder)]
    nearby = itertools.islice(listing.files(parents), _FILES_NEAR_A_MISSING_FOLDER)
    return is_any_medical(itertools.chain(listing.files(folders), nearby))


def is_private(run: RunFolder) -> bool:
    """Whether a stored run is private. If that cannot be found out, it counts as private."""
    try:
        if tree.get(read_config(run.config)[0], "notify.private") == "auto":  # A launch stores `true` for medical data.
            return False
        config = stored_config(run.config)
        if config.notify.private != "auto":
            return config.notify.private
        # A run from before `auto` existed. Only its data can tell.
        folders = data_folders(config.dataset, Path(json.loads(run.environment.read_bytes())["working_folder"]))
    except (ValueError, LookupError, TypeError, OSError):
        return run.config.exists()
    return not all(map(os.path.isdir, folders)) or is_any_medical(Listing().files(folders))
