"""FLUX.3-klein in the server, with references and an adapter."""

import sys
from pathlib import Path

import numpy as np
import pictures
from containers import write_safetensors
from server_support import decode, encode

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("families", "edit", "lora")]

from family_cases import EXPECTED  # noqa: E402
from flux3_models import CASES, lora, write_model  # noqa: E402


def test_jobs_of_one_engine_agree_with_diffusers(serve, tmp_path):
    write_safetensors(tmp_path / "loras/style.safetensors", lora())
    flags = ["--lora-model-dir", tmp_path / "loras", "--rng", "cpu", "--backend", "cpu", "--precision", "f32"]
    server = serve(*write_model(tmp_path), *flags)
    for name in ("flux3-lora", "flux3", "flux3-references"):
        case = CASES[name]
        body = {"prompt": case.pieces[0][0], "steps": case.steps, "seed": 7}
        body |= {"width": case.size[0], "height": case.size[1]}
        body["extra_images"] = [encode(picture) for picture in case.reference_pictures()]
        body["lora"] = [{"path": "style.safetensors", "multiplier": 1}] if case.lora else []
        image = decode(server.post("/sdapi/v1/txt2img", body).json["images"][0]).convert("RGB")
        pictures.assert_close(np.asarray(image), pictures.read(EXPECTED / f"{name}.png"), "f32")
