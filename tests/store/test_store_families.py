"""Models of one file and of four, by name. Tiny models stand under the published files' names."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "families"))

from family_models import write_model  # noqa: E402

Z_IMAGE = "Comfy-Org/z_image_turbo/split_files/"
VAE = Z_IMAGE + "vae/ae.safetensors"
MODELS = {
    "sd15": ("sd1", "", ["stable-diffusion-v1-5/stable-diffusion-v1-5/v1-5-pruned-emaonly.safetensors"]),
    "z-image-turbo": (
        "z-image",
        "",
        [
            Z_IMAGE + "diffusion_models/z_image_turbo_bf16.safetensors",
            "Comfy-Org/flux2-klein-4B/split_files/text_encoders/qwen_3_4b.safetensors",
            VAE,
        ],
    ),
    "flux1-schnell": (
        "flux1",
        "schnell",
        [
            "black-forest-labs/FLUX.1-schnell/flux1-schnell.safetensors",
            "comfyanonymous/flux_text_encoders/t5xxl_fp16.safetensors",
            "comfyanonymous/flux_text_encoders/clip_l.safetensors",
            VAE,
        ],
    ),
}


@pytest.mark.parametrize(
    ("name", "steps", "cfg_scale", "first_sigmas"),
    [("sd15", 50, 7.5, [14.6146]), ("z-image-turbo", 8, 1, [1, 21 / 22]), ("flux1-schnell", 4, 1, [1, 0.75])],
)
def test_a_pulled_model_and_its_lone_file_have_the_official_settings(
    user, hub, tmp_path, name, steps, cfg_scale, first_sigmas
):
    family, variant, keys = MODELS[name]
    paths = write_model(tmp_path, family, variant)[1::2]
    hub.files.update(zip(keys, map(Path.read_bytes, paths), strict=True))
    user("pull", name)
    assert next(m for m in json.loads(user("list", "--json").stdout)["models"] if m["name"] == name)["ready"]
    Image.effect_noise((64, 64), 50).save(user.home / "start.png")
    last_step = ["-i", "start.png", "--strength", 0]
    for model in (name, user.store / keys[0]):
        user("run", model, "-p", "a", *last_step, "--backend", "cpu", "--report", "report.json")
        report = json.loads((user.home / "report.json").read_text())
        assert (report["steps"], report["cfg_scale"]) == (steps, cfg_scale)
        assert report["sigmas"][: len(first_sigmas)] == pytest.approx(first_sigmas, abs=1e-4)
