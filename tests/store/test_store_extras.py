"""Controls and other extras by name. Tiny files stand under the published files' names."""

import json
import sys
from pathlib import Path

import numpy as np
import pictures
import pytest
from PIL import Image

sys.path += [
    str(Path(__file__).parent.parent / folder) for folder in ("control", "families", "edit", "lora", "vision")
]

from control_models import FOOOCUS_HEAD, write_file, write_model  # noqa: E402
from vision_models import write_all  # noqa: E402

BRIEF = ("-p", "a", "-W", 32, "-H", 32, "--steps", 1, "-s", 1, "--backend", "cpu", "-o", "picture.png")
CANNY = "comfyanonymous/ControlNet-v1-1_fp16_safetensors/control_v11p_sd15_canny_fp16.safetensors"
ADAPTER = "h94/IP-Adapter/models/ip-adapter_sd15.safetensors"
ENCODER = "h94/IP-Adapter/models/image_encoder/model.safetensors"
FOOOCUS = "lllyasviel/fooocus_inpaint/"
MASKED = ("-i", "given.png", "--mask", "given.png")


@pytest.fixture
def draw(user):
    Image.radial_gradient("L").resize((32, 32)).save(user.home / "given.png")

    def draw_picture(*flags):
        user("run", *flags, *BRIEF)
        return pictures.read(user.home / "picture.png")

    return draw_picture


def listed(user):
    return {extra["name"]: extra for extra in json.loads(user("list", "--json").stdout)["extras"]}


def test_names_and_keys_stand_for_their_files(user, hub, draw, tmp_path):
    files = {CANNY: "sd1-net", ADAPTER: "sd1-ip", ENCODER: "clip"}
    net, adapter, encoder = paths = [write_file(tmp_path, name) for name in files.values()]
    hub.files.update(zip(files, map(Path.read_bytes, paths), strict=True))
    job = (*write_model(tmp_path, "sd1"), "--control-image", "given.png", "--ip-adapter-image", "given.png")
    named = ("--control-net", "controlnet-sd15-canny", "--ip-adapter", "ip-adapter-sd15")
    assert "gesso pull controlnet-sd15-canny" in user("run", *job, *named, *BRIEF, status=1).stderr
    assert not hub.requests

    assert "--control-net controlnet-sd15-canny" in user("pull", "controlnet-sd15-canny").stdout
    user("pull", "ip-adapter-sd15")
    assert user.stored().keys() == files.keys()
    ready = {name for name, extra in listed(user).items() if extra["ready"]}
    assert ready == {"controlnet-sd15-canny", "ip-adapter-sd15", "clip-vit-h"}
    by_path = draw(*job, "--control-net", net, "--ip-adapter", adapter, "--clip-vision", encoder)
    assert np.array_equal(draw(*job, *named), by_path)
    by_key = ("--control-net", CANNY, "--ip-adapter", ADAPTER, "--clip-vision", "clip-vit-h")
    assert np.array_equal(draw(*job, *by_key), by_path)

    hub.requests.clear()
    user("pull", "ip-adapter-sd15")
    assert not hub.requests


def test_the_fooocus_patch_comes_with_its_head(user, hub, draw, tmp_path):
    patch, model = write_file(tmp_path, "fooocus"), write_model(tmp_path, "sdxl")
    hub.files[FOOOCUS + "inpaint_v26.fooocus.patch"] = patch.read_bytes()
    hub.files[FOOOCUS + FOOOCUS_HEAD] = (tmp_path / FOOOCUS_HEAD).read_bytes()
    user("pull", "fooocus-inpaint")
    by_name = draw(*model, *MASKED, "--control-net", "fooocus-inpaint")
    assert np.array_equal(by_name, draw(*model, *MASKED, "--control-net", patch))


def test_detectors_and_depth_models_by_name(user, hub, draw, tmp_path):
    folder, extras = write_all(tmp_path), listed(user)
    files = {"face-yolov8n": folder / "boxes.pt", "depth-anything-v2-small": folder / "depth.safetensors"}
    for name, path in files.items():
        hub.files[extras[name]["source"]] = path.read_bytes()
        user("pull", name)
    job = (*write_model(tmp_path, "sd1"), "--control-net", write_file(tmp_path, "sd1-net"), "--ad-size", 16)
    job += (
        "--control-image",
        "given.png",
        "--preprocessor",
        "depth",
        "--extra-ad-args",
        "input_size=32,confidence=0",
    )
    by_name, by_path = (draw(*job, "--ad-model", a, "--depth-model", b) for a, b in (files, files.values()))
    assert np.array_equal(by_name, by_path)
    user("preprocess", "given.png", "--preprocessor", "depth", "--depth-model", "depth-anything-v2-small")


def test_a_file_in_the_hugging_face_cache_is_not_pulled_again(user, hub):
    snapshot = user.home / ".cache/huggingface/hub/models--Bingsu--adetailer/snapshots" / ("c" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "face_yolov8n.pt").write_bytes(b"a detector")
    user("pull", "face-yolov8n")
    assert not hub.requests and listed(user)["face-yolov8n"]["ready"]


def test_fill_by_name_has_its_makers_guidance(user, hub, draw, tmp_path):
    (fill,) = (m for m in json.loads(user("list", "--json").stdout)["models"] if m["name"] == "flux1-fill")
    flags = write_model(tmp_path, "flux1-fill")
    files = {path.stem: path.read_bytes() for path in flags[1::2]}
    parts = {
        "diffusion model": "dit",
        "text encoder": "encoder",
        "autoencoder": "vae",
        "CLIP-L text encoder": "clip_l",
    }
    hub.files.update({part["source"]: files[parts[part["role"]]] for part in fill["parts"]})
    user("pull", "flux1-fill")
    assert np.array_equal(draw("flux1-fill", *MASKED), draw(*flags, *MASKED, "--guidance", 30))


def test_each_extra_is_for_a_flag_that_exists(user):
    flags = user("run", "--help-all").stdout.split()
    for extra in listed(user).values():
        assert {extra["flag"], extra["flag"] + ","} & set(flags), extra
