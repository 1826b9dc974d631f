"""Downloads a file, and goes on where a broken transfer ended."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import requests
import tenacity

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner.utils.errors import RunError

_CHUNK = 1 << 16
_TRIES = 5
_TIMEOUT_SECONDS = 30


@contextlib.contextmanager
def downloaded(url: str, part: Path) -> Iterator[Path]:
    """Downloads `url` to `part`, yields that path, and then deletes the file.

    The file of a broken transfer stays, if the server can resume it.
    """
    version = part.with_name(f"{part.name}.version")  # Holds the server's ETag or date from when the transfer began.
    part.parent.mkdir(parents=True, exist_ok=True)
    try:
        _fetch(url, part, version)
    except BaseException:
        if not version.exists():
            part.unlink(missing_ok=True)
        raise
    try:
        yield part
    finally:
        part.unlink()
        version.unlink(missing_ok=True)


def _fetch(url: str, part: Path, version: Path) -> None:
    sizes = [_size(part)]

    def has_progressed(error: BaseException) -> bool:
        sizes.append(_size(part))
        return isinstance(error, requests.RequestException) and sizes[-1] != sizes[-2]

    tries = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(_TRIES), retry=tenacity.retry_if_exception(has_progressed), reraise=True
    )
    try:
        tries(_fetch_rest, url, part, version)
    except requests.RequestException as error:
        advice = "The same command goes on from there." if version.exists() else "Nothing was kept. Try again."
        raise RunError(
            f"the download failed ({type(error).__name__}) after {_size(part) / 1e6:.1f} MB. {advice}"
        ) from None


def _fetch_rest(url: str, part: Path, version: Path) -> None:
    start, headers = _size(part), {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
        if version.exists() and (known := version.read_text(encoding="utf-8")):
            headers["If-Range"] = known  # If the file has changed since, the server sends all of it.
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if start and response.status_code == requests.codes.range_not_satisfiable:
            return  # It is all here. The caller checks that.
        if not response.ok:
            raise RunError(f"the server answered HTTP {response.status_code}. Try later, or use --mirror.")
        goes_on = response.status_code == requests.codes.partial_content
        name = response.headers.get("ETag") or response.headers.get("Last-Modified")
        if name or goes_on or response.headers.get("Accept-Ranges") == "bytes":
            version.write_text(name or "", encoding="utf-8")
        chunks = math.ceil(int(response.headers.get("Content-Length", 0)) / _CHUNK) or None
        with part.open("ab" if goes_on else "wb") as file:
            file.writelines(with_progress(response.iter_content(_CHUNK), chunks, "Downloading"))


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
