"""Krita AI Diffusion: the graphs that it has sent, its routes, and its own client as an outside program."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from comfy_support import entry_of, node, queue
from PIL import Image

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "tests" / folder) for folder in ("comfy", "control", "edit", "families")]

import krita_cases  # noqa: E402
import pictures  # noqa: E402
from graph_models import KITS, write_tensors  # noqa: E402

PLUGIN = os.environ.get("GESSO_KRITA_PLUGIN")
LEAST_DECIBELS = 50

# Gesso fills a border in its own way, and the add-on for IP-Adapter takes only the published depths.
NOT_DRAWN_BY_COMFYUI = {"klein-expand", "sdxl-expand", "sdxl-fill-without-prompt"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return krita_cases.write_folder(tmp_path_factory.mktemp("krita"))


@pytest.fixture(scope="module")
def server(serve_module, folder):
    return serve_module("--models-dir", folder, "--backend", "cpu", "--precision", "f32")


def paint(server, graph, sent):
    for name, data in sent.items():
        assert server.request("PUT", f"/api/etn/image/{name}", data).status in (200, 201)
    entry = entry_of(server, queue(server, graph))
    assert entry["status"]["status_str"] == "success", entry["status"]
    ((image,),) = (output["images"] for output in entry["outputs"].values())
    assert image["source"] == "http"
    return np.asarray(Image.open(io.BytesIO(server.get(f"/api/etn/image/{image['id']}").body)))


def test_its_graphs_draw_what_comfyui_drew(server, record_property):
    decibels = {}
    for name, graph in krita_cases.recorded().items():
        drawn = paint(server, graph, krita_cases.pictures_of(graph))
        if name in NOT_DRAWN_BY_COMFYUI:
            fill = pictures.read(krita_cases.FOLDER / f"expected/{name.split('-')[0]}-fill.png")
            assert pictures.psnr(drawn[..., 3], fill[..., 3]) >= LEAST_DECIBELS
            assert 10 < pictures.psnr(drawn, fill) < LEAST_DECIBELS
        else:
            decibels[name] = pictures.psnr(drawn, pictures.read(krita_cases.FOLDER / f"expected/{name}.png"))
    record_property("decibels", decibels)
    assert {name: found for name, found in decibels.items() if found < LEAST_DECIBELS} == {}


@pytest.mark.parametrize(
    ("mode", "colour", "level"),
    [
        ("L", 90, 90),
        ("RGB", (10, 20, 30), 10),
        ("RGBA", (10, 20, 30, 40), 40),
        ("RGBA", (10, 20, 30, 255), 255),
    ],
)
def test_a_mask_is_the_alpha_or_else_the_first_channel(server, mode, colour, level):
    Image.new(mode, (4, 4), colour).save(file := io.BytesIO(), "PNG")
    graph = {
        "1": node("ETN_LoadImageCache", id=f"mask{level}"),
        "2": node("MaskToImage", mask=["1", 1]),
        "3": node("ETN_SaveImageCache", images=["2", 0], format="PNG"),
    }
    assert (paint(server, graph, {f"mask{level}": file.getvalue()}) == level).all()


def test_families_come_from_headers(server, folder):
    checkpoints = folder / "models/checkpoints"
    write_tensors(checkpoints / "inpainting.safetensors", KITS["sd1"].files["checkpoints/inpainting"]())
    marked = KITS["sdxl"].files["checkpoints/sdxl"]() | {"v_pred": np.zeros(0, np.float32)}
    write_tensors(checkpoints / "v.safetensors", marked)
    (checkpoints / "broken.safetensors").write_text("no model")
    plain = {"is_inpaint": False}
    assert server.get("/api/etn/model_info/checkpoints").json == {
        "broken.safetensors": plain | {"base_model": "unknown"},
        "inpainting.safetensors": {"base_model": "sd15", "is_inpaint": True},
        "refiner.safetensors": plain | {"base_model": "sdxl-refiner"},
        "sdxl.safetensors": plain | {"base_model": "sdxl", "type": "eps"},
        "v.safetensors": plain | {"base_model": "sdxl", "type": "v-prediction"},
    }
    assert server.get("/api/etn/model_info/diffusion_models?offset=1&limit=8").json == {
        "klein.safetensors": plain | {"base_model": "flux2", "type": "klein-4b"},
        "_meta": {"offset": 1, "count": 1, "total": 2},
    }
    assert (
        server.get("/api/etn/model_info/diffusion_models?limit=1").json["anima.safetensors"]["base_model"]
        == "anima"
    )
    assert server.get("/api/etn/model_info/nothing").status == 400


def test_uploads_and_translation_are_refused(server, folder):
    assert server.get("/api/etn/languages").json == []
    assert b"no translator" in server.get("/api/etn/translate/de/Fuchs").body
    answer = server.request("PUT", "/api/etn/upload/loras/new.safetensors", b"weights")
    assert answer.status == 403 and b"Copy the LoRA" in answer.body
    assert not list(folder.rglob("new.safetensors"))


@pytest.mark.skipif(not PLUGIN, reason="set GESSO_KRITA_PLUGIN as tools/run_krita_client.py says")
def test_its_own_client_paints(server, folder, tmp_path):
    script, canvas = ROOT / "tools/run_krita_client.py", folder / "input/scene.png"
    subprocess.run([sys.executable, script, PLUGIN, server.url, canvas, tmp_path], check=True, timeout=600)
    assert json.loads((tmp_path / "graphs.json").read_text()).keys() == krita_cases.recorded().keys()
    for name in krita_cases.recorded().keys() - NOT_DRAWN_BY_COMFYUI:
        expected = pictures.read(krita_cases.FOLDER / f"expected/{name}.png")
        drawn = pictures.read(tmp_path / f"{name}.png")
        assert pictures.psnr(drawn[..., :3], expected[..., :3]) >= LEAST_DECIBELS, name
