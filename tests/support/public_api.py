"""`python public_api.py OUT.json MODULE...` records the modules' public names, each with its parameters."""

import importlib
import inspect
import json
import sys
from pathlib import Path


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def describe(name, value):
    if inspect.isfunction(value):
        yield name, parameters(value)
        return
    yield name, None
    if not inspect.isclass(value):
        return
    ours = [kind for kind in value.__mro__ if kind.__module__.split(".")[0] not in ("builtins", "typing", "pydantic")]
    for kind in reversed(ours):
        for member in (*inspect.get_annotations(kind), *vars(kind)):
            if not member.startswith("_") or member in ("__init__", "__call__"):
                found = getattr(value, member, None)
                yield f"{name}.{member}", parameters(found) if inspect.isroutine(found) else None


def api_of(module):
    return dict(item for name in module.__all__ for item in describe(name, getattr(module, name)))


if __name__ == "__main__":
    _, out, *modules = sys.argv
    Path(out).write_text(json.dumps({name: api_of(importlib.import_module(name)) for name in modules}))
