"""Times a step of full-size denoisers in 8 bits, with and without planted outliers.

    python bench/outliers.py FOLDER FAMILY "COMMAND"...

Each command is an sd-cli with its device and precision. The denoiser has random weights and is written to
FOLDER; the other parts are the tests' tiny ones. tests/outliers/planting.py describes the outliers.
"""

import json
import shlex
import statistics
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import random_model

sys.path.append(str(random_model.TESTS / "outliers"))

import family_models  # noqa: E402
import pictures  # noqa: E402
import planting  # noqa: E402
import tiny_models  # noqa: E402

# The real sizes, but for what the tiny encoders give.
DENOISERS = {
    "klein": (tiny_models.klein_dit, 3072, 128, 5, 20),
    "anima": (tiny_models.anima_dit, 2048, 128, 28),
    "krea2": (tiny_models.krea2_dit, 6144, 1536, 128, 16384, 28),
    "sdxl": (family_models.unet, family_models.SDXL, (0, 2, 10, 10), 192, 128 + 6 * 16),
}
PLANTINGS = [("balanced", 1), ("balanced", 1024), ("loud", 1024)]
JOB = ["-p", "lighthouse", "-W", "1024", "-H", "1024", "--steps", "8", "--cfg-scale", "1"]


def mapped(path):
    """The file's tensors, as bits that can be changed in place."""
    data = np.memmap(path, np.uint8, "r+")
    start = 8 + struct.unpack("<Q", data[:8])[0]
    places = json.loads(data[8:start].tobytes())
    return {
        n: data[start:][slice(*t["data_offsets"])].view("<u2").reshape(t["shape"]) for n, t in places.items()
    }


def scale_bits(bits, axis, where, factor):
    """By a power of two, which a second call can undo."""
    lines = np.moveaxis(bits, axis, 0)
    values = (lines[where].astype(np.uint32) << 16).view(np.float32) * np.float32(factor)
    lines[where] = values.view(np.uint32) >> 16
    return bits


def draw(command, flags, folder):
    picture, report = folder / "picture.png", folder / "report.json"
    picture.unlink(missing_ok=True)
    outputs = ["-o", picture, "--report", report]
    subprocess.run([*shlex.split(command), *flags, *JOB, *outputs], check=True, stdout=subprocess.DEVNULL)
    return pictures.read(picture), json.loads(report.read_text())


def main():
    folder, family, commands = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    file = random_model.write(
        folder / "dit.safetensors", family_models.build(DENOISERS[family], random_model.Recipes)
    )
    flags, tensors = ["--diffusion-model", file], mapped(file)
    for part in planting.LINKS[family].keys() - {"dit"}:
        flags += planting.write(folder, part, planting.weights(family, part, wide=False))
    links = [link for link in planting.LINKS[family]["dit"] if "norm" not in link.writer]
    for way, factor in PLANTINGS:
        print(f"== {family}, {way} {factor}")
        for link in links:
            planting.plant_link(tensors, link, way, factor, scale_bits)
        first = None
        for command in commands:
            picture, report = draw(command, flags, folder)
            first = picture if first is None else first
            steps = [1000 * seconds for seconds in report["step_seconds"]]
            print(
                f"step {statistics.median(steps[1:]):6.1f} ms, the first {steps[0]:4.0f} ms,",
                f"{pictures.psnr(picture, first):4.1f} dB from the first command's,",
                f"{report.get('matrices_widened')} widened, {report.get('matrices_in_8_bits')} not:",
                command,
                flush=True,
            )
        for link in links:
            planting.plant_link(tensors, link, way, 1 / factor, scale_bits)


if __name__ == "__main__":
    main()
