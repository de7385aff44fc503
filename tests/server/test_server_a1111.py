"""Each field that changes A1111's, Forge's or OpenAI's picture is applied, or refused by name."""

import base64
import json
import sys
from pathlib import Path

import pytest
from containers import write_safetensors
from PIL import Image
from server_support import decode, encode, form, noise, to_file

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("families", "edit")]

from family_cases import inversion  # noqa: E402
from family_models import write_model  # noqa: E402

TXT2IMG, IMG2IMG, OPTIONS = (f"/sdapi/v1/{route}" for route in ("txt2img", "img2img", "options"))
BASE = {"prompt": "a (red:1.9) fox", "width": 64, "height": 64, "steps": 3, "cfg_scale": 3, "seed": 7}
BASE |= {"sampler_name": "Euler"}
FLAGS = (
    "-p",
    BASE["prompt"],
    "-W",
    64,
    "-H",
    64,
    "--steps",
    3,
    "--cfg-scale",
    3,
    "-s",
    7,
    "--sampling-method",
    "euler",
)
DEVICE = ("--backend", "cpu", "-t", 1)
HIRES = {"enable_hr": True, "hr_scale": 1, "hr_upscaler": "Latent"}
HIRES_FLAGS = ("--hires", "--hires-scale", 1, "--hires-upscaler", "Latent", "--strength-rule", "steps")
ANCESTRAL = {"sampler_name": "Euler a"}
START = {"init_images": [encode(noise(96, 32))]}
MASKED = START | {"mask": encode(Image.new("L", (96, 32), 200))}


def settings(**values):
    return {"override_settings": values}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    written = {}

    def flags(family):
        if family not in written:
            written[family] = write_model(tmp_path_factory.mktemp(family), family)
        return [*written[family], *DEVICE]

    return flags


@pytest.fixture(scope="module")
def server(serve_module, models):
    return serve_module(*models("sd1"))


def ask(server, body):
    return server.post(IMG2IMG if "init_images" in body else TXT2IMG, BASE | body)


def pixels(server, body):
    answer = ask(server, body)
    assert answer.status == 200, answer.body
    return decode(answer.json["images"][0]).tobytes()


APPLIED = [
    ({}, settings(CLIP_stop_at_last_layers=2), ["--clip-skip", 2]),
    ({}, settings(randn_source="CPU"), ["--rng", "cpu"]),
    ({}, settings(tiling=True), ["--circular"]),
    (
        {},
        settings(always_discard_next_to_last_sigma=True),
        ["--extra-sample-args", "discard_next_to_last_sigma=1"],
    ),
    (
        {"scheduler": "Beta"},
        settings(beta_dist_alpha=2),
        ["--scheduler", "Beta", "--extra-sample-args", "alpha=2"],
    ),
    (ANCESTRAL, {"eta": 0.3}, ["--sampling-method", "euler_a", "--eta", 0.3]),
    (ANCESTRAL, settings(eta_ancestral=0.3, eta_ddim=1), ["--sampling-method", "euler_a", "--eta", 0.3]),
    (
        {"sampler_name": "DDIM"},
        settings(eta_ancestral=0, eta_ddim=0.7),
        ["--sampling-method", "DDIM", "--eta", 0.7],
    ),
    (
        {},
        {"sampler_name": "DPM++ 3M SDE"},
        ["--sampling-method", "dpm++3m_sde_discard", "--scheduler", "exponential"],
    ),
    ({}, {"firstphase_width": 128, "firstphase_height": 64}, ["-W", 128]),
    (HIRES, {"hr_prompt": "a hen"}, [*HIRES_FLAGS, "--hires-prompt", "a hen"]),
    (HIRES, {"hr_negative_prompt": "blur"}, [*HIRES_FLAGS, "--hires-negative-prompt", "blur"]),
    (HIRES, {"hr_sampler_name": "Heun"}, [*HIRES_FLAGS, "--hires-sampling-method", "Heun"]),
    (HIRES, {"hr_scheduler": "Karras"}, [*HIRES_FLAGS, "--hires-scheduler", "karras"]),
    (HIRES, {"hr_cfg": 1}, [*HIRES_FLAGS, "--hires-cfg-scale", 1]),
    (START, {"resize_mode": 0}, ["-i", "start.png", "--image-preprocess", "target=init,mode=stretch"]),
]


