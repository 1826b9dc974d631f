"""What a data loader provides. Order, threads, batches and devices are the trainer's concern."""

import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cyclegan_runner.utils.schema import Config

__all__ = ["BaseDataLoader", "Columns", "Sample"]

Sample = dict[str, np.ndarray]
"""One training example, as named arrays."""
Columns = Mapping[str, Sequence[np.ndarray]]
"""A data set, as one sequence of arrays for each of a sample's names."""


class BaseDataLoader(ABC):
    """Provides the training samples. A subclass gives `epoch_size` and `sample`.

    A run is one endless stream of samples, and `sample(index)` must depend on the index alone. That is what makes a
    resume exact, and the result the same on any number of devices.
    """

    paired = False
    """Whether a sample's `b` is the true translation of its `a`."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    @abstractmethod
    def epoch_size(self) -> int:
        """The number of samples in one pass over the data."""

    @abstractmethod
    def sample(self, index: int) -> Sample:
        """The run's sample at this index, as named arrays of fixed shapes. Called from several threads."""

    def describe(self, index: int) -> list[str]:
        """Names the files behind the sample at this index, for error messages."""
        return [f"sample {index}"]

    def held_out(self, split: str) -> Columns:
        """All `train`, `val` or `test` data without augmentation: a sequence for each of a sample's names.

        Sample sheets and scores use it. It is empty if there is no such split.
        """
        return {}

    def fingerprint(self) -> str:
        """A text that changes when the data does, so that a resume can warn of that."""
        return str(self.epoch_size)

    def split_record(self) -> Any:
        """Which of the training data this loader has held out, as JSON values for each checkpoint to store."""
        return None

    def held_out_cases(self) -> dict[str, list[str]]:
        """The names of the training data that this loader has held out, by split, for `survey.json`."""
        return {}

    def keep_split(self, record: Any) -> None:
        """On a resume: holds out what a stored `split_record` says, even if data has been added since."""

    def model_card(self, export: str) -> dict[str, Any]:
        """What to record about the inputs and outputs of the saved model named `export`."""
        return {}

    def rng(self, index: int, purpose: str = "") -> np.random.Generator:
        """Random numbers that depend on the seed, the index and the purpose alone."""
        return _generator(self.config.exp.seed, index, purpose)

    def shuffled(self, index: int, count: int, purpose: str = "") -> int:
        """Which of `count` items comes at this index, in an order that is shuffled anew for each pass."""
        return int(_order(self.config.exp.seed, index // count, count, purpose)[index % count])


def _generator(seed: int, index: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


@functools.lru_cache(maxsize=8)
def _order(seed: int, pass_number: int, count: int, purpose: str) -> np.ndarray:
    return _generator(seed, pass_number, f"order of {purpose}").permutation(count)
