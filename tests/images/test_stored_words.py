"""No text from a file's header reaches a model, but for the words of a fixed vocabulary."""

import json
from pathlib import Path

import pytest
import rasterio
import tifffile
from support.files import at, loader, noise, write_dicom, write_geotiff

from cyclegan_runner._internal.services.pictures.formats.opening import open_file
from cyclegan_runner._internal.services.pictures.reader import Reading
from cyclegan_runner._internal.services.pictures.vocabulary import storable
from cyclegan_runner._internal.services.runs.model_card import Card


@pytest.mark.parametrize("kind", ["imagej", "ome", "geo"])
def test_a_card_has_no_name_from_the_files(kind):
    names, pixels = ["DAPI", "Zzyzx_1961.czi - C=0"], noise((2, 16, 16), "uint16")
    for path in (at(f"data/train{domain}/1.tif") for domain in "AB"):
        if kind == "geo":
            write_geotiff(path, pixels)
            with rasterio.open(path, "r+") as file:
                file.descriptions = names
        else:
            stated = {"Labels": names} if kind == "imagej" else {"Channel": {"Name": names}}
            tifffile.imwrite(path, pixels, metadata={"axes": "CYX", **stated}, **{kind: True})
    card = loader().model_card("a2b")
    assert card["target"]["meaning"]["channel_names"] == ["DAPI", ""] and "Zzyzx" not in json.dumps(card)


def test_usual_names_are_kept():
    names = ["Alexa Fluor 488", "Hoechst 33342", "mCherry", "CD45RO", "B8A", "B11, central wavelength 1610 nm", "C2"]
    assert storable({"channel_names": names}) == {"channel_names": names}


@pytest.mark.parametrize("name", ["Roe", "Green_1961", "DAPI Roe", "DAPI\nRoe", "12-03-61", "555-401-777", "Roe.tif"])
def test_other_names_are_dropped_whole(name):
    assert storable({"channel_names": [name]}) == {}


def test_dicom_s_codes_are_those_of_the_standard():
    write_dicom("a.dcm", noise((4, 4), "uint16"), Modality="ROE1961", Units="ROE")
    assert open_file(Path("a.dcm"), Reading(1)).meaning == {"modality": "OT"}


def test_an_older_card_does_not_pass_its_text_on():
    card = Card.parse({"target": {"channels": 2, "meaning": {"channel_names": ["DAPI", "Zzyzx_1961.czi - C=0"]}}})
    assert card.target.meaning == {"channel_names": ["DAPI", ""]} and "Zzyzx" not in json.dumps(card.document())
