"""Pretrained weights, from a local server that answers as the Hugging Face Hub does."""

import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from PIL import Image
from support.files import at
from support.launch import command
from support.seeded import scene

from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError

BODY = b"weights"
CHECKSUM = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def hub(monkeypatch):
    """Answers with the statuses in `failures` first. The cache is empty."""
    state = SimpleNamespace(failures=[], asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.asked.append(self.path)
            self.send_response(state.failures.pop(0) if state.failures else 200)
            self.send_header("X-Repo-Commit", self.path.split("/")[-2].replace("main", "a" * 40))
            self.send_header("ETag", f'"{CHECKSUM}"')
            self.send_header("Content-Length", len(BODY))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(BODY)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").absolute()))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("cyclegan_runner._internal.services.downloads.hub._FIRST_WAIT_SECONDS", 0)
        yield state
        server.shutdown()


def write_photos(paired=False):
    for number in range(8):
        for split in ("train", "test"):
            seed = number + 100 * (split == "test")
            Image.fromarray(scene(64, seed)).save(at(f"data/{split}A/{seed}.png"))
            other = seed if paired else seed + 50
            Image.fromarray(255 - scene(64, other)).save(at(f"data/{split}B/{other}.png"))


def chosen(*keys):
    return get_data_loader(process_config("auto", overrides=["dataset.path=data", *keys])).config


def test_a_passing_failure_changes_nothing(hub):
    write_photos()
    hub.failures = [503, 429]
    config = chosen()
    assert (config.model.generator.model, config.evaluation.metric) == ("pretrained", "kid_dinov2")
    assert config.evaluation.freq
    assert set(hub.asked) == {
        "/timm/resnet18.a1_in1k/resolve/491b427b45c94c7fb0e78b5474cc919aff584bbf/model.safetensors",
        "/facebook/dinov2-small/resolve/ed25f3a31f01632728cabb09d1542f84ab7b0056/model.safetensors",
    }


@pytest.mark.parametrize(
    ("paired", "answers"),
    [
        (False, ["model.structure=cyclegan", "evaluation.features=null"]),
        (True, ["model.structure=pix2pix", "evaluation.features=null"]),
    ],
)
def test_a_lasting_failure_is_refused_with_keys_that_work(hub, paired, answers):
    write_photos(paired)
    hub.failures, keys = [503] * 99, []
    for answer in answers:
        with pytest.raises(UsageError, match=rf"(?s)cannot be downloaded \(HTTP 503\).*\n  {answer}$"):
            chosen(*keys)
        keys += answer.split()
    assert chosen(*keys).evaluation.metric == ("mae" if paired else "texture")
    assert len(hub.asked) == 4 * len(answers)


def test_check_refuses_too(hub, capsys):
    write_photos()
    hub.failures = [503] * 99
    assert (
        command("check", "--data", "data", "--cpu", "model.generator.filters=4", "model.discriminator.filters=4") == 2
    )
    assert "\n  model.structure=cyclegan" in capsys.readouterr().err


def test_a_user_s_own_name_follows_its_main_branch_and_a_wrong_one_is_not_retried(hub):
    assert DINOV2.find("me/mine").read_bytes() == BODY
    assert set(hub.asked) == {"/me/mine/resolve/main/model.safetensors"}
    hub.failures, hub.asked = [404], []
    with pytest.raises(UsageError, match=r"me/typo cannot be downloaded \(HTTP 404\)"):
        DINOV2.find("me/typo")
    assert DINOV2.find("me/mine").read_bytes() == BODY and len(hub.asked) == 1


def test_a_cache_of_another_commit_serves_offline_if_its_file_is_the_same(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    Path(at("cache/models--timm--resnet18.a1_in1k/refs/main")).write_text("b" * 40)
    Path(at(f"cache/models--timm--resnet18.a1_in1k/snapshots/{'b' * 40}/model.safetensors")).write_bytes(BODY)
    assert dataclasses.replace(RESNET18, sha256=CHECKSUM).find(RESNET18.default).read_bytes() == BODY
    with pytest.raises(UsageError, match="cannot be downloaded"):
        RESNET18.find(RESNET18.default)
    assert not hub.asked
