"""DICOM slices at uneven distances. Each voxel's value tells where it lies, so a misplaced one shows."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from support.files import loader, negating_model, translate, write_dicom

from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.dataset.held_out import WholePairs
from cyclegan_runner._internal.services.pictures.formats.opening import open_all
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.services.pictures.regridded import regridded

EVEN = np.r_[0:61:4.0]
UNEVEN = {
    "two steps": np.r_[0:20:2.5, 20:61:5],
    "a gap": np.r_[0:13:4, 36:61:4],
    "a duplicate": np.r_[0:21:4, 20:61:4],
    "as many as the even ones": np.r_[0:10, 10, 20:61:10],
}


def write_series(folder, heights, tilt=0, sway=0):
    """The value is 10 × (z + x + 50), in mm. `sway` moves every other slice sideways."""
    down = np.array([0, np.cos(tilt), np.sin(tilt)])
    rows, columns = 2 * np.indices((16, 16))
    for number, z in enumerate(heights):
        x = sway * (number % 2)
        place = {
            "ImagePositionPatient": [x, 0, float(z)],
            "ImageOrientationPatient": [1, 0, 0, *down.round(6).tolist()],
        }
        values = np.rint(10 * (z + rows * down[2] + x + columns + 50)).astype("uint16")
        write_dicom(f"{folder}/{7 * number % 101}.dcm", values, PixelSpacing=[2, 2], InstanceNumber=number, **place)


def opened(folder, **options):
    [reader] = open_all(sorted(Path(folder).iterdir()), Reading(1, **options)).values()
    return reader


def planes(reader):
    return np.stack([picture.values for picture in reader.pictures()]).astype(float)


@pytest.mark.parametrize("options", [{}, {"tilt": 0.2}, {"sway": 3}])
@pytest.mark.parametrize("heights", UNEVEN.values(), ids=UNEVEN)
def test_either_series_on_the_other_s_grid_equals_it(heights, options):
    write_series("uneven", heights, **options)
    write_series("even", EVEN)
    uneven, even = opened("uneven"), opened("even")
    assert uneven.plane_count == len(heights) and not uneven.grid.matches(even.grid)
    for source, lead in ((uneven, even), (even, uneven)):
        difference = planes(regridded(source, lead.grid)) - planes(lead)
        assert np.abs(difference[3:-3, 1:-2, 2:-2]).max() <= 4  # 0.4 mm


@pytest.mark.parametrize("lead", "AB")
def test_pairs_train_and_are_scored_on_slices_of_one_height(lead):
    for domain in "AB":
        write_series(f"data/train{domain}/p", UNEVEN["two steps"] if domain == lead else EVEN[3:])
    made = loader("dataset.data_loader.type=paired", "dataset.value_range=[0,2000]", "dataset.spacing=2")
    samples = [made.sample(index) for index in range(made.epoch_size)]
    assert len(samples) >= 12
    assert np.median([np.abs(sample["a"] - sample["b"]).max() for sample in samples]) < 0.002  # 0.2 mm
    pair = WholePairs(*Dataset(made.config.dataset).cases("train").values()).read(0)
    np.testing.assert_array_equal(planes(pair.source)[pair.shared], pair.given)


def test_each_result_lies_where_its_input_does():
    write_series("in", heights := UNEVEN["a duplicate"] ** 1.2, tilt=0.2)
    negating_model(Intensity(1, "uint16", (0, 4000)))
    translate("in")
    assert len(list(Path("out").glob("*.dcm"))) == len(heights)
    for file in Path("in").iterdir():
        before, after = pydicom.dcmread(file), pydicom.dcmread(f"out/{file.name}")
        assert after.ImagePositionPatient == before.ImagePositionPatient
        np.testing.assert_array_equal(after.pixel_array, 4000 - before.pixel_array)


def test_the_frames_of_one_file_may_be_in_any_order():
    heights = [0, 9, 3, 1]
    stored = np.uint16(np.multiply.outer(heights, np.ones((4, 4))))
    dose = {"SOPClassUID": pydicom.uid.RTDoseStorage, "Modality": "RTDOSE", "GridFrameOffsetVector": heights}
    write_dicom("in/dose.dcm", stored, **dose)
    reader = opened("in")
    assert [(each.values[0, 0, 0], round(each.grid.affine[2, 2], 6)) for each in reader.pictures()] == [
        (z, z) for z in sorted(heights)
    ]
    reader.write([Path("out.dcm")], (each.values for each in reader.pictures()), Intensity(1, "uint16"))
    np.testing.assert_array_equal(pydicom.dcmread("out.dcm").pixel_array, stored)


def test_slabs_are_equally_thick_and_each_slice_still_has_one_result():
    write_series("data/trainA/p", heights := UNEVEN["two steps"])
    write_series("data/trainB/p", EVEN)
    keys = ["dataset.neighbours=2", "dataset.value_range=[0,2000]", "dataset.data_loader.type=paired"]
    made = loader(*keys, "model.structure=pix2pix", "dataset.spacing=2", "dataset.slice_spacing=2.5")
    for sample in map(made.sample, range(made.epoch_size)):
        assert 100 * np.ptp(sample["a"][:, 8, 8]) == pytest.approx(10, abs=2.6)  # In mm.
        assert np.median(np.abs(sample["a"] - sample["b"])) < 0.002
    reader = opened("data/trainA/p", even_slices=True)
    paths = [Path("out", file.name) for file in reader.files]
    reader.write(paths, (each.values for each in reader.pictures()), Intensity(1, "uint16"))
    assert [pydicom.dcmread(path).pixel_array[0, 0] / 10 - 50 for path in paths] == heights.tolist()
