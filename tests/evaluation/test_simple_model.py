"""`export --simple`: the saved method gives what its baseline scored, by another road."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.files import at, write_nifti
from support.launch import TINY, command, train
from support.scans import SPACING, ct_of, tissues

import cyclegan_runner as cr
from cyclegan_runner.utils.errors import UsageError

pytestmark = pytest.mark.usefixtures("no_report")
BRIEF = "trainer.num_epochs=1", "trainer.steps_per_epoch=1", "evaluation.features=null", "dataset.path=data"


def photo(seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48, 48, 3)), (2, 2, 0.7))
    return 0.5 + 0.12 * (values - values.mean((0, 1))) / values.std((0, 1))


# How an input is made from its truth, by the simple method that undoes it best.
SPOILED = {
    "histogram": lambda truth, _: truth**2.5,
    "reinhard": lambda truth, seed: truth * (0.5 + 0.1 * (seed % 5)),
    "linear": lambda truth, _: np.roll(truth, 1, axis=1)[..., ::-1],
}


@pytest.mark.parametrize("name", SPOILED)
def test_each_method_is_saved_as_a_model_with_its_baseline_s_error(name):
    for seed in range(20):
        for domain, values in (("A", SPOILED[name](photo(seed), seed)), ("B", photo(seed))):
            Image.fromarray(np.uint8(255 * values)).save(
                at(f"data/{'test' if seed < 5 else 'train'}{domain}/{seed}.png")
            )
    config = TINY.with_name("tiny-regression.yml") if name == "linear" else TINY
    run = train(*BRIEF, "evaluation.truth=true", "dataset.value_range=null", "dataset.channels=3", config=config)
    scores = cr.evaluate(run.path)["a2b"]
    assert (scores["verdict"], scores["best_baseline"]) == ("worse", name) and "export --simple" in scores["advice"]
    cr.export(run.path, "simple.onnx", simple=True)
    assert command("export", run.path, "--simple", "--out", "simple.keras") == 0
    translate = cr.load("simple.keras")
    errors = [
        np.abs(translate(f"data/testA/{n}.png") - 1.0 * np.array(Image.open(f"data/testB/{n}.png"))) for n in range(5)
    ]
    assert np.mean(errors) == pytest.approx(scores["simple_mae"], rel=0.03, abs=0.05)
    np.testing.assert_allclose(translate("data/testA/0.png", tile=16), translate("data/testA/0.png"), atol=1)


@pytest.mark.slow
def test_scans_are_matched_inside_their_bodies_and_lost_data_is_named():
    for seed in range(8):
        truth = ct_of(tissues((24, 24, 6), seed % 2))
        shifted = np.where(truth > -1000, truth + 60 * (seed - 4), truth).astype("int16")
        for domain, values in (("A", shifted), ("B", truth + np.int16(seed))):
            write_nifti(f"data/{'test' if seed in (0, 7) else 'train'}{domain}/p{seed}.nii.gz", values, SPACING)
    run = train(*BRIEF, "evaluation.truth=true", "dataset.value_range=[-1024,3071]", "dataset.channels=1")
    assert (scores := cr.evaluate(run.path)["a2b"])["best_baseline"] == "reinhard"
    result = cr.load(cr.export(run.path, "simple.keras", simple=True))("data/testA/p0.nii.gz")
    assert np.median(result[:, 0, 0]) == -1000
    assert cr.evaluate("simple.keras", data="data")["a2b"]["mae"] < scores["input_mae"] / 2
    for domain in "AB":
        Path(f"data/train{domain}").rename(f"gone{domain}")
    with pytest.raises(UsageError, match="trainA"):
        cr.export(run.path, "other.keras", simple=True)
