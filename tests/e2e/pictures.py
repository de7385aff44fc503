"""Comparing pictures, and the ways to compute one."""

import math

import numpy as np
from PIL import Image

# The least PSNR, in dB, against a computation in f32.
ACCURACY = {"f32": 50, "auto": 35}

# Values of --without that leave each lower level of a device.
LOWER_LEVELS = {
    "cpu": ["bf16", "vnni", "avx512", "avx512,avx2", "avx512,avx2,avx"],
    "cuda0": ["bf16", "cudnn", "bf16,cudnn"],
    "vulkan0": ["coopmat2", "coopmat"],
}


def read(path):
    with Image.open(path) as image:
        assert image.mode == "RGB"
        return np.asarray(image)


def psnr(a, b):
    assert a.shape == b.shape
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def assert_close(actual, expected, precision):
    decibels = psnr(actual, expected)
    assert decibels >= ACCURACY[precision], (
        f"{decibels:.1f} dB, where {precision} needs {ACCURACY[precision]}"
    )
