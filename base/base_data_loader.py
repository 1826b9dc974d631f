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
    """Provides the training samples. A subclass defines `epoch_size` and `sample`.

    A run is one endless stream of samples, and `sample(index)` must depend on the index alone. That is what makes a
    resume exact, and the result the same on any number of devices. So take the order from `shuffled`, and random
    numbers from `rng`.

    The image-to-image methods read `a` and `b` from a sample: float32 images in −1…1, each of the shape
    `(*config.dataset.training_patch, config.dataset.channels_of(domain))`. That is `dataset.patch`, unless
    `data_loader.window` is set. `Translator` lists the optional keys.

    Name a subclass in the config as `dataset.data_loader.type: file.py:Class`.

    Args:
        config: The run's config. Your own settings are in `config.dataset.data_loader.options`.

    Example:
        class Arrays(BaseDataLoader):
            def __init__(self, config):
                super().__init__(config)
                self.images = dict(np.load(config.dataset.data_loader.options["file"]))  # With `a` and `b`.

            @property
            def epoch_size(self):
                return max(map(len, self.images.values()))

            def sample(self, index):
                return {name: each[self.shuffled(index, len(each), name)] for name, each in self.images.items()}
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
        """Returns one training sample. It is called from several threads at once.

        Args:
            index: The sample's position in the whole run, from 0. It keeps growing past `epoch_size`.

        Returns:
            Arrays by name, with no batch axis. Every sample must have the same names, shapes and types.
        """

    def describe(self, index: int) -> list[str]:
        """Names the files behind the sample at this index, for error messages."""
        return [f"sample {index}"]

    def held_out(self, split: str) -> Columns:
        """Returns all the data of one split without augmentation, for sample sheets and scores.

        Args:
            split: "train", "val" or "test". Scores are taken on "val", or else on "test". Only "val" picks a best
                model, unless `dataset.splits_may_overlap` is set.

        Returns:
            A sequence of arrays for each of a sample's names, such as `{"a": [image, …], "b": [image, …]}`. A sequence
            may read an array only when it is indexed. The dict is empty if there is no such split.
        """
        return {}

    def fingerprint(self) -> str:
        """Returns a text that changes when the data does, so that a resume can warn of that."""
        return str(self.epoch_size)

    def split_record(self) -> Any:
        """Returns which training data this loader has held out, as JSON values for each checkpoint to store."""
        return None

    def held_out_cases(self) -> dict[str, list[str]]:
        """Returns the names of the training data that this loader has held out, by split, for `survey.json`."""
        return {}

    def keep_split(self, record: Any) -> None:
        """Holds out the same data on a resume as before it, even if data has been added since.

        Args:
            record: What `split_record` returned when the checkpoint was saved.
        """

    def model_card(self, export: str) -> dict[str, Any]:
        """Returns what to record about a saved model's inputs and outputs, as JSON values.

        Args:
            export: The saved network's name, such as "a2b".
        """
        return {}

    def rng(self, index: int, purpose: str = "") -> np.random.Generator:
        """Returns a NumPy generator whose numbers depend on `exp.seed`, the index and the purpose alone.

        Args:
            index: The sample's index.
            purpose: Any label, such as "crop". Different labels give independent numbers.
        """
        return _generator(self.config.exp.seed, index, purpose)

    def shuffled(self, index: int, count: int, purpose: str = "") -> int:
        """Returns the item that comes at this index, in an order that is shuffled anew for each pass over the items.

        Args:
            index: The sample's index.
            count: The number of items.
            purpose: Any label, such as a domain's name. Different labels give independent orders.

        Returns:
            A number from 0 to `count` − 1.
        """
        return int(_order(self.config.exp.seed, index // count, count, purpose)[index % count])


def _generator(seed: int, index: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


@functools.lru_cache(maxsize=8)
def _order(seed: int, pass_number: int, count: int, purpose: str) -> np.ndarray:
    return _generator(seed, pass_number, f"order of {purpose}").permutation(count)
