"""What an export tells about the training files."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.files import negating_model, noise

import cyclegan_runner as cr
from cyclegan_runner._internal.services.pictures.intensity import Intensity


@pytest.mark.parametrize("out", ["out.keras", "out.onnx", "out.zip"])
def test_an_older_card_s_channel_labels_reach_no_export(out):
    meaning = {"channel_names": ["Zzyzx_1961.czi - C=0", "Zzyzx"], "modality": "MR", "scales": [0.25, 0.5]}
    negating_model(Intensity(2, "uint16", (0, 255), meaning=meaning), match=["{case}/Qwfp_*"])
    content = cr.export("model.keras", out, **{"author": "Lab", "licence": "MIT"} if "zip" in out else {}).read_bytes()
    if out != "out.onnx":
        archive = zipfile.ZipFile(io.BytesIO(content))
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"Zzyzx" not in content and str(Path.cwd()).encode() not in content
    assert (b"Qwfp" in content) == (out == "out.keras")  # `translate` stacks a case's files by the patterns.
    if out == "out.keras":
        translate, pixels = cr.load(out), noise((8, 8, 2), "uint16")
        assert translate.target.meaning == {"modality": "MR", "scales": [0.25, 0.5]}
        np.testing.assert_array_equal(translate(pixels), 255 - pixels)
