"""Folders as people lay them out: each is read as it was built, or asked about."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.files import at, negating_model, translate, write_dicom, write_nifti
from support.surveys import answers, auto, files_of, hazy, save, scans, scene, to_bytes, trained_on

from cyclegan_runner._internal.results.evaluation.held_out import images_to_show
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner.utils.errors import UsageError

PLACES = [
    ("{split}A/{name}", "{split}B/{name}"),
    ("{split}/A/{name}_dim", "{split}/B/{name}"),
    ("{split}_A/rain-{name}", "{split}_B/norain-{name}"),
    ("{split}/low/{name}", "{split}/GT/{name}"),
    ("noisy/{split}/{name}", "clean/{split}/{name}_x1"),
    ("{split}_first/{name}", "{split}_second/{name}"),
]
NAMES = {  # Whether the name says which files belong together.
    "{group}{member}": False,
    "café {group}{member}": False,
    "clip{group}/frame{member}": True,
    "p{group}_z{member}": True,
    "sub-0{group}_ses-{member}": True,
    "site/pat{group}/{member}": True,
}


@settings(max_examples=25, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(PLACES), st.sampled_from(list(NAMES)), st.booleans(), st.booleans(), st.integers(0, 99))
def test_each_layout_is_read_as_it_was_built_and_no_group_is_split(capsys, places, form, has_test, has_zeros, seed):
    shutil.rmtree("data", ignore_errors=True)
    rng, built, alone = np.random.default_rng(seed), {}, []
    for group, member in np.ndindex(8, 3):
        split, picture = "test" if has_test and group > 5 else "train", scene(1000 * seed + 3 * group + member, 32)
        a = places[0].format(split=split, name=form.format(group=group + 1, member=member)) + ".png"
        number = f"{member:03}" if has_zeros and NAMES[form] else member
        b = places[1].format(
            split=split, name=unicodedata.normalize("NFD", form.format(group=group + 1, member=number))
        )
        save(a, hazy(picture))
        if rng.random() < 0.08:
            alone.append(a)
        else:
            save(b := f"{b}.bmp", picture)
            built[a, b] = group if NAMES[form] else (group, member)
    capsys.readouterr()
    made = auto(*answers("which the target")[0]) if "first" in places[0] else auto()
    splits = [files_of(made, split) for split in ("train", "val", "test")]
    assert sorted(pair for split in splits for pair in split) == sorted(built) and splits[0] and splits[2]
    groups = [{built[pair] for pair in split} for split in splits]
    assert sum(map(len, groups)) == len(set().union(*groups))
    said = capsys.readouterr().err
    assert all(name in said for name in alone)


def test_several_inputs_share_a_target_and_a_split():
    for number in range(12):
        save(f"trainB/{number}.png", scene(number))
        for variant in range(3):
            save(f"trainA/{number}_{variant}_0.{7 * number + variant}.png", hazy(scene(number)) + variant)
    made = auto()
    targets = [{b for _, b in files_of(made, split)} for split in ("train", "val", "test")]
    assert [len(files_of(made, split)) for split in ("train", "val", "test")] == [3 * len(each) for each in targets]
    assert sum(map(len, targets)) == 12
    assert all(a.split("/")[1].split("_")[0] == Path(b).stem for a, b in files_of(made, "train"))


def test_numbered_strangers_are_unpaired_and_named_ones_are_a_question():
    for number in range(12):
        save(f"trainA/{number}.png", scene(number)), save(f"trainB/{number}.png", scene(50 + number))
    assert not auto().paired
    for file in list(Path("data").glob("*/*.png")):
        file.rename(file.with_stem("abcdefghijkl"[int(file.stem)] * 3))
    assert [auto(*answer).paired for answer in answers("names correspond")] == [True, False]


def test_two_patients_slices_and_one_volume_each_are_a_question():
    y, x = np.mgrid[:48, :48] - 24
    for number in range(24):
        for domain, seed, width in (("A", number, 1), ("B", 50 + number, 1.06)):
            save(f"train{domain}/{number}.png", scene(seed) * (np.hypot(y, x / width) < 12 + number / 3))
    assert len(answers("names correspond")) == 2
    shutil.rmtree("data")
    for domain, seed in (("A", 0), ("B", 1)):
        write_nifti(f"data/train{domain}/scan.nii", scans(seed)[0])
    assert len(answers("names correspond")) == 2


def test_single_wide_pictures_are_not_cut_in_two():
    for number in range(10):
        save(f"train/{number}.png", scene(number, 64)[:32])
    assert auto(*answers("no seam")[0]).paired
    for number in range(10):
        save(f"train/{number}.png", np.hstack([scene(number), hazy(scene(number))]))
    assert auto().paired


def test_every_candidate_is_offered_and_the_rest_is_named(capsys):
    for number in range(10):
        ids = np.uint8([0, 7, 33])[np.digitize(scene(number), [100, 150])]
        save(f"train_label/town_{number}_gtFine_labelIds.png", ids)
        save(f"train_inst/town_{number}_gtFine_instanceIds.png", ids.astype("uint16") * 1000)
        save(f"train_img/town_{number}_leftImg8bit.png", scene(number))
    offered = answers("img, inst, label")
    assert len(offered) == 6 and offered[0] == ["dataset.train_a=data/train_label", "dataset.train_b=data/train_img"]
    made = auto(*offered[0])
    assert made.paired and made.config.dataset.labels == ("a",)
    assert "10 images like train_inst/" in capsys.readouterr().out


def write_visit(patient, folder, modality, voxels):
    for z in range(voxels.shape[2]):
        ids = {"series": f"1.{patient + 1}.{sum(folder.encode())}", "PatientID": f"P{patient}", "Modality": modality}
        write_dicom(f"data/Pat{patient}/{folder}/{z}", voxels[..., z].copy(), z=z, bits=16, **ids)


def test_a_hospital_s_export_goes_by_modality_in_training_and_in_translate():
    for patient in range(3):
        mr, ct = scans(patient)
        write_visit(patient, f"2020010{patient}_Knee/{patient + 2}_t1_tse", "MR", mr)
        write_visit(patient, f"2021020{patient}_Leg/{patient}_bone", "CT", ct)
    made = auto()
    assert made.paired and all("t1_tse" in a and "bone" in b for a, b in files_of(made, "train"))
    negating_model(Intensity(1, "int16", (0, 1000)), match=made.model_card("a2b")["match"])
    translate("data")
    assert {file.parent.name[2:] for file in Path("out").glob("Pat*/*/*/*")} == {"t1_tse"}
    for patient in range(3):
        write_visit(patient, f"2020010{patient}_Knee/{patient + 7}_t2_tse", "MR", 2 * scans(patient)[0])
    [answer] = [line for line in answers("CT, MR t1_tse, MR t2_tse") if "t2" in line[0] and "CT" in line[1]]
    assert all("t2_tse" in a for a, _ in files_of(auto(*answer), "train"))


@pytest.mark.parametrize("name", ["masks/{}.png", "imgs/{}_seg.png"])
def test_masks_among_the_pictures_are_not_trained_on(name):
    for number, domain in enumerate("AB" * 8):
        save(f"train{domain}/imgs/{domain}{number}.bmp", scene(number))
        save(f"train{domain}/" + name.format(f"{domain}{number}"), np.uint8(scene(number) > 140))
    assert {Path(path).suffix for path in trained_on(auto())} == {".bmp"}


def test_a_case_s_mask_is_its_region_unless_it_marks_a_lesion():
    for patient in range(3):
        for word, voxels in zip(("mr", "ct"), scans(patient), strict=True):
            write_nifti(f"data/case{patient}/{word}.nii", voxels)
        write_nifti(f"data/case{patient}/mask.nii", np.uint8(scans(patient)[0] > 0))
    assert auto().config.dataset.regions == "{case}/mask.nii"
    for patient in range(3):
        write_nifti(f"data/case{patient}/mask.nii", np.uint8(scans(patient)[0] > 800))
    assert auto().config.dataset.regions is None


def test_a_typo_drops_no_patient_and_a_stray_is_named(capsys):
    for patient in range(6):
        for word, voxels in zip(("MR", "CT"), scans(patient), strict=True):
            names = {1: f"1_{word.lower()}.nii.gz", 2: f"2_{word}.nii", 3: f"3-{word}.nii.gz"}
            write_nifti("data/" + names.get(patient, f"{patient}_{word}.nii.gz"), voxels)
    write_nifti("data/7_MRI_again.nii.gz", scans(7)[0])
    made = auto()
    assert sum(len(files_of(made, split)) for split in ("train", "val", "test")) == 6
    assert "7_MRI_again.nii.gz" in capsys.readouterr().err


def test_test_pictures_of_one_domain_are_shown(capsys):
    for folder, first, count in (("trainA", 0, 10), ("trainB", 20, 10), ("testA", 40, 2)):
        for seed in range(first, first + count):
            save(f"{folder}/{seed}.png", scene(seed, 32))
    Path(at("data/testB/x")).parent.mkdir(exist_ok=True)
    shown = images_to_show(auto(), 2)["a"]
    np.testing.assert_array_equal(
        [to_bytes((image[..., 0] + 1) * 127.5) for image in shown], [scene(40, 32), scene(41, 32)]
    )
    assert not capsys.readouterr().err


def test_unpaired_scans_of_two_contrasts_ask_for_pairs():
    t1 = [np.int16(scans(0)[0][::step].astype(float) ** 0.3 * 100) for step in (1, -1)]
    write_nifti("data/trainA/p.nii", t1[0]), write_nifti("data/trainB/q.nii", t1[1])
    assert not auto().paired
    write_nifti("data/trainB/q.nii", np.int16(np.where(t1[1], (6000 / (t1[1] + 1.0)) ** 3 / 3, 0).clip(0, 3000)))
    assert not auto(*answers("pairsA and pairsB")[0]).paired


def test_scans_in_two_frames_of_reference_are_refused():
    moved = np.diag([-2.0, -2, 3, 1])
    for patient in range(3):
        mr, ct = scans(patient, 64)
        write_nifti(f"data/trainA/{patient}.nii", mr, moved)
        write_nifti(f"data/trainB/{patient}.nii", ct, moved + 30 * np.eye(4, k=3))
    with pytest.raises(UsageError, match=r"by about (29|30|31) mm.*frames of reference"):
        auto("model.structure=regression")
