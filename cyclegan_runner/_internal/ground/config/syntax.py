"""Turns YAML and JSON text into settings, reading values as people mean them."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import yaml

from cyclegan_runner._internal.ground.config.tree import Key, Tree, merge, nest
from cyclegan_runner._internal.ground.config.validation import types_of
from cyclegan_runner.utils.errors import UsageError

MAX_VALUES = 20_000  # After aliases are expanded.
MAX_DEPTH = 30

_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def decode(data: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Raises UnicodeError for anything else."""
    return data.decode(json.detect_encoding(data))


def parse_json(text: str, source: str) -> Any:
    """Parses a JSON config. It expands dotted keys, and refuses a key that is set twice."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Tree:
        if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise UsageError(f"{source}: {repeated[0]} is set twice in one section. Keep one.")
        return dict(pairs)

    def settings(value: Any, key: Key, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, dict):
            items = ((_parts_of(name, key), item) for name, item in value.items())
            return merge(*(nest(parts, settings(item, (*key, *parts), depth + 1)) for parts, item in items))
        if isinstance(value, Decimal):  # It has kept the digits as they were typed, for a name such as 1.10.
            return str(value) if str in types_of(key) else float(value)
        return [settings(item, key, depth + 1) for item in value] if isinstance(value, list) else value

    try:
        return settings(json.loads(text, object_pairs_hook=without_repeats, parse_float=Decimal), (), 0)
    except json.JSONDecodeError as error:
        raise UsageError(f"{source}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except UsageError:
        raise
    except (RecursionError, ValueError, ArithmeticError):
        raise UsageError(f"{source}: nested too deeply, or has a number that is too long.") from None


def _parts_of(name: str, parent: Key) -> Key:
    """Splits a dotted name into a section and its key, except among a plugin's free-form options."""
    return (name,) if "options" in parent else tuple(name.split("."))


def yaml_string(text: str) -> str:
    """Quotes `text` as a YAML string. JSON's escapes would not do, since YAML does not join surrogate pairs."""
    return re.sub(r"[^ -~]", lambda character: f"\\U{ord(character[0]):08x}", json.dumps(text, ensure_ascii=False))


def parse_yaml(text: str, source: str, key: Key = ()) -> Any:
    """Parses a whole config or, given a `key`, the value of that key."""
    try:
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem, content = f"not valid YAML: {error.problem}", "".join(text.splitlines()[line : line + 1])
        if "\t" in content:
            problem = "YAML does not allow a tab here. Use spaces"
        elif "{case}" in content:
            problem = 'in YAML a pattern needs quotes, as in "{case}_MR.nii.gz"'
        raise UsageError(f"{source}, line {line + 1}: {problem}.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise UsageError(f"{source}: nested too deeply.") from None
    return None if node is None else _Reader(source).value(node, key, depth=0)


class _Reader:
    """Builds values from PyYAML's nodes, going by each key's type.

    A YAML library's own constructor knows nothing of the keys: it would turn the names 1.10, 007 and 2026-01-02 into
    two numbers and a date.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0

    def value(self, node: yaml.Node, key: Key, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, f"expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Use fewer aliases")
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
            raise self._error(node, f"the tag {node.tag} is not supported. Write a plain value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, key, depth + 1) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style else self._plain(node, key)

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> Tree:
        inherited: list[Tree] = []
        own: list[Tree] = []
        lines: dict[str, int] = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise self._error(name_node, "a key must be plain text")
            if name in lines:
                raise self._error(name_node, f"{'.'.join((*key, name))} is also set on line {lines[name]}. Keep one")
            lines[name] = name_node.start_mark.line + 1
            if name == "<<":
                parents = self.value(value_node, key, depth)
                inherited = parents[::-1] if isinstance(parents, list) else [parents]
                if not all(isinstance(parent, dict) for parent in inherited):
                    raise self._error(name_node, "<< takes a mapping, or a list of them")
            else:
                parts = _parts_of(name, key)
                own.append(nest(parts, self.value(value_node, (*key, *parts), depth)))
        return merge(*inherited, *own)

    def _plain(self, node: yaml.ScalarNode, key: Key) -> Any:
        text: str = node.value
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        types = {str} if key == ("extends",) else types_of(key)
        if bool in types and text.lower() in _FLAGS:
            return _FLAGS[text.lower()]
        if str in types or len(text) > 100:  # `name: 1.10` and `name: no` are names, to be kept as typed.
            return text
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else _FLAGS.get(text.lower(), text)

    def _error(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{self._source}, line {node.start_mark.line + 1}: {problem}.")


class _Writer(yaml.SafeDumper):
    """Quotes the strings that `_Reader` would take for something else, and keeps lists on one line."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        ambiguous = _FLOAT.fullmatch(data) or _INTEGER.fullmatch(data) or data.lower() in _FLAGS
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="'" if ambiguous else None)


_Writer.add_representer(str, _Writer.represent_str)
_Writer.add_representer(list, lambda writer, data: writer.represent_sequence("tag:yaml.org,2002:seq", data, True))


def to_yaml(tree: Tree) -> str:
    return yaml.dump(tree, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=120)
