"""What the program needs of its host: Linux, and names in UTF-8. This module loads on any system."""

import codecs
import contextlib
import os
import sys
from typing import Any


def require_linux() -> None:
    """Refuses any other system. Watching a run needs Linux's /proc, sockets and signals."""
    if sys.platform != "linux":
        name = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
        fix = "WSL2" if name == "Windows" else "a Linux container"
        raise OSError(f"cyclegan-runner needs Linux, and this is {name}. Run it in {fix}, or on a Linux machine.")


def restart_in_utf8() -> None:
    """Starts this process again in Python's UTF-8 mode, if its locale allows only ASCII in file names."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


def allow_utf8_names() -> None:
    """Makes Python spell in UTF-8 those characters of a file's name that its locale lacks, and not raise an error.

    This is for programs that import us. They cannot be restarted, and Python cannot change its encoding of names.
    """

    def encode(error: Any) -> tuple[str | bytes, int]:
        if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
            return error.object[error.start : error.end].encode("utf-8", "surrogateescape"), error.end
        return usual(error)

    if sys.getfilesystemencoding() != "utf-8":
        usual = codecs.lookup_error("surrogateescape")
        codecs.register_error("surrogateescape", encode)


def as_text(value: Any) -> Any:
    """Decodes the UTF-8 that an ASCII locale has left undecoded in a name, or in the names in dicts and lists."""
    if isinstance(value, dict):
        return {key: as_text(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    if isinstance(value, str) and not value.isascii():
        with contextlib.suppress(UnicodeError):
            return value.encode("utf-8", "surrogateescape").decode()
    return value
