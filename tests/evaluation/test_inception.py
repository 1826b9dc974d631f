"""FID as pytorch-fid computes it, and `evaluate --folders`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.inception import write_folders, write_inception
from support.launch import FIXTURE_RUN, ROOT, build, command

import cyclegan_runner as cr
from cyclegan_runner._internal.results.evaluation.inception import InceptionFeatures

EXPECTED = np.load(ROOT / "tests/reference/inception.npz")
DEMO = ROOT / "datasets/demo"


@pytest.fixture(scope="module")
def inception(tmp_path_factory):
    write_inception(file := tmp_path_factory.mktemp("inception") / "seeded.pth")
    yield file
    file.unlink()


@pytest.fixture
def folders():
    return write_folders(Path())


def scores(capsys, *arguments):
    capsys.readouterr()
    assert command("evaluate", "--json", "--folders", *arguments) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


def test_fid_and_kid_of_two_folders_match_pytorch_fid(inception, weights, folders, capsys, monkeypatch):
    features, compute = [], InceptionFeatures.__call__
    monkeypatch.setattr(InceptionFeatures, "__call__", lambda *args: features.append(compute(*args)) or features[-1])
    found, warnings = scores(capsys, *folders, f"evaluation.inception={inception}")
    np.testing.assert_allclose(np.reshape(features, (2, 3, 2048)), EXPECTED["features"], rtol=1e-3, atol=1e-4)
    assert found["fid"] == pytest.approx(EXPECTED["fid"], rel=1e-3) and found["fake_images"] == 3
    both = EXPECTED["features"].reshape(6, -1).astype(float)
    kernel, apart = (both @ both.T / 2048 + 1) ** 3, ~np.eye(3, dtype=bool)
    expected = kernel[:3, :3][apart].mean() + kernel[3:, 3:][apart].mean() - 2 * kernel[:3, 3:].mean()
    assert found["kid"] == pytest.approx(expected, rel=1e-3) and found["kid_ci95"] > 0
    assert "fid needs over 2048" in warnings and "not pytorch-fid's published file" in warnings


@pytest.mark.slow
def test_folders_with_a_run_s_config_are_scored_as_its_model_is(inception, weights, capsys):
    settings = {"evaluation.max_images": 3, "evaluation.inception": str(inception)}
    own = cr.evaluate(FIXTURE_RUN / "models/final/a2b.keras", settings, config=FIXTURE_RUN / "config.yml")["a2b"]
    overrides = [f"{key}={value}" for key, value in settings.items()]
    found, _ = scores(capsys, DEMO / "testA", DEMO / "testB", "--config", FIXTURE_RUN / "config.yml", *overrides)
    for name in ("fid", "kid", "kid_dinov2", "fd_dinov2"):
        assert found[name] == pytest.approx(own[f"baseline_{name}"], rel=1e-5) and own[name] != found[name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either MODEL or --folders"),
        (["model.keras", "--folders", "fake", "real"], "give either MODEL or --folders"),
        (["--folders", "fake", "nowhere"], "nowhere is not a folder"),
        (["--folders", "one", "real"], "one has 1"),
        (["--folders", "fake", "real", "trainer.batch_size=2"], "trainer.batch_size has no effect with --folders"),
        (["--folders", "fake", "real", "evaluation.inception=true"], "download inception"),
        (["--folders", "fake", "real", f"evaluation.inception={ROOT}/tests/reference/zip.pth"], "not Inception-v3"),
    ],
)
def test_mistakes(folders, arguments, message, capsys):
    Path("one").mkdir()
    Image.new("RGB", (8, 8)).save("one/only.png")
    assert command("evaluate", *arguments) == 2
    assert message in capsys.readouterr().err


def test_a_damaged_image_is_named_and_not_replaced(weights, folders, capsys):
    Path("fake/0.png").write_bytes(b"not a picture")
    assert command("evaluate", "--folders", *folders) == 2
    assert "fake/0.png: damaged" in capsys.readouterr().err


def test_missing_weights_are_found_at_launch():
    with pytest.raises(cr.UsageError, match="download inception"):
        build("evaluation.freq=1", "evaluation.inception=true")
