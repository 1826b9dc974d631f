"""Generators with a second input, in each way of using a model. Their results are worked out by hand."""

from pathlib import Path

import av
import keras
import nibabel
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.files import negating_model, noise, write_nifti, write_video
from support.launch import TINY, build, command, train
from support.steps import losses_of_steps

import cyclegan_runner as cr
from cyclegan_runner._internal.results.inference.ensemble import ensemble_of
from cyclegan_runner._internal.results.inference.saved import Saved
from cyclegan_runner._internal.results.inference.translator import ImageTranslator
from cyclegan_runner._internal.services.step.update import training
from cyclegan_runner.base.rng import Rng

pytestmark = pytest.mark.usefixtures("no_report")
PLUGIN = TINY.with_name("second_inputs.py")
STILL = ["model.generator.lr=0", "trainer.num_epochs=1", "trainer.steps_per_epoch=1"]
PHOTO = noise((16, 16, 3))


def trained(name, *overrides):
    method = [f"model.structure={PLUGIN}:GUIDED"] * (name != "noisy")
    return train(f"model.generator.model={PLUGIN}:{name}", *method, *STILL, *overrides).path


def code(seed, size=3):
    return np.random.RandomState(seed).standard_normal(size)


def assert_tinted(found, colour, photo=PHOTO, within=1):
    found = np.asarray(Image.open(found)) if isinstance(found, str | Path) else found
    np.testing.assert_allclose(found, (photo - 127.5) / 2 + 127.5 * (1 + 0.1 * np.asarray(colour)), atol=within)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained("noisy", f"exp.experiment_dir={tmp_path_factory.mktemp('variants')}")


@pytest.fixture(autouse=True)
def _photo():
    Image.fromarray(PHOTO).save("photo.png")


def test_variants_have_consecutive_seeds_and_the_first_is_the_usual_result(run):
    assert command("translate", run, "photo.png", "--out", "out", "--variants", 2, "--cycle") == 0
    assert command("translate", run, "photo.png", "--out", "out") == 0
    names = sorted(file.name for file in Path("out").glob("[!.]*"))
    assert names == ["photo.png", "photo_1.png", "photo_1_cycle.png", "photo_2.png", "photo_2_cycle.png"]
    assert Path("out/photo.png").read_bytes() == Path("out/photo_1.png").read_bytes()
    assert_tinted("out/photo_1.png", code(1))
    assert_tinted("out/photo_2.png", code(2))

    flags = "--variants", 2, "--seed", 7, "--skip-existing"  # Other seeds are other results, so none is skipped.
    assert command("translate", run, "photo.png", "--out", "out", *flags) == 0
    assert_tinted("out/photo_2.png", code(8))
    assert_tinted(next(Path("out/superseded").rglob("photo_2.png")), code(2))


def test_python_tiles_video_and_ensembles_take_a_seed(run):
    translator, large = cr.load(run), noise((40, 56, 3))
    assert_tinted(translator(PHOTO, seed=5), code(5))
    assert_tinted(translator(PHOTO), code(1))
    assert_tinted(translator(large, "native", tile=16, seed=6), code(6), large)
    files = translator.save("photo.png", "out", variants=2, seed=3)
    assert files == [Path("out/photo_1.png"), Path("out/photo_2.png")]
    assert_tinted(files[1], code(4))

    write_video("clip.mp4", np.full((3, 32, 32, 3), 128, np.uint8), sound=None)
    with av.open(translator.save("clip.mp4", "out", seed=9)[0]) as video:
        assert_tinted(
            [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)],
            code(9),
            np.full((3, 32, 32, 3), 128),
            4,
        )

    ensemble = ensemble_of([cr.load(run).saved.network for _ in range(2)], are_labels=False)
    assert_tinted(ImageTranslator(Saved(ensemble, translator.saved.card))(PHOTO, seed=2), code(2))


