"""What `--data` keeps of the values and the geometry: one scale, bright spots, classes, directions and pixels."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support.files import at, negating_model, noise, translate, write_nifti
from support.launch import command
from support.surveys import answers, auto, files_of, hazy, hills, save, scans, scene, to_bytes

from cyclegan_runner._internal.services.pictures.intensity import Intensity

SHORT = {"trainer.num_epochs": 1, "trainer.steps_per_epoch": 1, "model.generator.filters": 4}


def write_pairs(make, count=12):
    for number in range(count):
        for domain, pixels in zip("AB", make(number), strict=True):
            save(f"train{domain}/{number}.png", pixels)


def in_units(made, domain, values):
    low, high = made.config.dataset.range_of(domain)
    return low + (values + 1) / 2 * (high - low)


def test_a_gain_that_carries_over_to_the_target_is_kept_and_one_that_does_not_is_taken_out():
    def field(number):
        return 2 ** (number / 4) * scene(number).astype(float)

    write_pairs(lambda n: (np.uint16(field(n) + noise((48, 48), high=20, seed=n)), np.uint16(field(n))))
    assert not any(map(auto().config.dataset.has_auto_range, "ab"))
    write_pairs(lambda n: (np.uint16(field(n)), np.uint16(3000 - 9 * scene(n).astype(int))))
    assert list(map(auto().config.dataset.has_auto_range, "ab")) == [True, False]


def test_a_depth_keeps_its_scale_even_if_nothing_predicts_it():
    write_pairs(lambda n: (scene(n), np.uint16(scene(n) * (5.0 + 7 * n % 11))))
    assert auto().config.dataset.range_of("b")


def test_a_lesion_is_clipped_nowhere_and_a_hot_pixel_changes_nothing():
    for patient in range(3):
        activity = np.float32(scans(patient)[0] * 10)
        activity[18:21, 18:21, 3:5] = 60_000
        noisy = activity + noise(activity.shape, "float32", 0, 300) * (activity > 0)
        noisy[14, 14, 1] = 1e7
        write_nifti(f"data/trainA/{patient}.nii", noisy), write_nifti(f"data/trainB/{patient}.nii", activity)
    made = auto("dataset.image_size=64")
    assert made.config.dataset.range_of("a")[1] < 65_000 and made.config.model.generator.adds_input
    samples = [made.sample(index) for index in range(made.epoch_size)]
    assert in_units(made, "b", max(each["b"].max() for each in samples)) == pytest.approx(60_000)
    assert 60_000 < in_units(made, "a", max(each["a"].max() for each in samples)) < 65_000


def test_values_beyond_the_range_go_through_but_hot_pixels_and_padding_do_not():
    scale, pixels = Intensity(1, "float32", (100, 200), open_ended=True, bounds=(-3, 23)), np.full((8, 8, 1), 150.0)
    pixels[0, :4, 0], pixels[4:6, 4:6], pixels[7, :2] = [60, -9999, 150, 900], 700, 1e9
    expected = pixels.copy()
    expected[0, 1], expected[0, 3], expected[7, :2] = 100, 200, 200
    np.testing.assert_allclose(scale.from_network(scale.to_network(pixels)), expected, rtol=1e-6)
    np.testing.assert_allclose(scale.clipped(pixels), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "classes"),
    [
        (lambda picture: np.uint8(picture > 140) * 255, [(0,), (255,)]),
        (lambda picture: np.uint8([7, 90, 200])[np.digitize(picture, [100, 150])], [(7,), (90,), (200,)]),
        (lambda picture: np.uint8([[0, 0, 9], [9, 0, 0]])[np.uint8(picture > 140)], [(0, 0, 9), (9, 0, 0)]),
        (lambda picture: np.uint8(np.random.default_rng(0).poisson(picture / 40)), None),
    ],
    ids=["binary", "high ids", "colours", "photon counts"],
)
def test_labels_are_told_by_their_flat_regions(make, classes):
    write_pairs(lambda n: (np.dstack([scene(n), scene(n) // 2, scene(n)]), make(scene(n))))
    found = auto("dataset.data_loader.type=paired").model_card("a2b")["target"]["classes"]
    assert (found and list(found)) == classes


def test_holes_are_asked_about_and_count_in_no_loss():
    write_pairs(lambda n: (scene(n), np.uint16((1000 + 12.0 * scene(n)) * (noise((48, 48), seed=n) > 200))))
    holes, true_zeros = answers("not measured")
    sample = (made := auto(*holes)).sample(0)
    assert in_units(made, "b", sample["b"]).min() > 1000 and 0.1 < sample["mask_loss"].mean() < 0.3
    assert auto(*true_zeros).sample(0)["mask_loss"].all()


def test_nan_in_a_target_is_a_hole_without_a_question():
    for number in range(12):
        np.save(at(f"data/trainA/{number}.npy"), np.float32(scene(number)))
        np.save(
            at(f"data/trainB/{number}.npy"), np.where(noise((48, 48), seed=number) > 200, scene(number) / 7, np.nan)
        )
    sample = auto().sample(0)
    assert 0.1 < sample["mask_loss"].mean() < 0.3 and np.corrcoef(sample["a"].ravel(), sample["b"].ravel())[0, 1] > 0.7


def test_transparency_is_learnt_and_stacked_photos_keep_their_scale():
    write_pairs(lambda n: (np.dstack([scene(n)] * 3), np.dstack([*[scene(n)] * 3, np.uint8(scene(n) > 140) * 255])))
    assert auto().config.dataset.channels == (3, 4)
    for number in range(12):
        save(f"trainA/{number}_m.bmp", np.uint8(scene(number) > 140) * 255)
    keys = auto('dataset.match={a: ["{case}.png", "{case}_m.bmp"], b: "trainB/{case}.png"}').config.dataset
    assert (keys.channels, keys.value_range, keys.data_loader.fit_resize) == (4, None, True)


@pytest.mark.parametrize(
    ("light", "flips", "turns"), [((1, 1), False, False), ((1, 0), True, False), (None, True, True)]
)
def test_only_the_flips_that_the_pairs_allow(light, flips, turns):
    def pair(number):
        height = hills(number, (64, 64), 2)
        seen = np.tensordot(light, np.gradient(height), 1) if light else -height / 3
        return np.uint16(2000 + 600 * seen), np.uint16(1000 + 200 * height)

    write_pairs(pair)
    options = auto().config.dataset.data_loader
    assert (options.random_flip, options.random_turn) == (flips, turns)


def test_a_normal_map_is_never_flipped():
    def pair(number):
        normals = np.dstack([*np.gradient(4 * hills(number)), np.ones((48, 48))])
        return scene(number), to_bytes(127.5 + 127.5 * normals / np.linalg.norm(normals, axis=2, keepdims=True))

    write_pairs(pair)
    assert not auto("model.structure=pix2pix").config.dataset.data_loader.random_flip


def test_restoration_sees_native_pixels_and_gets_no_detail_of_its_input():
    write_pairs(lambda n: (to_bytes(scene(n, 160) + np.random.default_rng(n).normal(0, 25, (160, 160))), scene(n, 160)))
    for made in (auto(), auto("model.structure=pix2pix")):
        assert not made.config.dataset.data_loader.fit_resize
    assert not auto("dataset.data_loader.fit_resize=true").model_card("a2b")["keeps_detail"]


@pytest.mark.parametrize("fault", ["strangers", "swapped", "shifted"])
def test_pairs_that_do_not_fit_are_named_and_left_out(fault, capsys):
    def pair(number):
        a, b = hazy(scene(number)), scene(number)
        faults = {"strangers": (a, scene(99 + number)), "swapped": (b, a), "shifted": (a, np.roll(b, 12, axis=0))}
        return (a, b) if number % 4 else faults[fault]

    write_pairs(pair, 24)
    made, odd = auto(), {f"trainA/{number}.png" for number in range(0, 24, 4)}
    said = capsys.readouterr().err
    assert {f"trainA/{number}.png" for number in range(24) if f"trainA/{number}.png" in said} == odd
    read = {made.describe(index)[0].removeprefix("data/") for index in range(made.epoch_size)}
    assert read == {a for a, _ in files_of(made, "train")} - odd and odd <= {a for a, _ in files_of(made, "train")}
    kept = auto("dataset.screen=false")
    assert any(kept.describe(index)[0].removeprefix("data/") in odd for index in range(kept.epoch_size))


def test_every_file_is_held_against_its_domain_when_it_is_first_read(capsys):
    for number, domain in itertools.product(range(210), "AB"):
        picture = scene(number + 500 * (domain == "B"), 32)
        save(
            f"train{domain}/{domain}{number}.png",
            np.uint16(picture) * 16 if (number, domain) == (123, "A") else picture,
        )
    made = auto("dataset.test_fraction=0")
    assert not capsys.readouterr().err
    assert len({made.describe(index)[0] for index in range(made.epoch_size)}) == 209
    assert "A123.png: is on another scale" in capsys.readouterr().err


def test_a_shifted_ct_is_named_by_check_and_refused_by_translate(capsys):
    for patient in range(10):
        mr, ct = scans(patient)
        write_nifti(f"data/trainA/{patient}.nii", mr)
        write_nifti(f"data/trainB/{patient}.nii", ct + np.int16(1024 * (patient == 6)))
    keys = "model.structure=cyclegan", "model.generator.filters=4", "model.discriminator.filters=4", "evaluation.freq=0"
    assert command("check", "--data", "data", *keys) == 0
    said = capsys.readouterr()
    assert said.err.count("1024 too high") == 1 and "6.nii" in said.err and "All is well" not in said.out
    negating_model(Intensity(1, "int16", (-1024, 3071), meaning={"modality": "CT"}))
    translate("data/trainB", status=1)
    assert len(list(Path("out").glob("*.nii"))) == 9 and not Path("out/6.nii").exists()
