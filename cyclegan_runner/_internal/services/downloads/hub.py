"""Finds a pretrained network's weights: in a folder, in the Hugging Face cache, or on the Hub."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig, ModelConfig

FILE = "model.safetensors"


@dataclass(frozen=True)
class HubModel:
    name: str  # As `download` takes it.
    key: str  # The config key that says where its weights are.
    default: str
    downloaded: Path  # Where `download` puts them.
    need: str
    otherwise: str = ""

    def find(self, where: str) -> Path:
        """The weights' file. `where` is the key's value."""
        folder = self.downloaded if where == self.default and (self.downloaded / FILE).exists() else Path(where)
        if (folder / FILE).is_file():
            return folder / FILE
        problem = f"{folder} has no {FILE}"
        if not folder.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", where):
            import huggingface_hub

            logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(where, FILE), str):
                return Path(cached)
            log.info("Downloading %s: %s.", where, self.need)
            try:
                return Path(huggingface_hub.hf_hub_download(where, FILE))
            except Exception as error:  # The library has a class for each way to be offline.
                problem = f"{where} cannot be downloaded ({type(error).__name__})"
        raise UsageError(
            f"{self.need}, and {problem}. On a machine with internet, run `{program()} download {self.name}`, "
            f"and set {self.key} to that folder.{self.otherwise}"
        )


DINOV2 = HubModel(
    "dinov2",
    "evaluation.features",
    EvaluationConfig().features,
    Path("datasets/dinov2-small"),
    "scores need DINOv2's weights",
    " Or turn scores off with evaluation.freq=0.",
)
RESNET18 = HubModel(
    "resnet18",
    "model.features",
    ModelConfig().features,
    Path("datasets/resnet18"),
    "a projected network needs ResNet-18's weights",
)
