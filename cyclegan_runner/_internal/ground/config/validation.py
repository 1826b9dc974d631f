"""Checks settings against the schema, and explains what is wrong with them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.suggestions import suggest_key
from cyclegan_runner._internal.ground.config.tree import Key, Tree
from cyclegan_runner._internal.ground.keys import Section
from cyclegan_runner._internal.ground.system.host import as_text
from cyclegan_runner._internal.ground.wording import place_of_overrides
from cyclegan_runner.utils.errors import UsageError, did_you_mean
from cyclegan_runner.utils.schema import Config


def all_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yields every dotted key, with its field in the schema."""
    for name, field in section.model_fields.items():
        if subsection := _subsection(field):
            yield from all_keys(subsection, f"{prefix}{name}.")
        else:
            yield prefix + name, field
    for name, field in section.model_fields.items():
        if settings := _settings_of_switch(field):
            yield from all_keys(settings, f"{prefix}{name}.")


def types_of(key: Key, annotation: Any = Config) -> set[Any]:
    """Returns the types that the schema allows for a key's value, or for its list's items. Fixed choices add none."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is dict:
        return types_of(key[1:], parts[1]) if key else set()
    if origin is Literal:
        return set()
    if origin:  # A union, a tuple, or a type with constraints.
        return set().union(*(types_of(key, part) for part in (parts[:1] if origin is Annotated else parts)))
    if not key:
        return {annotation}
    field = getattr(annotation, "model_fields", {}).get(key[0])
    return types_of(key[1:], field.annotation) if field else set()


def check_keys(settings: Tree, source: str, section: type[Section] = Config, prefix: str = "") -> Tree:
    """Refuses unknown keys. Returns the settings, without sections that are written but left empty."""
    checked = {}
    for name, value in settings.items():
        key = prefix + name
        if name not in section.model_fields:
            key = next(iter(tree.flatten({key: value})), key)
            there = f" {prefix.rstrip('.') or 'A config'} has: {', '.join(section.model_fields)}."
            is_setting = re.search(r"(?i)telegram|slack|token|notify_urls|heartbeat_url|^tracking.*(key|password)", key)
            hint = " Tokens and chats go in .env, as TELEGRAM_TOKEN=…, and never in a config." if is_setting else ""
            raise UsageError(f"{source}: unknown key {key}.{hint or suggest(key) or there}")
        field = section.model_fields[name]
        subsection = _subsection(field) or (_settings_of_switch(field) if isinstance(value, dict) else None)
        if subsection is None:
            checked[name] = value
        elif isinstance(value, dict):
            checked[name] = check_keys(value, source, subsection, f"{key}.")
        elif value is not None:
            example = next(iter(subsection.model_fields))
            raise UsageError(f"{source}: {key} is a section, not a value. Set its keys, such as {key}.{example}.")
    return checked


def suggest(typed: str) -> str:
    """Returns "Did you mean …?" for a mistyped key, with a leading space. Empty if no key is close."""
    return suggest_key(typed, [key for key, _ in all_keys()])


def validate(settings: Tree, source: str, overrides: Tree | None = None) -> Config:
    """Returns the settings as a `Config`, or raises a UsageError with a line for each bad value."""
    try:
        return Config.model_validate({"exp": {}} | as_text(settings))
    except ValidationError as error:
        problems: dict[str, list[Any]] = {}
        for problem in error.errors():
            problems.setdefault(_key_at(settings, problem), []).append(problem)
        # A bad key below `tracking.wandb` also makes that fail as true or false. Report only the key.
        problems = {key: found for key, found in problems.items() if not any(k.startswith(f"{key}.") for k in problems)}
        lines = [
            f"{place_of_overrides() if tree.get(overrides or {}, key, ...) is not ... else source}: "
            + _explain(key, tree.get(settings, key), found)
            for key, found in problems.items()
        ]
        raise UsageError("\n".join(lines)) from None


def _subsection(field: FieldInfo) -> type[Section] | None:
    kind = field.annotation
    return kind if isinstance(kind, type) and not get_args(kind) and issubclass(kind, Section) else None


def _settings_of_switch(field: FieldInfo) -> type[Section] | None:
    """Returns the section of a key that takes `true`, `false` or settings."""
    first, second, *_ = *get_args(field.annotation), None, None
    return second if first is bool and isinstance(second, type) and issubclass(second, Section) else None


def _key_at(settings: Tree, problem: Any) -> str:
    """Returns the dotted key of a problem, without the names of union members that pydantic appends to it."""
    parts = []
    value: Any = {"exp": {}} | settings
    for part in problem["loc"]:
        if part in ("MlflowConfig", "WandbConfig"):
            continue
        if not isinstance(value, dict) or (part not in value and problem["type"] != "missing"):
            break
        parts.append(str(part))
        value = value.get(part)
    return ".".join(parts)


def _explain(key: str, value: Any, problems: list[Any]) -> str:
    field = dict(all_keys()).get(key)
    if problems[0]["type"] == "missing" and value is None:
        return f"{key} is missing. Set it in the file, or add it to the {place_of_overrides()}."
    if problems[0]["type"] == "extra_forbidden":
        return f"unknown key {key}. A plugin takes `use` and `options`, and a loss also `weight`."
    reasons = dict.fromkeys(map(_reason, problems))
    choices = [choice for choice in get_args(field.annotation) if isinstance(choice, str)] if field else []
    hint = did_you_mean(str(value), choices) or (f" ({field.description})" if field else "")
    shown = "empty" if value is None else repr(value)[:80]
    return f"{key} is {shown}: {', or '.join(reasons)}.{hint}"


def _reason(problem: Any) -> str:
    """Words one of pydantic's complaints for someone who writes YAML."""
    in_our_words = {"model_type": "expected settings", "tuple_type": "expected a list"}.get(problem["type"])
    message: str = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return in_our_words or message.partition(", unable")[0]
