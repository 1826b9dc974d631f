"""What a private run says of an error: the cause and the place in the code, and nothing that was filled in."""

import os
from pathlib import Path

import pytest
from PIL import Image
from support.files import loader

from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.running.watchdog.outline import outline_of_stack


def in_own_code():
    raise ValueError("no scan for jane roe, born 1961")


def with_a_cause():
    try:
        {}["Jane Roe"]
    except KeyError as error:
        raise MemoryError("4711") from error


@pytest.mark.parametrize(
    ("fail", "expected"),
    [
        (lambda: os.stat("Jane Roe/4711.png"), "FileNotFoundError: … No such file or directory: …"),
        (lambda: Image.open("Jane Roe/notes.txt"), "UnidentifiedImageError: cannot identify image file …"),
        (lambda: loader("dataset.path=Jane Roe"), "… has no …. Rename a folder, or set dataset."),
        (in_own_code, "ValueError: …"),
        (with_a_cause, "MemoryError: …\nOut of memory."),
    ],
)
def test_only_the_fixed_wording_is_kept(fail, expected):
    Path("Jane Roe").mkdir()
    Path("Jane Roe/notes.txt").write_text("4711")
    with pytest.raises((OSError, ValueError, MemoryError)) as caught:
        fail()
    failure = describe_error(caught.value)
    stack = outline_of_stack(failure.stack)
    assert failure.private_cause.startswith(expected)
    assert not any(word in (failure.private_cause + stack).lower() for word in ("jane", "roe", "1961", "4711", "notes"))
    assert ('test_outline.py", line' in stack) == bool(failure.stack)