@pytest.mark.parametrize(("context", "field", "flags"), APPLIED, ids=lambda value: str(value)[:50])
def test_a_field_gives_the_picture_of_its_flag(server, run, models, tmp_path, context, field, flags):
    noise(96, 32).save(tmp_path / "start.png")
    run("gesso", "run", *models("sd1"), *FLAGS, "--prompt-weights", *flags, cwd=tmp_path)
    assert (
        Image.open(tmp_path / "output.png").tobytes()
        == pixels(server, context | field)
        != pixels(server, context)
    )


def test_the_fields_of_a_mask(server):
    white = MASKED | {"mask": encode(Image.new("L", (96, 32), 255))}
    assert pixels(server, MASKED | {"mask_round": True}) == pixels(server, white) != pixels(server, MASKED)
    half = Image.new("L", (96, 32))
    half.paste(255, (0, 0, 48, 32))
    body = START | {"mask": encode(half)}
    both = pixels(server, body | {"mask_blur_x": 3, "mask_blur_y": 3})
    assert pixels(server, body | {"mask_blur": 3}) == both != pixels(server, body)


def test_distilled_guidance(serve, models):
    flux, body = serve(*models("flux1")), {"width": 16, "height": 16, "steps": 1, "cfg_scale": 1}
    native = {"sample_params": {"guidance": {"distilled_guidance": 1.5}}}
    expected = pixels(
        flux, body | {"prompt": f"a<sd_cpp_extra_args>{json.dumps(native)}</sd_cpp_extra_args>"}
    )
    body["prompt"] = "a"
    assert pixels(flux, body | {"distilled_cfg_scale": 1.5}) == expected != pixels(flux, body)
    assert "hr_distilled_cfg" in ask(flux, body | HIRES | {"hr_distilled_cfg": 1.5}).json["error"]


def test_sdxl_keeps_its_layer_when_no_layer_is_to_be_skipped(serve, models):
    sdxl, body = serve(*models("sdxl")), {"steps": 1}
    usual, first, third = (pixels(sdxl, body | settings(CLIP_stop_at_last_layers=n)) for n in (None, 1, 3))
    assert usual == first != third == pixels(sdxl, body | {"clip_skip": 3})


REFUSED = [
    ({}, {"styles": ["ink"]}),
    ({"seed_resize_from_h": 32}, {"seed_resize_from_w": 32}),
    ({}, {"restore_faces": True}),
    ({}, {"s_churn": 1}),
    ({}, {"s_min_uncond": "1.5"}),
    (ANCESTRAL, {"s_noise": 0.9}),
    ({"refiner_switch_at": 0.8}, {"refiner_checkpoint": "refiner.safetensors"}),
    ({}, {"script_name": "x/y/z plot"}),
    ({}, {"alwayson_scripts": {"ReActor": {"args": [True, {"model": "swap.onnx"}]}}}),
    ({}, {"alwayson_scripts": {"ControlNet": {"args": [{"enabled": False}, {"module": "canny"}]}}}),
    ({}, {"infotext": "a hen\nSteps: 4"}),
    ({}, {"sampler_name": "DPM adaptive"}),
    ({}, {"scheduler": "Align Your Steps 32"}),
    ({}, {"steps": 1001}),
    ({}, {"batch_size": 65}),
    (HIRES, {"hr_checkpoint_name": "other"}),
    (HIRES, {"hr_additional_modules": ["other.safetensors"]}),
    (HIRES | {"hr_resize_y": 64}, {"hr_resize_x": 128}),
    (HIRES, {"firstpass_image": START["init_images"][0]}),
    (START, {"resize_mode": 2}),
    (START, {"resize_mode": 3}),
    (START, {"initial_noise_multiplier": 1.1}),
    ({}, {"init_images": START["init_images"] * 2}),
    (MASKED, {"inpainting_fill": 3}),
    (MASKED, {"mask_blur_x": 8}),
    (MASKED, {"latent_mask": MASKED["mask"]}),
    ({}, settings(sd_model_checkpoint="other.safetensors [31e35c80fc]")),
    ({}, settings(sd_vae="other.safetensors")),
    ({}, settings(forge_additional_modules=["/a/other.safetensors"])),
    ({}, settings(emphasis="No norm")),
    ({}, settings(face_restoration=True)),
    ({}, settings(token_merging_ratio=0.5)),
    ({}, settings(hypertile_enable_unet=True)),
    ({}, settings(sgm_noise_multiplier=True)),
    ({}, settings(sd_noise_schedule="Zero Terminal SNR")),
    ({}, settings(sigma_max=10)),
    ({}, settings(skip_early_cond=0.2)),
    ({}, settings(sd_vae_decode_method="TAESD")),
    ({"scheduler": "Karras"}, settings(rho=5)),
    ({"sampler_name": "UniPC"}, settings(uni_pc_order=2)),
    (ANCESTRAL, settings(eta_noise_seed_delta=31337)),
    (START, settings(img2img_fix_steps=True)),
    (START, settings(img2img_color_correction=True)),
    (HIRES, settings(img2img_extra_noise=0.1)),
]


