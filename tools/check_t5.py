"""Compares Gesso's T5 encoder with transformers' on trained weights, those of google/flan-t5-base.

It has the architecture of FLUX.1's T5-XXL. Tiny random parts stand in for the rest of FLUX.1.

    pip install torch transformers && make checked
    python tools/check_t5.py build/bin/families_probe [DEVICE:TYPE ...]

The exit status is 1 if an error passes its bound.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from make_tokenizer_tables import ROOT

sys.path += [str(ROOT / "tests" / folder) for folder in ("families", "e2e")]

from containers import store
from family_models import SIZES, build, write_parts

NAME = "google/flan-t5-base"
SENTENCE = "A red fox, curled up beneath an old oak at dusk, watches 3 crows. "
PROMPTS = {256: SENTENCE.strip(), 512: (SENTENCE * 15).strip()}  # by the length that they are padded to
BOUNDS = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}  # root mean square of the error, over that of the states


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("probe")
    parser.add_argument("ways", nargs="*", default=["cpu:f32", "ref:f16"], metavar="DEVICE:TYPE")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    encoder = transformers.T5EncoderModel.from_pretrained(NAME, dtype=torch.float32).eval()

    recipes = SIZES["tiny"]["flux1"]
    builder, width, head_dim, _, *rest = recipes["dit"]
    parts = {part: build(recipes[part]) for part in ("clip_l", "vae")}
    parts["dit"] = build((builder, width, head_dim, encoder.config.d_model, *rest))
    parts["encoder"] = {name: store(values.numpy(), "F32") for name, values in encoder.state_dict().items()}

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        write_parts(Path(folder), parts)
        for rows, prompt in PROMPTS.items():
            ids = tokenizer(prompt, padding="max_length", max_length=rows, return_tensors="pt").input_ids
            expected = encoder(ids)[0][0].numpy()
            for device, kind in (way.split(":") for way in options.ways):
                done = subprocess.run([options.probe, folder, device, kind, prompt], capture_output=True)
                if done.returncode != 0:
                    sys.exit(done.stderr.decode())
                actual = np.frombuffer(done.stdout, np.float32).reshape(rows + 1, -1)[:rows]
                error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
                retries = json.loads(done.stderr)["overflow_retries"]
                print(f"{rows} tokens, {device} in {kind}: error {error:.1e}, {retries} retries", flush=True)
                failed |= not error <= BOUNDS[kind]
    return failed


if __name__ == "__main__":
    sys.exit(main())
