"""Writes tests/sample/variations.json: the first noise of variation seeds, from Forge's own code (dfdcbab6).

python tools/make_variation_expected.py FORGE     # a checkout of it; this needs torch
"""

import json
import sys
import types
from pathlib import Path

import torch

SHAPE = (16, 4, 6)  # the tiny Anima's latent at 48x32
CASES = [("cuda", "NV", 7, 1234, 0.3), ("cpu", "CPU", 7, 8, 0.85)]


def main() -> None:
    options = types.SimpleNamespace(forge_try_reproduce="None", eta_noise_seed_delta=0)
    cpu = torch.device("cpu")
    modules = sys.modules["modules"] = types.ModuleType("modules")
    modules.__path__ = [str(Path(sys.argv[1]) / "modules")]
    vars(modules).update(
        devices=types.SimpleNamespace(device=cpu, cpu=cpu),
        shared=types.SimpleNamespace(opts=options, device=cpu),
    )
    generator = __import__("modules.rng").rng.ImageRNG
    lines = []
    for rng, options.randn_source, seed, other, strength in CASES:
        noise = generator(SHAPE, [seed], [other], strength).next().flatten().tolist()
        settings = {"rng": rng, "seed": seed, "variation_seed": other, "variation_strength": strength}
        lines.append(json.dumps({"settings": settings, "noise": [round(value, 6) for value in noise]}))
    path = Path(__file__).resolve().parent.parent / "tests/sample/variations.json"
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
