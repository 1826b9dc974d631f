"""What the survey has chosen so far, and why. A key that the user has set is never changed."""

import json
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.config.files import override
from cyclegan_runner._internal.ground.config.tree import Tree
from cyclegan_runner._internal.ground.methods.method import Method
from cyclegan_runner._internal.ground.methods.recipe import Keys
from cyclegan_runner._internal.ground.methods.table import built_in_method
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

_MOST_KEYS_SHOWN = 3  # The log leaves the keys of a whole recipe to survey.json.
_OPEN_IF_AUTO = ("dataset.pages", "dataset.slice_axis")


@dataclass(frozen=True)
class Choice:
    """Some keys that the survey has set, and its reason. With no keys, it is only a note."""

    values: dict[str, Any]  # By dotted key.
    why: str

    def __str__(self) -> str:
        words = " ".join(map(as_override, self.values, self.values.values()))
        return f"{self.why}: {words}" if 0 < len(self.values) <= _MOST_KEYS_SHOWN else f"{self.why}."


class Choices:
    """Collects the survey's choices, and keeps the config and the data set up to date with them."""

    def __init__(self, settings: Tree, config: Config, dataset: Dataset, method: Method) -> None:
        """Starts with no choices. `settings` are the user's own, and `config` is those with the defaults."""
        self._settings, self._method = settings, method
        self.config, self.dataset = config, dataset.with_settings(config.dataset)
        self.made: list[Choice] = []

    @property
    def chosen(self) -> Tree:
        return tree.merge(*(tree.nest(key, value) for choice in self.made for key, value in choice.values.items()))

    @property
    def method(self) -> Method:
        """The user's method or, once that is chosen, the survey's."""
        chosen = tree.get(self.chosen, "model.structure")
        return built_in_method(chosen) if chosen else self._method

    def is_open(self, key: str) -> bool:
        """Whether the user has left this dotted key for the survey to choose."""
        value = tree.get(self._settings, key, ...)
        return value is ... or (value == "auto" and key in _OPEN_IF_AUTO)

    def choose(self, why: str, values: Keys) -> None:
        """Takes the values of the keys that are open, unless they are the defaults anyway."""
        now = self.config.model_dump(mode="json")
        if new := {key: value for key, value in values.items() if self.is_open(key) and value != tree.get(now, key)}:
            # A later choice of a key replaces an earlier one.
            self.made = [
                replace(each, values={k: v for k, v in each.values.items() if k not in new}) for each in self.made
            ]
            self.made.append(Choice(new, why))
            self.config = resolve(tree.merge(self._settings, self.chosen), "the survey", method=self.method)
            self.dataset = self.dataset.with_settings(self.config.dataset)

    def note(self, fact: str) -> None:
        self.made.append(Choice({}, fact))


def undecided(question: str, *answers: dict[str, Any]) -> UsageError:
    """Returns an error that offers each answer as words to add to the command."""
    lines = (" ".join(map(as_override, answer, answer.values())) for answer in answers)
    lead = "Add one of these lines to the command" if len(answers) > 1 else "Add this to the command"
    return UsageError("\n  ".join([f"{question} {lead}, or its keys to the config:", *lines]))


def as_override(key: str, value: Any) -> str:
    """Formats a setting as `key=value`, quoted for a shell."""
    if isinstance(value, dict):
        return " ".join(as_override(f"{key}.{name}", part) for name, part in value.items())
    if isinstance(value, str):
        return shlex.quote(override(key, value))
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return shlex.quote(f"{key}=" + re.sub(r'"([a-z_]+)"', r"\1", text))


def for_both(values: list[Any]) -> Any:
    """Returns a key's value for A and B: one value if they agree, and otherwise the list."""
    return values[0] if values[0] == values[1] else values
