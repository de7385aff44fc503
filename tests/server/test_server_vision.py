"""The detailer and the preprocessors over HTTP."""

import sys
from pathlib import Path

import pytest
from PIL import Image
from server_support import decode, encode

sys.path += [
    str(Path(__file__).parent.parent / folder) for folder in ("control", "edit", "families", "vision")
]

from control_models import write_file, write_model  # noqa: E402
from vision_cases import photograph  # noqa: E402
from vision_models import write_all  # noqa: E402

A1111 = {"prompt": "a face", "width": 96, "height": 16, "seed": 3, "steps": 2, "cfg_scale": 1}
FLAGS = (
    "-p",
    "a face",
    "-W",
    96,
    "-H",
    16,
    "-s",
    3,
    "--steps",
    2,
    "--cfg-scale",
    1,
    "--backend",
    "cpu",
    "-t",
    1,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("detectors"))


@pytest.fixture(scope="module")
def controls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controls")
    write_file(folder, "sd1-net").rename(folder / "sd1_Depth.safetensors")
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("sd1"), "sd1")


@pytest.fixture(scope="module")
def server(serve_module, model, folder, controls):
    folders = ("--ad-model-dir", folder, "--control-net-dir", controls)
    return serve_module(
        *model, *folders, "--depth-model", folder / "depth.pth", "--backend", "cpu", program="sd-server"
    )


@pytest.fixture
def drawn(run, model, tmp_path):
    def draw(*flags):
        run("sd-cli", *model, *FLAGS, *flags, "-o", tmp_path / "a.png")
        return Image.open(tmp_path / "a.png").tobytes()

    return draw


def with_units(*arguments):
    return A1111 | {"alwayson_scripts": {"ADetailer": {"args": list(arguments)}}}


def served(server, body, route="txt2img"):
    answer = server.post(f"/sdapi/v1/{route}", body)
    assert answer.status == 200, answer.json
    return decode(answer.json["images"][0]).tobytes()


def test_the_peers_fields(server, folder, drawn):
    args = "input_size=96,confidence=0,max_detections=1,inpaint_width=16,inpaint_height=16"
    body = {"prompt": "a face", "width": 96, "height": 16, "seed": 3, "ad_model": "boxes"}
    body |= {
        "sample_params": {"sample_steps": 2, "guidance": {"txt_cfg": 1}},
        "ad_prompt": "old",
        "extra_ad_args": args,
    }
    picture = decode(server.generate(body)["result"]["images"][0]["b64_json"]).tobytes()
    assert picture == drawn("--ad-model", folder / "boxes.pt", "--ad-prompt", "old", "--extra-ad-args", args)
    assert picture != drawn()


UNIT = {"ad_model": "boxes.pt", "ad_confidence": 0, "ad_mask_k": 1, "ad_mask_filter_method": "Confidence"}


def test_a1111s_units(server, folder, drawn):
    unit = UNIT | {"ad_prompt": "old", "ad_denoising_strength": 0.7, "ad_mask_blur": 2, "ad_cfg_scale": 9}
    unit |= {"ad_use_steps": True, "ad_steps": 3, "ad_use_sampler": True, "ad_sampler": "Heun Karras"}
    args = "confidence=0,max_detections=1,denoising_strength=0.7,mask_blur=2,steps=3"
    args += ",sample_method=heun,scheduler=karras"
    flags = ("--ad-model", folder / "boxes.pt", "--ad-prompt", "old", "--ad-size", 0, "--extra-ad-args", args)
    unused = ({"ad_model": "None"}, UNIT | {"ad_tab_enable": False})
    assert served(server, with_units(True, False, unit, *unused)) == drawn(*flags)
    assert served(server, with_units(False, unit)) == drawn() != drawn(*flags)


def test_skipping_img2img(server):
    photo = photograph((96, 16))
    body = with_units(True, True, UNIT | {"ad_confidence": 1}) | {"init_images": [encode(photo)]}
    assert served(server, body, "img2img") == photo.tobytes()


@pytest.mark.parametrize(
    ("members", "word"),
    [
        ({"ad_model": "mediapipe_face_full"}, "--ad-model-dir"),
        ({"ad_use_checkpoint": True}, "ad_use_checkpoint"),
        ({"ad_controlnet_model": "tile"}, "ad_controlnet_model"),
        ({"ad_inpaint_only_masked": False}, "ad_inpaint_only_masked"),
        ({"ad_confidence": "high"}, "ad_confidence"),
        ({"ad_mask_merge_invert": "Blend"}, "ad_mask_merge_invert"),
        ({"ad_use_steps": True, "ad_steps": 9999}, "steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_unit_cannot_have_is_refused_by_name(server, members, word):
    answer = server.post("/sdapi/v1/txt2img", with_units(UNIT | members))
    assert answer.status == 400 and word in str(answer.json)


def test_a_client_names_no_path(server, folder):
    for name in (str(folder / "boxes.pt"), f"../{folder.name}/boxes.pt"):
        answer = server.post("/sdcpp/v1/img_gen", {"prompt": "a face", "ad_model": name})
        assert answer.status == 400 and "is not in" in answer.json["error"]


def test_the_lists(server):
    assert "boxes.pt" in server.get("/adetailer/v1/ad_model").json["ad_model"]
    assert server.get("/sdapi/v1/scripts").json["txt2img"] == ["controlnet", "adetailer"]
    types = server.get("/controlnet/control_types").json["control_types"]
    assert (types["Depth"]["default_model"], types["Depth"]["default_option"]) == (
        "sd1_Depth",
        "depth_anything_v2",
    )
    assert types["Canny"]["model_list"] == ["None"] and types["All"]["model_list"] == ["None", "sd1_Depth"]


MODULES = {"canny": "canny:3:90", "depth_anything_v2": "depth", "tile_resample": "tile:3"}


@pytest.mark.parametrize("module", MODULES)
def test_detect_gives_the_command_lines_map(server, run, folder, tmp_path, module):
    photo = photograph((60, 48))
    photo.save(tmp_path / "in.png")
    flags = ("--preprocessor", MODULES[module], "--depth-model", folder / "depth.pth", "--backend", "cpu")
    run("gesso", "preprocess", "in.png", *flags, cwd=tmp_path)
    body = {
        "controlnet_module": module,
        "controlnet_input_images": [encode(photo), encode(photograph((20, 10)))],
    }
    body |= {"controlnet_processor_res": 48, "controlnet_threshold_a": 3, "controlnet_threshold_b": 90}
    same, scaled = map(decode, server.post("/controlnet/detect", body).json["images"])
    assert same.tobytes() == Image.open(tmp_path / "output.png").tobytes() and scaled.size == (96, 48)


def test_detect_refuses(server):
    for body, word in (({"controlnet_module": "openpose"}, "openpose"), ({}, "controlnet_input_images")):
        answer = server.post("/controlnet/detect", body)
        assert answer.status == 400 and word in str(answer.json)


def test_a_units_picture_goes_through_depth(server, folder, controls, drawn, tmp_path):
    photograph((96, 16)).save(tmp_path / "in.png")
    unit = {"model": "sd1_Depth", "module": "depth_anything_v2", "image": encode(photograph((96, 16)))}
    flags = ("--control-net", controls / "sd1_Depth.safetensors", "--control-image", tmp_path / "in.png")
    flags += ("--control-strength", 1, "--preprocessor", "depth", "--depth-model", folder / "depth.pth")
    assert served(server, A1111 | {"alwayson_scripts": {"controlnet": {"args": [unit]}}}) == drawn(*flags)
