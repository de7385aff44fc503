"""FLUX.3-klein by name. Tiny models stand under the published files' names."""

import json
import sys
from pathlib import Path

import pytest
from containers import write_gguf, write_safetensors
from PIL import Image
from spellings import llama_cpp_encoder
from tiny_models import weights as other_weights

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("families", "edit", "lora")]

from flux3_models import weights, write_model  # noqa: E402

COMFY = "black-forest-labs/flux-3-image-klein-comfy/diffusion_models/"
ENCODER = "Comfy-Org/Krea-2/text_encoders/qwen3vl_4b_bf16.safetensors"
VAE = "Comfy-Org/flux2-klein-4B/split_files/vae/flux2-vae.safetensors"
BRIEF = ("-p", "a", "-W", 16, "-H", 16, "--backend", "cpu")


@pytest.mark.parametrize(
    ("ending", "steps", "cfg_scale", "second_time"), [("", 16, 1, 0.938), ("-base", 50, 4, 0.98)]
)
def test_a_pulled_model_and_its_lone_file_have_the_official_settings(
    user, hub, tmp_path, ending, steps, cfg_scale, second_time
):
    keys = [f"{COMFY}flux3-image-klein{ending}-bf16.safetensors", ENCODER, VAE]
    hub.files.update(zip(keys, map(Path.read_bytes, write_model(tmp_path, ending[1:])[1::2]), strict=True))
    user("pull", "flux3-klein" + ending)
    Image.effect_noise((16, 16), 50).save(user.home / "start.png")
    for model in ("flux3-klein" + ending, user.store / keys[0]):
        user("run", model, *BRIEF, "-i", "start.png", "--strength", 0, "--report", "report.json")
        report = json.loads((user.home / "report.json").read_text())
        assert (report["steps"], report["cfg_scale"]) == (steps, cfg_scale)
        assert report["sigmas"][1] == pytest.approx(16 * second_time / (1 + 15 * second_time), abs=1e-5)


def test_a_tag_pulls_gguf_files(user, hub, tmp_path):
    files = {
        "unsloth/flux-3-image-klein-GGUF/flux-3-image-klein-Q6_K.gguf": write_gguf(
            tmp_path / "a", weights("dit")
        ),
        "Qwen/Qwen3-VL-4B-Instruct-GGUF/Qwen3VL-4B-Instruct-Q8_0.gguf": write_gguf(
            tmp_path / "b", llama_cpp_encoder("krea2")
        ),
        VAE: write_safetensors(tmp_path / "c", weights("vae")),
    }
    hub.files.update({key: path.read_bytes() for key, path in files.items()})
    user("pull", "flux3-klein:q6_k")
    assert user.stored().keys() == files.keys()
    user("run", "flux3-klein:q6_k", *BRIEF, "--steps", 1)


def test_a_fine_tune_takes_the_encoder_of_its_width(user):
    dit = write_model(user.home)[1]
    write_safetensors(user.home / "a-wider-vl.safetensors", other_weights("anima", "encoder"))
    assert "encoder.safetensors for the Qwen3-VL-4B" in user("run", dit, *BRIEF, "--steps", 1).stdout
