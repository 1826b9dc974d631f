"""`model.pretrained` brings its method, its networks and its way of reading."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from support.files import at, body, noise, write_nifti
from support.launch import FIXTURE_RUN, ROOT, assert_identical, build, train

from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.running.launch.plan import plan
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.training.generator_graph import generator_keys
from cyclegan_runner._internal.training.plugins.registry import make_model
from cyclegan_runner.utils.config import process_config, typed
from cyclegan_runner.utils.errors import UsageError

SHORT = ["trainer.num_epochs=1", "trainer.steps_per_epoch=1", "evaluation.freq=0"]


def photos(folder, shape):
    for number in range(8):
        Image.fromarray(noise(shape, seed=number)).save(at(f"{folder}/train{'AB'[number % 2]}/{number}.png"))


def planned(*overrides):
    request = request_of(process_config("auto", overrides=[*SHORT, *overrides], cpu=True))
    return plan(request, Dataset(request.config.dataset)).config


@pytest.fixture(scope="module")
def grey(tmp_path_factory):
    """A run on grey pictures, with a method, networks and reading that the survey would not choose."""
    top = tmp_path_factory.mktemp("tuning")
    photos(top / "grey", (40, 40))
    keys = ["model.structure=pix2pix", "model.generator={filters: 2, blocks: 2, l1_weight: 7}", "dataset.image_size=16"]
    keys += ["model.discriminator={filters: 2, layers: 1}", "dataset.value_range=[[0,200],[10,250]]"]
    for number, file in enumerate(sorted((top / "grey/trainB").iterdir())):
        file.rename(file.with_name(f"{2 * number}.png"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cyclegan_runner._internal.running.callbacks.outputs.Report._write", lambda *_: None)
        return train(f"dataset.path={top}/grey", f"exp.experiment_dir={top}/runs", *SHORT, *keys, config="auto")


def data_of(run):
    return f"dataset.path={run.path.parents[1]}/grey"


def test_a_run_trains_on_with_its_own_data_beside_its_first_folder(grey):
    words = [data_of(grey), f"exp.experiment_dir={grey.path.parent}", f"model.pretrained={grey.path}", *SHORT]
    trainer = build(*words, config="auto")
    weights = (trainer.state(), grey.arrays("epoch-0001"))
    assert_identical(*({key: array for key, array in each.items() if key.startswith("weights/")} for each in weights))
    assert trainer.config.exp.name == "grey-tuned"


@pytest.mark.parametrize("part", ["", "checkpoints/epoch-0001", "models/final", "models/final/a2b.keras"])
def test_a_copy_brings_the_same_keys_and_the_user_s_win(part, grey):
    copy = Path("copy" + Path(part).suffix)
    (shutil.copy if copy.suffix else shutil.copytree)(grey.path / part, copy)
    config = planned(data_of(grey), f"model.pretrained={copy}", "model.generator.lr=0.5")
    generator, dataset = config.model.generator, config.dataset
    assert (config.model.structure, generator.filters, generator.blocks, generator.l1_weight) == ("pix2pix", 2, 2, 7)
    assert (dataset.channels, dataset.image_size, dataset.value_range) == (1, 16, ((0, 200), (10, 250)))
    assert generator.lr == 0.5


def test_a_generator_for_the_other_direction_swaps_the_domains(grey):
    config = planned(
        data_of(grey), f"model.pretrained.b2a={grey.path}/models/final/a2b.keras", "exp.auto=false", "exp.name=x"
    )
    assert (config.model.structure, config.dataset.value_range) == ("cyclegan", ((10, 250), (0, 200)))


@pytest.mark.parametrize(
    "word",
    [
        "dataset.channels=3",
        "dataset.neighbours=1",
        "model.generator.filters=8",
        "model.generator.model=resnet",
        "model.discriminator.layers=2",
        "model.structure=painter",
    ],
)
def test_a_mismatch_names_its_key(word, grey):
    with pytest.raises(UsageError, match=rf"^{word.replace('=', ' is ')}, .*model.pretrained"):
        planned(data_of(grey), f"model.pretrained={grey.path}", word)


def test_another_method_takes_the_generator_alone(grey):
    trainer = build(data_of(grey), f"model.pretrained={grey.path}", "model.structure=cyclegan", *SHORT, config="auto")
    np.testing.assert_array_equal(trainer.state()["weights/a2b/000"], grey.arrays("epoch-0001")["weights/a2b/000"])


@pytest.mark.parametrize("file", ["zip.pth", "cut.pth", "a2b.keras"])
def test_weights_without_settings_fit_grey_photos(file):
    photos("data", (40, 40))
    shutil.copy((FIXTURE_RUN / "models/final" if file == "a2b.keras" else ROOT / "tests/reference") / file, file)
    config = build("dataset.path=data", f"model.pretrained.a2b={file}", *SHORT, config="auto").config
    assert (config.model.structure, config.model.generator.model) == ("cut" if "cut" in file else "cyclegan", "resnet")
    assert config.dataset.channels_of("a") == 3


def test_an_earlier_release_s_model_of_volumes_trains_on():
    for case in range(4):
        write_nifti(f"scans/train{'AB'[case % 2]}/{case // 2}.nii", body(32, core=900 + case))
    shutil.copy(ROOT / "tests/fixtures/volumes-1/a2b.keras", "old.keras")
    trainer = build("dataset.path=scans", "model.pretrained=old.keras", *SHORT, config="auto")
    np.testing.assert_array_equal(trainer.state()["weights/a2b/000"], keras.saving.load_model("old.keras").weights[0])


def test_name_patterns_come_along_only_if_they_find_files():
    for case in range(3):
        for name in (
            f"named/{case}_mr.nii",
            f"named/{case}_ct.nii",
            f"plain/trainA/{case}.nii",
            f"plain/trainB/{case}.nii",
        ):
            write_nifti(name, body(32, core=900 + case))
    shutil.copytree(FIXTURE_RUN / "models/final", "run/models/final")
    Path("run/status.json").write_text("{}")
    match = {"a": "{case}_ct.nii", "b": "{case}_mr.nii"}  # The survey would take MR for the input.
    settings = {"exp": {"name": "run"}, "dataset": {"match": match, "channels": 1, "skip_formats": []}}
    Path("run/config.yml").write_text(json.dumps(settings))
    assert planned("dataset.path=named", "model.pretrained=run").dataset.match == match
    assert planned("dataset.path=plain", "model.pretrained=run").dataset.match is None


@pytest.mark.parametrize(
    ("structure", "dataset", "keys"),
    [
        ("cut", {}, {"model": "light", "filters": 3, "blocks": 2, "upsample": "resize", "downsample": "stride"}),
        ("pix2pix", {"neighbours": 1}, {"model": "unet", "filters": 3, "blocks": 3, "upsample": "transpose"}),
        ("regression", {"image_size": [8, 16, 16]}, {"filters": 3, "blocks": 2, "depth_strides": [1, 2]}),
        pytest.param("projected", {}, {"model": "projected", "filters": 3}, marks=pytest.mark.slow),
        pytest.param("painter", {}, {"filters": 3, "stages": 4, "brush": "bold"}, marks=pytest.mark.slow),
    ],
)
def test_a_generator_s_keys_are_read_from_its_graph(structure, dataset, keys):
    settings = {"exp": {"name": "x"}, "dataset": dataset, "model": {"structure": structure, "generator": keys}}
    model, _ = make_model(typed(process_config(settings)), None)
    assert generator_keys(json.loads(model.exports["a2b"].to_json())).items() >= keys.items()
