"""download, against a local server."""

import hashlib
import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.launch import command

from cyclegan_runner._internal.services.dataset.listing import Listing
from cyclegan_runner._internal.services.notify.privacy import wants_privacy
from cyclegan_runner.utils.config import process_config, typed


def archive(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return data.getvalue()


def tar(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as file:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content or b"")
            member.type, member.linkname = (tarfile.SYMTYPE, "/etc") if content is None else (tarfile.REGTYPE, "")
            file.addfile(member, io.BytesIO(content or b""))
    return data.getvalue()


def download(body, code=200, missing=0, name="maps", file="maps.zip", most=None, asked=None):
    """With `most`, the server resumes transfers, but breaks each off after that many bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tag = f'"{hashlib.sha256(body).hexdigest()}"'
            start = int(self.headers["Range"][6:-1]) if most and self.headers["If-Range"] == tag else 0
            ([] if asked is None else asked).append(start)
            self.send_response(404 if self.path != f"/{file}" else 206 if start else code)
            self.send_header("Content-Length", len(body) - start + missing)
            if most:
                self.send_header("ETag", tag)
            self.end_headers()
            self.wfile.write(body[start:][:most])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        status = command("download", name, "--mirror", f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    return status


FACADES = {"name": "pix2pix-facades", "file": "facades.tar.gz"}
PICTURE = random.Random(0).randbytes(7 << 16)
PAIRS = tar({"facades/train/1.jpg": PICTURE})
WHOLE = archive({"maps/trainA/1.jpg": b"one", "maps/trainB/2.jpg": b"two"})


def test_facades_come_with_the_config_that_goes_from_labels_to_photo(capsys):
    assert download(PAIRS, **FACADES) == 0
    Path("mine.yml").write_text(capsys.readouterr().out.partition("did:")[2])
    config = process_config("mine.yml")
    assert (config.model.structure, config.dataset.data_loader.pair_order) == ("pix2pix", "ba")
    assert Path(config.dataset.path, "train/1.jpg").exists()


def test_a_data_set_is_unpacked():
    assert download(WHOLE) == 0
    assert Path("datasets/maps/trainB/2.jpg").read_bytes() == b"two"
    config = typed(process_config(None, overrides=["dataset.name=maps"]))
    assert not wants_privacy(config, Listing())
    Path("datasets/maps/trainB/3.jpg").write_bytes(b"mine")
    assert wants_privacy(config, Listing())


@pytest.mark.parametrize(
    "served",
    [
        {"body": WHOLE, "missing": 100},
        {"body": WHOLE, "code": 503},
        {"body": b"<html>Sign in to the Wi-Fi</html>"},
        {"body": archive({"maps/a.jpg": b"x", "maps/../../escaped": b"x"})},
        {"body": archive({"maps/bomb.jpg": bytes(10**7)})},
        {"body": archive({"maps/README": b"moved"})},
        {"body": PAIRS[:9000] + b"?" + PAIRS[9001:], **FACADES},
        {"body": tar({"facades/train/1.jpg": b"x", "facades/link": None}), **FACADES},
    ],
    ids=["cut short", "refused", "not a zip", "path outside", "bomb", "no images", "a wrong byte", "link"],
)
def test_a_failed_download_leaves_nothing(served):
    assert download(**served) == 1
    assert list(Path().rglob("*")) == [Path("datasets")]


@pytest.mark.parametrize("changes", [False, True])
def test_a_broken_transfer_goes_on_where_it_ended_unless_the_file_has_changed(changes):
    assert download(PAIRS, **FACADES, most=1 << 16) == 1
    picture, asked = PICTURE[:: -1 if changes else 1], []
    assert (
        download(tar({"facades/train/1.jpg": picture}) if changes else PAIRS, **FACADES, most=1 << 20, asked=asked) == 0
    )
    assert asked == [0 if changes else 5 << 16]
    assert [path.read_bytes() for path in Path("datasets").rglob("[!.]*") if path.is_file()] == [picture]


def test_inception_s_file_is_kept_only_with_the_published_checksum(monkeypatch):
    file = "pt_inception-2015-12-05-6726825d.pth"
    assert download(b"weights", name="inception", file=file) == 1
    assert list(Path().rglob("*")) == [Path("datasets")]
    checksum = hashlib.sha256(b"weights").hexdigest()
    monkeypatch.setattr("cyclegan_runner._internal.services.downloads.hub._INCEPTION_SHA256", checksum)
    assert download(b"weights", name="inception", file=file) == 0
    assert Path("datasets/inception", file).read_bytes() == b"weights"
