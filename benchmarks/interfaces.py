"""Times a translation in Python and on the page, once the model is loaded."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

MAIN = Path(__file__).resolve().parents[1] / "main.py"


def seconds_in_python(model: Path, files: list[Path]) -> float:
    import cyclegan_runner

    return _median_seconds(cyclegan_runner.load(model), files)


def seconds_on_the_page(model: Path, files: list[Path]) -> float:
    """From the upload to the whole answer, without the browser's drawing."""
    import requests

    with subprocess.Popen([sys.executable, MAIN, "serve", model], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            [(link, address)] = re.findall(r"((http\S+)/\?token=\S+)", server.stdout.readline())
            (visitor := requests.Session()).get(link)
            chosen = {"direction": "a2b", "checkpoint": visitor.get(f"{address}/choices").json()["checkpoints"][0]}

            def translate(file: Path) -> None:
                query = chosen | {"name": file.name}
                visitor.put(f"{address}/translation", file.read_bytes(), params=query).raise_for_status()

            return _median_seconds(translate, files)
        finally:
            server.terminate()


def _median_seconds(translate: Callable[[Path], object], files: list[Path]) -> float:
    seconds = []
    for file in files:
        began = time.perf_counter()
        translate(file)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
