"""Finds DINOv2's weights: in a folder, in the Hugging Face cache, or on the Hub."""

import logging
import re
from pathlib import Path

from cyclegan_runner._internal.console import log
from cyclegan_runner._internal.project import program
from cyclegan_runner.utils.errors import UsageError

DEFAULT = "facebook/dinov2-small"
FILE = "model.safetensors"
DOWNLOADED = Path("datasets/dinov2-small")  # Where `download dinov2` puts them.


def find_weights(features: str) -> Path:
    folder = DOWNLOADED if features == DEFAULT and (DOWNLOADED / FILE).exists() else Path(features)
    if (folder / FILE).is_file():
        return folder / FILE
    problem = f"{folder} has no {FILE}"
    if not folder.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", features):
        import huggingface_hub

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(features, FILE), str):
            return Path(cached)
        log.info("Downloading %s, for scores.", features)
        try:
            return Path(huggingface_hub.hf_hub_download(features, FILE))
        except Exception as error:  # The library has a class for each way to be offline.
            problem = f"{features} cannot be downloaded ({type(error).__name__})"
    raise UsageError(
        f"scores need DINOv2's weights, and {problem}. On a machine with internet, run `{program()} download dinov2`, "
        "and set evaluation.features to that folder. Or turn scores off with evaluation.freq=0."
    )
