"""The page's routes. The browser holds the visitor's file and its result, so the server keeps neither.

Each translation is one request, whose answer has the pictures, caption and download, so the three always match.
"""

import asyncio
import itertools
import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from urllib3 import encode_multipart_formdata

from cyclegan_runner._internal.entry.serve.examples import Example
from cyclegan_runner._internal.entry.serve.models import Models
from cyclegan_runner._internal.entry.serve.previews import as_png
from cyclegan_runner._internal.entry.serve.translation import MAX_MEGABYTES, Wishes, translate
from cyclegan_runner._internal.results.inference.restraint import Restraint
from cyclegan_runner._internal.results.inference.variants import Variant
from cyclegan_runner._internal.services.pictures.decoded import ImageError
from cyclegan_runner._internal.services.pictures.formats.table import split_suffix
from cyclegan_runner._internal.services.runs.damage import printable
from cyclegan_runner.utils.errors import UsageError

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
Upload = tuple[str, bytearray]  # A file's name and content.
_NAME_BYTES, _MOST_FILES = 120, 64
_ENDING = re.compile(r"(?i)(\.ome|\.nii)?(\.[a-z]\w*)?$")  # A DICOM file's name may have none, or end in a number.


def login_page(message: str, has_password: bool) -> str:
    return _TEMPLATES.get_template("login.html").render(message=message, has_password=has_password)


class Page:
    """The web application: the page, its choices and examples, and the route that translates."""

    def __init__(
        self, models: Models, examples: dict[str, list[Example]], takes: dict[str, str], scratch: Path
    ) -> None:
        """`examples` are by direction, as is `takes`, the kind of second input that a generator has.

        A file is in `scratch` only while it is being translated.
        """
        self._models, self._examples, self._takes, self._scratch = models, examples, takes, scratch
        self._one_at_a_time = asyncio.Lock()
        self.app = Starlette(
            routes=[
                Route("/", self._index),
                Route("/choices", self._choices),
                Route("/examples/{direction}/{number:int}", self._example),
                Route("/translation", self._translation, methods=["PUT"]),  # PUT, so that other sites cannot submit it.
            ]
        )

    def _index(self, _: Request) -> Response:
        page = _TEMPLATES.get_template("page.html").render(
            name=printable(self._models.name), megabytes=MAX_MEGABYTES, takes=self._takes.values()
        )
        return HTMLResponse(page, headers=_HEADERS)

    def _choices(self, _: Request) -> Response:
        examples = {name: [printable(each.file.name) for each in found] for name, found in self._examples.items()}
        choices = {"directions": self._models.directions, "checkpoints": list(self._models.places())}
        verdicts = {name: [each.verdict, str(each)] for name, each in self._models.verdicts().items()}
        return JSONResponse(
            choices | {"examples": examples, "verdicts": verdicts, "takes": self._takes}, headers=_HEADERS
        )

    def _example(self, request: Request) -> Response:
        try:
            example = self._examples[request.path_params["direction"]][request.path_params["number"]]
        except LookupError:
            raise HTTPException(404, "There is no such test image.") from None
        if "thumbnail" in request.query_params:
            return Response(as_png(example.thumbnail), media_type="image/png", headers=_HEADERS)
        if not example.file.is_file():
            raise HTTPException(404, "That test image is no longer in its folder.")
        return FileResponse(example.file, media_type="application/octet-stream", headers=_HEADERS)

    async def _translation(self, request: Request) -> Response:
        """Translates the uploaded files of one case.

        The body holds the files one after another. The query has each one's `name`, and its `size` in bytes.
        With `reference` or `mask`, those files come last, in that order. `seed`, `domain`, `strength` and `scale` may
        be given too.
        """
        query = request.query_params
        names, name = query.getlist("name") or [""], ", ".join(query.getlist("name"))
        content = bytearray()
        try:
            async for chunk in request.stream():
                content += chunk
                if len(content) > MAX_MEGABYTES * 1e6:
                    raise HTTPException(413, f"Cannot use {name}: it is over {MAX_MEGABYTES} MB.")
        except ClientDisconnect:
            return Response(status_code=400)
        async with self._one_at_a_time:
            if await request.is_disconnected():  # The visitor has chosen something else meanwhile.
                return Response(status_code=400)
            chosen = query.get("direction", ""), query.get("checkpoint", ""), _wishes_in(query)
            files = _files_in(content, names, query.getlist("size"))
            further = {role: files.pop() for role in ("mask", "reference") if role in query and len(files) > 1}
            return await run_in_threadpool(self._translate, dict(files), further, *chosen)

    def _translate(
        self, files: dict[str, bytearray], further: dict[str, Upload], direction: str, checkpoint: str, wishes: Wishes
    ) -> Response:
        try:
            model = self._models.choose(checkpoint, direction)
        except UsageError as error:
            raise HTTPException(409, str(error)) from None
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            try:
                # The folder stands for the case, in a pattern such as `{case}/t1.nii.gz`.
                (case := Path(folder, "case")).mkdir()
                for name, content in files.items():
                    (case / name).write_bytes(content)
                paths = {role: Path(folder, f"{role} {name}") for role, (name, _) in further.items()}
                for role, path in paths.items():
                    path.write_bytes(further[role][1])
                wishes = replace(
                    wishes,
                    variant=replace(wishes.variant, reference=paths.get("reference")),
                    restraint=replace(wishes.restraint, mask=paths.get("mask")),
                )
                result = translate([case / name for name in files], model.saved, Path(folder, "out"), wishes)
                download = result.file.read_bytes()
            except (ImageError, OSError, ValueError, MemoryError) as error:
                cause = _without_folders(error.clause if isinstance(error, ImageError) else str(error), folder)
                raise HTTPException(422, f"Cannot use {', '.join(files)}: {cause.rstrip('.')}.") from None
        words = [*model.words, *_words_for(wishes)]
        label = f"_{direction}_{'-'.join(words)}{'_uncertainty' * wishes.uncertainty}"
        about = {
            "model": ", ".join(words),
            "shown": result.shown,
            "verdict": model.saved.card.verdict and [model.saved.card.verdict.verdict, str(model.saved.card.verdict)],
            "windows": [result.before.about(), result.after.about()],
            "warnings": [_without_folders(line, folder) for line in result.warnings],
            "download": _ENDING.sub(lambda ending: label + ending[0], result.file.name, count=1),
        }
        parts = {"result": download}
        for name, each in (("before", result.before), ("after", result.after)):
            parts |= {name: as_png(each.image()), f"{name} values": each.raw()}
        body, kind = encode_multipart_formdata(
            {"about": json.dumps(about), **{key: (key, data) for key, data in parts.items()}}
        )
        return Response(body, media_type=kind, headers=_HEADERS)


