"""Comparing pictures, and the ways to compute one."""

import math

import numpy as np
from PIL import Image

# The least PSNR, in dB, of a tiny model's picture against a computation in f32. Each path's floor is about
# 6 dB under the lowest that its tests measure. "int16" is the CPU's integers, and "int8" the GPUs'.
FLOORS = {"f32": 67, "int16": 57, "f16": 51, "bf16": 41, "int8": 38}

# The same against the unquantised source of a Q8_0 file, whose own rounding outweighs that of any path.
FLOORS["Q8_0"] = 39

PRECISIONS = ("f32", "auto")

# Flags for a job on one CPU thread and in f32, which leaves picture.png and report.json. Later flags win.
EXACT_JOB = (
    "--backend",
    "cpu",
    "-t",
    1,
    "--precision",
    "f32",
    "-o",
    "picture.png",
    "--report",
    "report.json",
)

# Values of --without that leave each lower level of a device.
LOWER_LEVELS = {
    "cpu": ["bf16", "vnni", "avx512", "avx512,avx2", "avx512,avx2,avx"],
    "cuda0": ["bf16", "cudnn", "bf16,cudnn"],
    "vulkan0": ["coopmat2", "coopmat"],
}


def read(path):
    with Image.open(path) as image:
        assert image.mode in ("RGB", "RGBA")
        return np.asarray(image)


def psnr(a, b):
    assert a.shape == b.shape
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def path_of(report, precision="auto"):
    """The key of FLOORS for a job with this --precision. The CPU's integers leave no trace in its report."""
    if precision == "f32":
        return "f32"
    if report["matrices_in_8_bits"] > 0:
        return "int8"
    return "int16" if report["compute_type"] == "f32" else report["compute_type"]


def assert_close(actual, expected, path, allowance=0):
    """`path` is a key of FLOORS. An allowance, in dB, is for a loss that the test explains."""
    decibels, floor = psnr(actual, expected), FLOORS[path] - allowance
    assert decibels >= floor, f"{decibels:.1f} dB, where {path} needs {floor}"