def test_what_gesso_lacks_is_refused_by_name(server):
    for context, field in REFUSED:
        (name,) = field.get("override_settings", field)
        answer = ask(server, context | field)
        assert answer.status == 400 and name in answer.json["error"], (name, answer.body[:300])


def test_values_that_change_nothing_are_accepted(server):
    model = server.get("/sdapi/v1/sd-models").json[0]["title"]
    fields = {
        "styles": [],
        "subseed": 5,
        "subseed_strength": 0,
        "seed_resize_from_w": -1,
        "eta": 1,
        "s_noise": 0.9,
    }
    fields |= {
        "s_tmax": 0,
        "s_churn": 0.0,
        "refiner_checkpoint": "other",
        "refiner_switch_at": 1,
        "script_name": "",
    }
    fields |= {
        "distilled_cfg_scale": 3.5,
        "hr_prompt": "unused",
        "image_cfg_scale": 1.5,
        "scheduler": "Automatic",
    }
    fields["alwayson_scripts"] = {
        "ControlNet": {"args": [{"enabled": False, "weight": 1}]},
        "ADetailer": {"args": [False, {"ad_model": "face.pt"}]},
    }
    fields |= settings(
        sd_model_checkpoint=f"sd/{model}.safetensors [31e35c80fc]",
        sd_vae="Automatic",
        CLIP_stop_at_last_layers=1,
        eta_noise_seed_delta=31337,
        img2img_fix_steps=True,
        return_grid=False,
    )
    assert pixels(server, fields) == pixels(server, {})
    same = {"hr_prompt": BASE["prompt"], "hr_sampler_name": "k_euler", "hr_scheduler": "Use same scheduler"}
    same |= {
        "hr_cfg": 3,
        "hr_checkpoint_name": "Use same checkpoint",
        "hr_additional_modules": ["Use same choices"],
    }
    assert pixels(server, HIRES | same) == pixels(server, HIRES)


def test_options_last_until_a_request_overrides_them(serve, server, models):
    own = serve(*models("sd1"))
    answer = own.post(OPTIONS, {"CLIP_stop_at_last_layers": 2, "gradio_theme": "dark"})
    assert answer.json == {"warnings": ["the option 'gradio_theme' has no meaning in Gesso"]}
    for bad in (
        {"eta_noise_seed_delta": 1},
        {"CLIP_stop_at_last_layers": "two"},
        {"sd_model_checkpoint": "other"},
    ):
        assert next(iter(bad)) in own.post(OPTIONS, bad).json["error"]
    assert own.get(OPTIONS).json["CLIP_stop_at_last_layers"] == 2
    assert pixels(own, {}) == pixels(server, {"clip_skip": 2})
    assert pixels(own, settings(CLIP_stop_at_last_layers=1)) == pixels(server, {})


def test_brackets_are_weights_with_any_model(serve, model_flags):
    krea2, small = serve(*model_flags("krea2"), *DEVICE), {"width": 16, "height": 16, "steps": 1}
    plain, weighted = (pixels(krea2, small | {"prompt": text}) for text in ("a red fox", "(a red fox:1)"))
    as_text = pixels(krea2, small | {"prompt": "(a red fox:1)"} | settings(emphasis="None"))
    assert plain == weighted != as_text


def test_an_empty_prompt_makes_a_picture_and_a_warning(server):
    size, image = {"size": "64x64", "steps": 1}, ("image", to_file(noise(64, 64)))
    for answer in (
        ask(server, {"prompt": ""}),
        server.post("/v1/images/generations", size | {"prompt": ""}),
        server.post("/v1/images/edits", *form([("prompt", ""), ("steps", 1), image])),
    ):
        assert (answer.status, answer.json["warnings"]) == (200, ["the prompt is empty"])
    absent = server.post(TXT2IMG, {key: value for key, value in BASE.items() if key != "prompt"}).json
    assert decode(absent["images"][0]).tobytes() == pixels(server, {"prompt": ""})
    assert json.loads(absent["info"])["prompt"] == ""