def _files_in(content: bytearray, names: list[str], sizes: list[str]) -> list[Upload]:
    """Cuts a request's body into its files, with safe names. A single file needs no size."""
    ends = list(itertools.accumulate(int(size) for size in sizes if re.fullmatch("[0-9]{1,9}", size))) or [len(content)]
    if len(ends) != len(names) or ends[-1] != len(content) or len(names) > _MOST_FILES:
        raise HTTPException(400, f"Send up to {_MOST_FILES} files, each with its name and its size.")
    spans = itertools.pairwise([0, *ends])
    return [(_safe_name(name), content[start:end]) for name, (start, end) in zip(names, spans, strict=True)]


def _wishes_in(query: QueryParams) -> Wishes:
    numbers = {name: query[name] for name in ("seed", "domain") if name in query}
    for name, text in numbers.items():
        if not re.fullmatch("[0-9]{1,10}", text):
            raise HTTPException(400, f"The {name} should be a whole number of 0 or more.")
    try:
        strength, scale = float(query.get("strength", 1)), float(query["scale"]) if "scale" in query else None
    except ValueError:
        raise HTTPException(400, "The strength and the scale should be numbers.") from None
    variant = Variant(**{name: int(text) for name, text in numbers.items()})
    return Wishes(query.get("uncertainty") == "true", variant, Restraint(strength), "full" if scale is None else scale)


def _words_for(wishes: Wishes) -> list[str]:
    """Returns what sets a result apart from the model's usual one, for its caption and its file's name."""
    strength, variant = wishes.restraint.strength, wishes.variant
    numbers = {"seed": variant.seed, "domain": variant.domain, "strength": None if strength == 1 else strength}
    numbers["scale"] = None if isinstance(wishes.scale, str) else wishes.scale
    words = [f"{name}-{number:.10g}" for name, number in numbers.items() if number is not None]
    return [*words, "masked"] if wishes.restraint.mask else words


def _without_folders(message: str, scratch: str) -> str:
    """Removes the server's folders from a message, since the visitor knows a file by its name alone."""
    return message.replace(f"{scratch}/case/", "").replace(f"{scratch}/out/", "").replace(f"{scratch}/", "")


def _safe_name(name: str) -> str:
    """Makes an upload's name safe: no folders, no leading dot, and short enough to take a suffix."""
    stem, suffix = split_suffix(re.sub(r"[/\\\x00-\x1f]", "_", name).lstrip("."))
    return (stem.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore") or "image") + suffix[:12]
