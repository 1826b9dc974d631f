"""Made-up pairs of scans, in which the target follows from the input."""

import numpy as np
from scipy import ndimage

from support.files import noise, write_nifti

SPACING = np.diag([-1.0, -1, 2, 1])


def tissues(shape, seed):
    """(x, y, z): 0 is air, and 1 to 3 are tissues in blobs."""
    blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (2, 2, 1))
    x, y, _ = np.indices(shape) / np.reshape(shape, (3, 1, 1, 1)) - 0.5
    return (np.hypot(x, y) < 0.4) * (1 + np.digitize(blobs, np.quantile(blobs, [0.4, 0.85])))


def mr_of(classes):
    return np.int16(np.choose(classes, [0, 900, 400, 200]) * noise(classes.shape, float, 0.95, 1.05))


def ct_of(classes):
    return np.int16(np.choose(classes, [-1000, -100, 40, 900]))


def write_pairs(root="data", shape=(20, 24, 9), cases=(("train", 3), ("val", 1), ("test", 2))):
    seed = 0
    for split, count in cases:
        for _ in range(count):
            classes = tissues(shape, seed := seed + 1)
            write_nifti(f"{root}/{split}A/p{seed}.nii.gz", mr_of(classes), SPACING)
            write_nifti(f"{root}/{split}B/p{seed}.nii.gz", ct_of(classes), SPACING)
