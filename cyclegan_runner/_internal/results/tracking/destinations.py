"""Where a tracker's options send a run. This imports neither library, which takes seconds."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

_DEFAULT_PROJECT = "cyclegan-runner"
_DEFAULT_STORE = "sqlite:///mlflow.db"

Options = dict[str, Any]


def mlflow_place(options: Options) -> tuple[str, str]:
    """The tracking URI, and the experiment's name."""
    uri = options.get("tracking_uri") or os.environ.get("MLFLOW_TRACKING_URI") or _DEFAULT_STORE
    return uri, options.get("experiment") or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT


def wandb_place(options: Options) -> dict[str, Any]:
    """The `entity`, `project` and `mode`."""
    place = {
        name: options.get(name) or os.environ.get(f"WANDB_{name.upper()}") for name in ("entity", "project", "mode")
    }
    return place | {"project": place["project"] or _DEFAULT_PROJECT}


def destination_of(service: str, options: Options) -> str:
    """The place in a few words. They are stored, so they hold no login."""
    if service == "mlflow":
        uri, experiment = mlflow_place(options)
        uri = f"sqlite:///{os.path.abspath('mlflow.db')}" if uri == _DEFAULT_STORE else uri.partition("?")[0]
        return f"{experiment} at {re.sub(r'(?<=://)[^/]*@', '', uri).rstrip('/')}"
    place, server = wandb_place(options), urlsplit(os.environ.get("WANDB_BASE_URL", "")).hostname or "wandb.ai"
    is_online = place["mode"] in (None, "online")
    return f"{place['entity'] or ''}/{place['project']} at {server if is_online else place['mode']}"
