"""Made-up photos, and models with a planted fault."""

import json
from pathlib import Path

import keras
import numpy as np
from keras import ops
from PIL import Image
from scipy import ndimage

from cyclegan_runner._internal.results.inference.saved import save_model
from cyclegan_runner._internal.services.runs.model_card import Card
from cyclegan_runner.model_trainer_builder import get_data_loader
from cyclegan_runner.utils.config import process_config
from support.files import at
from support.launch import TINY


def scene(seed, side=32, channels=3):
    """Smooth blobs with sharp outlines, in 0…1."""
    blobs = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(side, side, channels)), (side / 12,) * 2 + (0,)
    )
    return np.clip(0.5 + 0.15 * blobs / blobs.std() + 0.15 * np.sign(blobs[..., :1]), 0, 1)


def write_photos(root, to_b, counts=(("train", 8), ("test", 6)), paired=("train", "val", "test"), side=32):
    """`to_b` takes a scene and its seed. In a split that is not `paired`, B shows other scenes, under other names."""
    seed = 0
    for split, count in counts:
        for _ in range(count):
            seed += 1
            other = seed if split in paired else seed + 1000
            names = ["".join(chr(97 + int(digit)) for digit in str(each)) for each in (seed, other)]
            Image.fromarray(np.uint8(255 * scene(seed, side))).save(at(f"{root}/{split}A/{names[0]}.png"))
            Image.fromarray(np.uint8(255 * to_b(scene(other, side), other).clip(0, 1))).save(
                at(f"{root}/{split}B/{names[1]}.png")
            )


def stripes(image):
    """The same at the same place, whatever the image."""
    return ops.sin(ops.cumsum(image * 0 + 1, axis=2))


def planted(function, *keys, name="model.keras", channels=3, config=TINY):
    """Saves a function of −1…1 as a model, with the card that training with these keys would give it."""
    card = json.loads(json.dumps(get_data_loader(process_config(config, overrides=keys)).model_card("a2b")))
    image = keras.Input((None, None, channels))
    save_model(keras.Model(image, function(keras.layers.Identity()(image))), Card.parse(card), Path(name))
    return name
