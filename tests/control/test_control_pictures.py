"""ControlNets, image prompts, inpainting models and regions, against diffusers or their makers' code."""

import json
from dataclasses import replace

import pictures
import pytest
from control_cases import CASES, EXPECTED


def expected(name):
    return pictures.read(EXPECTED / f"{name}.png")


@pytest.mark.parametrize("name", CASES)
def test_picture_agrees_with_its_reference(draw, device, name):
    pictures.assert_close(draw(CASES[name], "--backend", device), expected(name), "f32")


@pytest.mark.parametrize(
    "name",
    [
        "ip-and-net-sdxl",
        "union",
        "control-lora-sd1",
        "union-flux1-pose",
        "fun-2.1-mask",
        "redux",
        "lllite-sdxl",
        "lllite-anima-pyramid",
        "fun-qwen",
        "fooocus",
    ],
)
def test_picture_agrees_at_the_default_precision(draw, device, tmp_path, name):
    picture = draw(CASES[name], "--backend", device, "--precision", "auto")
    report = json.loads((tmp_path / "report.json").read_text())
    pictures.assert_close(picture, expected(name), pictures.path_of(report))


def test_pictures_agree_on_lavapipe(draw, lavapipe, sanitised, tmp_path):
    """In one test, so that they share compiled shaders."""
    if not lavapipe or sanitised:
        pytest.skip("this needs `make lavapipe`, and the optimised build")
    for name in ("ip-and-net-sdxl", "net-flux1-singles"):
        picture = draw(CASES[name], "--backend", "vulkan0", env=lavapipe | {"XDG_CACHE_HOME": str(tmp_path)})
        pictures.assert_close(picture, expected(name), "f32")


@pytest.mark.parametrize(
    "name", ["ip-and-net-sdxl", "net-sd1-mask", "redux", "fun-2.1-window", "lllite-sdxl-odd", "fooocus"]
)
def test_picture_agrees_in_small_buffers(draw, name):
    pictures.assert_close(draw(CASES[name], "--max-buffer", 1), expected(name), "f32")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("net-sd1", "sd1-net-bare"),
        ("net-sd1", "sd1-net-diffusers"),
        ("net-sdxl", "sdxl-net-original"),
        ("ip-sd1", "sd1-ip.bin"),
        ("ip-sdxl-plus", "sdxl-ip-plus.bin"),
    ],
)
def test_other_layouts_of_a_file_give_the_same_picture(draw, name, file):
    (item,) = CASES[name].steering
    picture = draw(replace(CASES[name], steering=(replace(item, file=file),)))
    pictures.assert_close(picture, expected(name), "f32")
