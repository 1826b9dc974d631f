import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from support.bot import Bot
from support.installs import install
from support.launch import Launch

from cyclegan_runner._internal.ground.log.console import log_to_terminal
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18
from cyclegan_runner.utils.errors import UsageError

for name in (
    "TELEGRAM_TOKEN",
    "TELEGRAM_CHAT_ID",
    "SLACK_WEBHOOK_URL",
    "NOTIFY_URLS",
    "HEARTBEAT_URL",
    "TELEGRAM_PROXY",
):
    os.environ[name] = ""  # Empty wins over a developer's own .env, so no test reaches a real service.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.
os.environ.setdefault("TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))  # Workers inherit both names.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
connect(False, 1, True)
log_to_terminal()
for number in (signal.SIGHUP, signal.SIGINT):  # Under nohup or `&`, launches would inherit that these are ignored.
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow checks")
    parser.addoption("--gpu", action="store_true", help="run only the tests that need a GPU")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        on_gpu, slow = (bool(item.get_closest_marker(name)) for name in ("gpu", "slow"))
        return on_gpu == config.getoption("--gpu") and (config.getoption("--all") or not slow)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def _gpus_if_marked(request, monkeypatch):
    """The launches of a test marked `gpu` see this machine's GPUs. Nothing else does."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        if os.environ["TEST_GPUS"] != "all":
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ["TEST_GPUS"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    Launch.end_all()


@pytest.fixture
def bot(monkeypatch):
    with Bot() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def weights():
    try:
        return DINOV2.find(DINOV2.default)
    except UsageError:
        pytest.skip("DINOv2's weights cannot be downloaded")


@pytest.fixture(scope="session")
def resnet18():
    try:
        return RESNET18.find(RESNET18.default)
    except UsageError:
        pytest.skip("ResNet-18's weights cannot be downloaded")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The Python of an environment that has the wheel."""
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def no_report(monkeypatch):
    """Writing the report takes longer than a toy run does."""
    monkeypatch.setattr("cyclegan_runner._internal.running.callbacks.outputs.Report._write", lambda *_: None)
