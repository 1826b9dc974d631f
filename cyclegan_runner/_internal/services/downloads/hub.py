"""Finds pretrained weights: in a folder, in the Hugging Face cache, or on the Hub. Inception's are pytorch-fid's."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig, ModelConfig

FILE = "model.safetensors"
INCEPTION_URL = "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights"
INCEPTION_FILE = Path("datasets/inception/pt_inception-2015-12-05-6726825d.pth")  # Where `download inception` puts it.
_INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


@dataclass(frozen=True)
class HubModel:
    """A pretrained network whose weights are on the Hugging Face Hub."""

    name: str  # Its name in the `download` command.
    key: str  # The config key that says where its weights are.
    default: str
    downloaded: Path  # Where `download` puts them.
    need: str  # For messages: what needs the weights.
    otherwise: str = ""  # For messages: how to do without them.

    def find(self, where: str) -> Path:
        """Returns the weights' file, downloaded if need be. `where` is the key's value: a folder or a Hub name."""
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
    str(EvaluationConfig().features),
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


def find_inception(setting: bool | str) -> Path:
    """Returns the file of Inception's weights.

    `setting` is the value of `evaluation.inception`: true, the file, or the folder that `download` made.
    """
    path = Path(setting) if isinstance(setting, str) else INCEPTION_FILE
    path = path / INCEPTION_FILE.name if path.is_dir() else path
    if not path.is_file():
        raise UsageError(
            f"evaluation.inception needs Inception's weights, and there is no file {path}. "
            f"Run `{program()} download inception`, or set the key to your copy of {INCEPTION_FILE.name}."
        )
    return path


def is_published_file(path: Path) -> bool:
    """Whether the file has the checksum of the published Inception weights."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == _INCEPTION_SHA256
