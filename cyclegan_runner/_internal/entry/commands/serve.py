"""Serve a page on which to try a model: drop an image, compare before and after, and download the result."""

import argparse
import os
import secrets
import shutil
import signal
import socket
import tempfile
import threading
from pathlib import Path

from cyclegan_runner._internal.entry.commands.arguments import MODEL_HELP, positive
from cyclegan_runner._internal.ground.config.defaults import resolve
from cyclegan_runner._internal.ground.log.secrets import setting
from cyclegan_runner._internal.ground.system.extras import require
from cyclegan_runner._internal.ground.system.processes import handle_signals
from cyclegan_runner._internal.services.cluster.connect import connect_if_gpu
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.of_run import settings_of_run
from cyclegan_runner._internal.services.notify.privacy import is_private
from cyclegan_runner._internal.services.runs.find_model import find_models
from cyclegan_runner.utils.errors import UsageError

_USUAL_PORTS = range(7860, 7960)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add(
        "--host",
        default="127.0.0.1",
        metavar="H",
        help="0.0.0.0 lets others in, with a password (default: %(default)s)",
    )
    add("--port", type=positive, metavar="N", help="default: the first free one from 7860")
    add("--cpu", action="store_true", help="use no GPU")


def run(flags: argparse.Namespace) -> None:
    find_models(flags.model)
    with (
        _listen(flags.host, flags.port) as listener,
        tempfile.TemporaryDirectory(prefix="cyclegan-runner-serve-") as scratch,
    ):
        for module in ("starlette", "uvicorn"):
            require(module, "serve", "serve")

        def leave(number: int) -> None:
            """Exits at once: a translation that is under way cannot be interrupted, and would write new files."""
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(128 + number)

        handle_signals(leave, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT))
        connect_if_gpu(flags.cpu)
        _serve(flags, listener, Path(scratch))


def _serve(flags: argparse.Namespace, listener: socket.socket, scratch: Path) -> None:
    import uvicorn

    from cyclegan_runner._internal.entry.serve.access import Access, is_loopback
    from cyclegan_runner._internal.entry.serve.app import Page, login_page
    from cyclegan_runner._internal.entry.serve.examples import find_examples
    from cyclegan_runner._internal.entry.serve.models import Models
    from cyclegan_runner._internal.results.inference.translator import ImageTranslator

    models, port, is_local = Models(flags.model), listener.getsockname()[1], is_loopback(flags.host)
    translators = {name: ImageTranslator.of(source, name) for name, source in models.sources.items()}
    examples = {}
    if models.run and (is_local or not is_private(models.run)):
        dataset = Dataset(resolve(settings_of_run(next(iter(models.sources.values()))), flags.model).dataset)
        examples = {
            name: find_examples(dataset, name[0], translator, scratch)
            for name, translator in translators.items()
            if name in ("a2b", "b2a")
        }
    takes = {name: second.kind for name, each in translators.items() if (second := each.saved.second_input)}
    made_up = "" if is_local or setting("SERVE_PASSWORD") else secrets.token_urlsafe(9)
    access = Access(Page(models, examples, takes, scratch).app, made_up or setting("SERVE_PASSWORD"), port, login_page)

    host = socket.gethostname() if flags.host in ("0.0.0.0", "::") else flags.host
    host = f"[{host}]" if ":" in host else host
    link = f"http://{host}:{port}" + (f"/?token={access.token}" if is_local else "")
    print(f"{models.name} is at {link} until Ctrl-C.")  # Printed and not logged, since these are secrets.
    if made_up:
        print(f"Password: {made_up}    (SERVE_PASSWORD in .env sets your own)", flush=True)
    elif is_local:
        print(f"From another machine, first: ssh -L {port}:localhost:{port} {socket.gethostname()}", flush=True)
    else:
        print("It asks for the SERVE_PASSWORD.", flush=True)
    server = uvicorn.Server(uvicorn.Config(access, log_level="warning", lifespan="off", ws="none", interface="asgi3"))
    # Outside the main thread, Uvicorn leaves the signals alone.
    (serving := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    while serving.is_alive():
        serving.join(0.5)  # Python runs a signal's handler only when this thread wakes.


def _listen(host: str, port: int | None) -> socket.socket:
    for candidate in [port] if port else _USUAL_PORTS:
        try:
            return socket.create_server((host, candidate), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            problem = error
    raise UsageError(f"cannot listen on {host}: {problem}. Choose another --host or --port.")