def test_a_saved_model_and_an_export_take_an_image_alone(run):
    image = PHOTO[None].astype(np.float32) / 127.5 - 1
    network = keras.saving.load_model(run / "models/final/a2b.keras")
    assert_tinted((np.asarray(network(image))[0] + 1) * 127.5, code(1))
    assert command("export", run, "--out", "model.onnx", "--seed", 4) == 0
    assert_tinted((onnxruntime.InferenceSession("model.onnx").run(None, {"image": image})[0][0] + 1) * 127.5, code(4))


def test_training_draws_new_noise_for_each_step():
    trainer = build(f"model.generator.model={PLUGIN}:noisy", *STILL)
    blank = np.zeros((2, 4, 4, 3), np.float32)
    with training(Rng(np.int32([[0, 1], [0, 2]]))):
        tints = np.concatenate([trainer.model.a2b(blank)[:, 0, 0] for _ in range(40)]) / 0.1
    assert len(np.unique(tints)) == tints.size and tints.std() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_domain_or_a_reference_picture():
    run = trained("of_domains", "exp.name=domains")
    assert command("translate", run, "photo.png", "--out", "out", "--domain", 2) == 0
    assert_tinted("out/photo.png", [0, 0, 1])
    assert_tinted(cr.load(cr.export(run, "one.keras", domain=1))(PHOTO), [0, 1, 0])
    with pytest.raises(cr.UsageError, match="domain=3 should be a whole number from 0 to 2"):
        cr.load(run)(PHOTO, domain=3)

    run = trained("like_a_reference", "exp.name=references")
    Image.new("RGB", (50, 30), "red").save("red.png")
    assert command("translate", run, "photo.png", "--out", "like", "--reference", "red.png") == 0
    assert_tinted("like/photo.png", [1, -1, -1])
    assert cr.evaluate(run, {"evaluation.features": None})["a2b"]["verdict"]
    with pytest.raises(cr.UsageError, match="for anyone to see"):
        cr.export(run, "private.keras")
    assert_tinted(cr.load(cr.export(run, "red.keras", reference="red.png"))(PHOTO), [1, -1, -1])
    with pytest.raises(cr.UsageError, match=r'reference="absent\.png"'):
        cr.load(run)(PHOTO, reference="absent.png")


@pytest.mark.slow
def test_slabs_take_a_seed():
    for folder in ("trainA", "trainB"):
        Path("scans", folder).mkdir(parents=True)
        for seed in range(2):
            write_nifti(
                f"scans/{folder}/{seed}.nii",
                noise((16, 16, 4), "int16", seed=seed + 2 * len(list(Path("scans").iterdir()))),
            )
    run = trained("noisy", "dataset.path=scans", "dataset.neighbours=1")
    results = [nibabel.load(file).get_fdata() for file in cr.load(run).save("scans/trainA/0.nii", "out", variants=2)]
    difference = results[1] - results[0]
    assert np.abs(difference).mean() > 1 and difference.std(axis=(0, 1)).max() < 1


def test_an_option_that_the_generator_does_not_take_is_refused_before_anything_is_written(run, capsys):
    negating_model()
    for model, flags, message in [
        ("model.keras", ["--variants", 2], "has one result for each input"),
        ("model.keras", ["--seed", 2], "see model.generator.noise"),
        (run, ["--domain", 1], "this one takes noise. Use --seed"),
        (run, ["--variants", 2, "--reference", "photo.png"], "this one takes noise"),
        (run, ["--variants", 1001], "from 1 to 1000"),
        (run, ["--seed", 2**32], "from 0 to 4294967295"),
    ]:
        assert command("translate", model, "photo.png", "--out", "out", *flags) == 2
        assert message in capsys.readouterr().err and not Path("out").exists()
    with pytest.raises(cr.UsageError, match="a vector of noise"):
        build(f"model.generator.model={PLUGIN}:with_a_noise_map")
    with pytest.raises(cr.UsageError, match='"domain", and the method gives it none'):
        losses_of_steps(build(f"model.generator.model={PLUGIN}:of_domains"), 1)
