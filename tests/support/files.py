"""Scientists' files, written by each field's own library, and models whose right result is known."""

import dataclasses
import itertools
from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import keras
import nibabel
import numpy as np
import pydicom
import rasterio
import tifffile
from PIL import Image

from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.pictures.intensity import Intensity
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from support.launch import TINY, command

PATIENT = "Zzyzx^Confidential"


def at(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return str(path)


def noise(shape, dtype="uint8", low=1, high=255, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def body(side=16, slices=4, core=1000):
    """A CT volume: air, a disc of soft tissue, and a core of bone."""
    radius = np.hypot(*(np.indices((side, side)) - (side - 1) / 2))
    return np.dstack([np.select([radius < side / 10, radius < side / 3], [core, 40], -1000)] * slices).astype("int16")


def loader(*overrides):
    """Its samples are the files' own pixels, unless the overrides bring resizing or flips back."""
    plain = "dataset.data_loader={random_fit_max_ratio: 1, random_flip: false}"
    return get_data_loader(process_config(TINY, overrides=["dataset.path=data", plain, *overrides]))


def negating_model(source=None, target=None, name="model.keras", mix=None, offset=0, **card):
    """Turns the range upside down, unless given another `mix`. With unequal channels, it uses the input's first."""
    source = source or Intensity()
    target = target or source
    image, layer = keras.Input((None, None, source.channels)), keras.layers.Conv2D(target.channels, 1, use_bias=False)
    network = keras.Model(image, keras.layers.Rescaling(1, offset)(layer(image)) if offset else layer(image))
    same = source.channels == target.channels
    matrix = np.eye(source.channels) if same else np.outer(np.arange(source.channels) == 0, np.ones(target.channels))
    layer.set_weights([(-matrix if mix is None else mix)[None, None]])
    domains = {"source": dataclasses.asdict(source), "target": dataclasses.asdict(target)}
    save_model(network, Card.parse(domains | card), Path(name))


def translate(*words, status=0):
    assert command("translate", "model.keras", *words, "--out", "out") == status


def write_nifti(path, voxels, affine=None):
    nibabel.Nifti1Image(voxels, np.diag([-1.0, -1, 3, 1]) if affine is None else affine).to_filename(at(path))


def write_geotiff(path, bands, west=500_000, metres=30, **options):
    count, height, width = bands.shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, west, 0, -metres, 4_600_000)}
    with rasterio.open(at(path), "w", "GTiff", width, height, count, dtype=bands.dtype, **place, **options) as file:
        file.write(bands)


def write_slide(path, pixels, microns=0.5):
    """As Aperio's scanners do if the name ends in .svs, and otherwise as a plain pyramid."""
    described = {"description": f"Aperio Image Library\n|MPP = {microns}"} if str(path).endswith(".svs") else {}
    shared = {"tile": (64, 64), "compression": "zlib", "photometric": "rgb", "metadata": None, **described}
    with tifffile.TiffWriter(at(path)) as writer:
        writer.write(pixels, resolution=(1e4 / microns,) * 2, resolutionunit="CENTIMETER", **shared)
        if described:
            writer.write(pixels[::16, ::16], photometric="rgb", metadata=None, **described)
        writer.write(pixels[2::4, 2::4], subfiletype=0 if described else 1, **shared)


def write_dicom(path, stored, series="1.2.3", z=0, photometric="MONOCHROME2", bits=12, **elements):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.StudyInstanceUID = pydicom.uid.CTImageStorage, series, "1.2.9"
    file.PatientName, file.Modality, file.ImageType = PATIENT, "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
    file.ImagePositionPatient, file.ImageOrientationPatient = [-5, -7, z], [1, 0, 0, 0, 1, 0]
    file.PixelSpacing = [0.5, 0.5]
    file.set_pixel_data(stored, photometric, bits)
    file.update(elements)
    file.save_as(at(path), enforce_file_format=True)


def write_video(path, frames, rotation=0, sound="aac", rate=Fraction(30000, 1001)):
    with av.open(at(path), "w") as file:
        video = file.add_stream("mpeg4" if path.endswith(".avi") else "libx264", rate, options={"crf": "5", "g": "7"})
        video.height, video.width = frames.shape[1:3]
        video.pix_fmt, video.bit_rate = "yuv444p" if video.width % 2 else "yuv420p", 10**7
        if rotation:
            video.set_display_rotation(rotation)
        audio = file.add_stream(sound, 8000, layout="mono") if sound else None
        for frame in frames:
            file.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(video.encode())
        if audio:
            wave = np.sin(np.arange(int(8000 * len(frames) / rate)) / 3, dtype=np.float32)[None] / 2
            tone = av.AudioFrame.from_ndarray(wave, "flt", "mono")
            tone.sample_rate, tone.pts = 8000, 0
            file.mux([*audio.encode(tone), *audio.encode()])


def display_p3():
    primaries = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06]
    return imagecodecs.cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=2.2)


def add_later_kinds(root):
    """Both domains get the files that release 0.1 read in another way, or not at all."""
    write_geotiff(f"{root}/trainA/geo.tif", noise((3, 64, 64), low=0, high=200) // 100 * 100, nodata=0)
    first, *others = map(Image.fromarray, noise((3, 32, 32, 3)))
    first.save(f"{root}/trainA/loop.gif", save_all=True, append_images=others)
    first.save(f"{root}/trainA/p3.jpg", icc_profile=display_p3())
    first.resize((1600, 1200)).save(f"{root}/trainA/large.jpg")
    write_video(f"{root}/trainA/stray.mp4", noise((5, 32, 32, 3)), sound=None)
    Path(root, "trainB").symlink_to("trainA")


def write_ward(root="ward", patients=16):
    """One slice of each patient in each domain. The last training patient is a test patient too."""
    for split, numbers in (("train", range(patients)), ("test", range(patients - 1, patients + 1))):
        for number, domain in itertools.product(numbers, "AB"):
            pixels = noise((16, 16), seed=2 * number + (domain == "B"))
            ids = {"series": f"1.{number + 1}.{ord(domain)}", "PatientID": f"P{number}", "SOPInstanceUID": "1.5"}
            write_dicom(f"{root}/{split}{domain}/Roe-{number}.dcm", pixels, bits=8, **ids)
