"""Finds pretrained weights: in a folder, in the Hugging Face cache, or on the Hub. Inception's are pytorch-fid's."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import tenacity

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.checksum import sha256_of
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import EvaluationConfig, ModelConfig

FILE = "model.safetensors"
INCEPTION_URL = "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights"
INCEPTION_FILE = Path("datasets/inception/pt_inception-2015-12-05-6726825d.pth")  # Where `download inception` puts it.
_INCEPTION_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
_TRIES, _FIRST_WAIT_SECONDS, _ANSWER_SECONDS = 4, 1, 10


@dataclass(frozen=True)
class HubModel:
    """A pretrained network whose weights are on the Hugging Face Hub."""

    name: str  # Its name in the `download` command.
    key: str  # The config key that says where its weights are.
    default: str
    revision: str  # The default's commit on the Hub, so that its owner's next upload changes no result.
    sha256: str  # Of the file in that commit.
    downloaded: Path  # Where `download` puts them.
    need: str  # For messages: what needs the weights.
    otherwise: str  # For messages: how to do without them.

    def find(self, where: str, otherwise: str | None = None) -> Path:
        """Returns the weights' file, downloaded if need be. `where` is the key's value: a folder or a Hub name.

        `otherwise` takes the place of the usual advice at the end of an error.
        """
        folder = self.downloaded if where == self.default and (self.downloaded / FILE).exists() else Path(where)
        if (folder / FILE).is_file():
            return folder / FILE
        problem = f"{folder} has no {FILE}"
        if not folder.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", where):
            revision = self.revision if where == self.default else None
            if cached := self._cached(where, revision):
                return cached
            log.info("Downloading %s: %s.", where, self.need)
            try:
                return _download(where, revision)
            except Exception as error:  # The library has a class for each way to be offline.
                cause = f"HTTP {status}" if (status := _status(error)) else type(error).__name__
                problem = f"{where} cannot be downloaded ({cause})"
        raise UsageError(
            f"{self.need}, and {problem}. On a machine with internet, run `{program()} download {self.name}`, "
            f"and set {self.key} to that folder.{otherwise or self.otherwise}"
        )

    def _cached(self, name: str, revision: str | None) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        if isinstance(file := try_to_load_from_cache(name, FILE, revision=revision), str):
            return Path(file)
        # A cache that was filled from the main branch may have the same file under another commit.
        file = try_to_load_from_cache(name, FILE)
        return Path(file) if isinstance(file, str) and sha256_of(file) == self.sha256 else None


def _download(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    def may_pass(error: BaseException) -> bool:
        is_refused = 400 <= _status(error) < 500 and _status(error) not in (408, 429)
        return isinstance(error, Exception) and not (is_refused or hub.constants.HF_HUB_OFFLINE)

    def attempt() -> str:
        # Behind a firewall that never answers, `hf_hub_download` alone would try for minutes.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, FILE, revision=revision), timeout=_ANSWER_SECONDS)
        return hub.hf_hub_download(name, FILE, revision=revision)

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    tries = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_exponential(_FIRST_WAIT_SECONDS),
        retry=tenacity.retry_if_exception(may_pass),
        reraise=True,
    )
    return Path(tries(attempt))


def _status(error: BaseException) -> int:
    """Returns the HTTP status that caused the error, or 0 if no server has answered."""
    return int(getattr(getattr(error, "response", None), "status_code", 0))


DINOV2 = HubModel(
    "dinov2",
    "evaluation.features",
    str(EvaluationConfig().features),
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    Path("datasets/dinov2-small"),
    "scores need DINOv2's weights",
    " Or do without: evaluation.freq=0 trains with no scores, and evaluation.features=null only compares pixels.",
)
RESNET18 = HubModel(
    "resnet18",
    "model.features",
    ModelConfig().features,
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    Path("datasets/resnet18"),
    "a pretrained network needs ResNet-18's weights",
    " Or train networks that need none, such as CycleGAN's usual ones.",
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
    return sha256_of(path) == _INCEPTION_SHA256
