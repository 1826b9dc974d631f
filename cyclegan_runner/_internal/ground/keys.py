"""The building blocks of config keys: a frozen section, and the types of numbers."""

import functools
import operator
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cyclegan_runner._internal.ground.system.host import as_text


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


NUMBER = BeforeValidator(_not_a_flag)
Count = Annotated[int, Field(ge=1), NUMBER]
Whole = Annotated[int, Field(ge=0), NUMBER]
Positive = Annotated[float, Field(gt=0), NUMBER]
Amount = Annotated[float, Field(ge=0), NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), NUMBER]


class Section(BaseModel):
    """A frozen part of the config that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    def with_keys(self, changes: Mapping[str, Any]) -> Self:
        """Returns a checked copy with these values, by dotted key. This is the one way to change a config.

        Defaults that depend on the changed keys are not worked out again.
        """
        values = self.model_dump()
        for key, value in changes.items():
            *parents, name = key.split(".")
            functools.reduce(operator.getitem, parents, values)[name] = as_text(value)
        return self.model_validate(values)