def test_every_listed_sampler_and_scheduler_works_on_every_api(server):
    samplers = [item["name"] for item in server.get("/sdapi/v1/samplers").json]
    labels = [item["label"] for item in server.get("/sdapi/v1/schedulers").json]
    assert {"DPM++ SDE", "DPM++ 3M SDE", "UniPC", "Euler a", "euler"} <= set(samplers) and "Karras" in labels
    for sampling in [
        *({"sample_method": name} for name in samplers),
        *({"scheduler": name} for name in labels),
    ]:
        answer = server.post("/gesso/v1/plan", {"width": 64, "height": 64, "sample_params": sampling})
        assert answer.status == 200 or "is for flow models" in answer.json["error"]
    plain = {"prompt": "a fox", "seed": 7, "steps": 3, "cfg_scale": 3}
    expected = pixels(server, plain | {"sampler_name": "dpmpp_2m", "scheduler": "karras"})
    answer = server.post("/v1/images/generations", plain | {"size": "64x64", "sampler": "DPM++ 2M Karras"})
    sampling = {"sample_steps": 3, "sample_method": "DPM++ 2M", "guidance": {"txt_cfg": 3}}
    job = server.generate(plain | {"width": 64, "height": 64, "sample_params": sampling})
    for image in (answer.json["data"][0], job["result"]["images"][0]):
        assert decode(image["b64_json"]).tobytes() == expected


def test_the_fields_of_openai(server):
    for name, value in (
        ("quality", "hd"),
        ("style", "natural"),
        ("size", "large"),
        ("background", "transparent"),
    ):
        answer = server.post(
            "/v1/images/generations", {"prompt": "a", "size": "64x64", "steps": 1, name: value}
        )
        assert answer.status == 400 and name in answer.json["error"]["message"]


def test_embeddings_are_listed_by_whether_they_suit(serve, models, tmp_path):
    for name, family in (("ink", "sd1"), ("xl/wash", "sdxl")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_safetensors(tmp_path / f"{name}.safetensors", inversion(family))
    (tmp_path / "junk.pt").write_text("junk")
    for family, suiting, other in (("sd1", "ink", "wash"), ("sdxl", "wash", "ink")):
        lists = serve(*models(family), "--embd-dir", tmp_path).get("/sdapi/v1/embeddings").json
        assert (list(lists["loaded"]), set(lists["skipped"])) == ([suiting], {other, "junk"})
        assert lists["loaded"][suiting]["vectors"] == 3


def test_a_picture_with_a_tag_and_a_list_repeats(serve, run, model_flags, anima_lora_dir, tmp_path):
    """Two of the LoRAs have one name."""
    (tmp_path / "sub").mkdir()
    (tmp_path / "x.safetensors").symlink_to(anima_lora_dir / "fox.safetensors")
    (tmp_path / "sub" / "x.safetensors").symlink_to(anima_lora_dir / "styles" / "ink.safetensors")
    flags = [*model_flags("anima"), *DEVICE, "--lora-model-dir", tmp_path]
    server, small = serve(*flags), {"width": 16, "height": 16, "steps": 2, "tiling": True}
    assert [item["name"] for item in server.get("/sdapi/v1/loras").json] == ["sub/x", "x"]
    listed = {"lora": [{"path": "sub/x.safetensors", "multiplier": 0.5, "encoder_multiplier": 0.25}]}
    text = ask(server, small | listed | {"prompt": "a fox<lora:x:1>"}).json["images"][0]
    expected = decode(text).tobytes()
    assert expected == pixels(server, small | {"prompt": "a fox<lora:sub/x:0.25:0.5><lora:x:1>"})
    assert expected != pixels(server, small | {"prompt": "a fox<lora:x:1>"})

    request = server.post("/gesso/v1/settings", {"image": text}).json["request"]
    assert listed["lora"][0] in request["lora"]
    assert decode(server.generate(request)["result"]["images"][0]["b64_json"]).tobytes() == expected
    (tmp_path / "saved.png").write_bytes(base64.b64decode(text))
    run("gesso", "run", *flags, "--from", "saved.png", cwd=tmp_path)
    assert Image.open(tmp_path / "output.png").tobytes() == expected


def test_a_tag_in_a_comment_is_not_a_tag(server):
    assert pixels(server, {"prompt": "a fox # <lora:absent:1>\nred"}) == pixels(
        server, {"prompt": "a fox \nred"}
    )
    assert (
        "absent" in ask(server, {"prompt": "a fox # <lora:absent:1>", "prompt_weights": False}).json["error"]
    )
