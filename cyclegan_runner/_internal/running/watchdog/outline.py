"""Cuts an error's text and its stack down to what a private run may send.

A name can take too many forms to be searched for: a path, a stem, a patient's id from a header. So only what is known
to be harmless is kept, which is the phrases that are written in our code or in a library's.
"""

import contextlib
import errno
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_TWO_WORDS, _LIKE_A_PATH = re.compile(r"[A-Za-z]{2} [a-z]{2}"), re.compile(r"/|\.\w+$")
_PLACEHOLDER = re.compile(r"%[a-z]|\{[\w!:.]*\}")
_STEP = r"At step \d+"  # The only number that is kept. Any other may be a patient's.
_PLACE_IN_CODE = re.compile(r'\s*File ".+\.py", line \d+,? in \S+|(Main|A loader) thread:')


def outline_of_text(text: str, error: BaseException) -> str:
    """Returns the error's text with `…` in place of all that was filled in, as in `… has no images.`."""
    phrases = {phrase for phrase in _written_texts(error) if phrase in text and _TWO_WORDS.search(phrase)}
    longest_first = sorted((each for each in phrases if not _LIKE_A_PATH.search(each)), key=len, reverse=True)
    parts = re.split(f"({'|'.join([_STEP, *map(re.escape, longest_first)])})", text)
    parts[::2] = [re.sub(r"(?s)[^\s.,:;](.*[^\s.,:;])?", "…", filled_in) for filled_in in parts[::2]]
    return "".join(parts)


def outline_of_stack(stack: str) -> str:
    """Returns a stack's places in the code, without the lines of code and the errors' texts."""
    return "\n".join(filter(_PLACE_IN_CODE.fullmatch, stack.splitlines()))


def _written_texts(error: BaseException) -> Iterator[str]:
    """Yields the system's error texts, our string literals, and those of the libraries that the error came through."""
    yield from map(os.strerror, errno.errorcode)
    ours = [vars(module) for name, module in sys.modules.copy().items() if name.startswith("cyclegan_runner.")]
    passed = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    libraries = [module for module in passed if str(module.get("__file__")).startswith(_LIBRARIES)]
    for spec in {module.get("__name__"): module.get("__spec__") for module in (*ours, *libraries)}.values():
        with contextlib.suppress(Exception):  # The file may be gone by now, and the failure must still be reported.
            yield from _literals(spec.loader.get_code(spec.name))  # type: ignore[union-attr]


def _literals(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield from _PLACEHOLDER.split(constant)
    elif isinstance(constant, CodeType):
        for inner in constant.co_consts:
            yield from _literals(inner)
