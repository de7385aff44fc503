"""The `openai` and `webuiapi` packages, and the calls that other clients of sd-server are known to make.

A picture is right if the native API gives the same one for the fields that the client meant.
"""

import contextlib
import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import requests
import webuiapi
from PIL import Image
from server_support import PATIENCE, decode, encode, noise, to_file, until

PROMPT = "a lovely cat"
SMALL = {"prompt": PROMPT, "width": 32, "height": 16}
ENDLESS = {"prompt": PROMPT, "width": 192, "height": 192, "steps": 100, "batch_size": 8}
START = noise(32, 16, 1)
OTHER = noise(16, 32, 2)
LEFT = Image.new("L", START.size)
LEFT.paste(255, (0, 0, 16, 16))
FOX = [{"path": "fox.safetensors", "multiplier": 0.5}]


@pytest.fixture(scope="module")
def server(serve_module, model_flags, anima_lora_dir):
    flags = ("--steps", 2, "--cfg-scale", 1, "--lora-model-dir", anima_lora_dir)
    return serve_module(*model_flags("anima"), *flags, program="sd-server")


@pytest.fixture(scope="module")
def call(server):
    """call("GET /path") or call("POST /path", json=...) gives the JSON of an answer that has `status`."""

    def request(route, status=200, **options):
        method, path = route.split()
        answer = requests.request(method, server.url + path, timeout=PATIENCE, **options)
        assert answer.status_code == status, answer.text
        return (
            answer.json() if answer.headers.get("Content-Type", "").startswith("application/json") else None
        )

    return request


@pytest.fixture(scope="module")
def native(server):
    """The native API's picture of SMALL with these fields. The seed is 42 unless given."""

    @functools.cache
    def picture(body):
        job = server.generate(json.loads(body))
        assert job["status"] == "completed", job
        return job["result"]["images"][0]["b64_json"]

    return lambda **fields: picture(json.dumps(SMALL | fields))


@pytest.fixture(scope="module")
def klein(serve_module, model_flags):
    """`gesso serve`, with the one family that takes references."""
    return serve_module(*model_flags("klein"), "--steps", 1, "-s", 42)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")


@pytest.fixture(scope="module")
def klein_client(client, klein):
    return client.with_options(base_url=f"{klein.url}/v1")


@pytest.fixture(scope="module")
def webui(server):
    return webuiapi.WebUIApi(port=server.port, steps=2)


def pixels(picture):
    return np.asarray((decode(picture) if isinstance(picture, str) else picture).convert("RGB"))


def same(one, other):
    return np.array_equal(pixels(one), pixels(other))


def only_left_changed(picture):
    changed = (pixels(picture) != pixels(START)).any(axis=2)
    return changed[:, :16].mean() > 0.9 and not changed[:, 16:].any()


def png(picture, name="picture.png"):
    return name, to_file(picture), "image/png"


def with_extra_args(**fields):
    return f"{PROMPT}<sd_cpp_extra_args>{json.dumps(fields)}</sd_cpp_extra_args>"


@contextlib.contextmanager
def generating(call):
    """Runs a txt2img that is far too long, gives its progress once it has made a step, and interrupts it."""

    def stepped():
        progress = call("GET /sdapi/v1/progress")
        return progress if progress["state"]["sampling_step"] > 0 else None

    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(call, "POST /sdapi/v1/txt2img", json=ENDLESS)
        try:
            yield until(stepped)
        finally:
            call("POST /sdapi/v1/interrupt")
        assert len(answer.result()["images"]) < ENDLESS["batch_size"]


# ---- openai ----


def test_openai_lists_models(client):
    assert [(m.id, m.object, m.owned_by) for m in client.models.list()] == [
        ("sd-cpp-local", "model", "local")
    ]


def test_openai_generates(client, native):
    unused = {"model": "gpt-image-1", "quality": "high", "style": "vivid", "background": "auto", "user": "u"}
    answer = client.images.generate(prompt=PROMPT, size="32x16", n=2, extra_body={"seed": 7}, **unused)
    assert [item.url for item in answer.data] == [None, None]
    assert same(answer.data[0].b64_json, native(seed=7))
    assert same(answer.data[1].b64_json, native(seed=8))
    assert not same(answer.data[0].b64_json, answer.data[1].b64_json)


@pytest.mark.parametrize("kind", ["jpeg", "webp"])
def test_openai_chooses_a_format(client, kind):
    answer = client.images.generate(prompt=PROMPT, size="32x16", output_format=kind, output_compression=80)
    picture = decode(answer.data[0].b64_json)
    assert (answer.output_format, picture.format.lower(), picture.size) == (kind, kind, (32, 16))


def test_openai_edits_by_reference(klein, klein_client):
    answer = klein_client.images.edit(prompt=PROMPT, image=[png(START), png(OTHER, '<b>"a"\nb.png')])
    job = klein.generate(SMALL | {"ref_images": [encode(START), encode(OTHER)]})
    assert same(answer.data[0].b64_json, job["result"]["images"][0]["b64_json"])


def test_openai_repaints_where_the_mask_is_clear(client):
    mask = Image.new("RGBA", START.size, "white")
    mask.paste((0, 0, 0, 0), (0, 0, 16, 16))
    answer = client.images.edit(prompt=PROMPT, image=png(START), mask=png(mask))
    assert only_left_changed(answer.data[0].b64_json)


def test_openai_is_refused_with_a_status_that_it_does_not_repeat(client, klein_client):
    """sd-server's error is a string, which this package leaves out of its exception's message."""
    with pytest.raises(openai.BadRequestError) as refusal:
        client.images.edit(prompt=PROMPT, image=("cat.png", b"not a picture", "image/png"))
    assert "image" in refusal.value.body
    with pytest.raises(openai.BadRequestError, match="stream"):
        klein_client.images.generate(prompt=PROMPT, stream=True, partial_images=1)


# ---- webuiapi ----


def test_webuiapi_lists(webui):
    assert webui.util_get_model_names() == [webui.util_get_current_model()] == ["dit"]
    assert {"euler", "euler_a"} <= set(webui.util_get_sampler_names())
    assert "karras" in webui.util_get_scheduler_names()
    assert [lora["name"] for lora in webui.get_loras()] == ["fox", "ink"]
    assert "Lanczos" in [upscaler["name"] for upscaler in webui.get_upscalers()]
    assert webui.get_scripts() == {"txt2img": [], "img2img": []}
    webui.util_set_model("dit")
    webui.util_wait_for_ready(check_interval=0.01)


def test_webuiapi_generates_with_its_defaults(server, native):
    result = webuiapi.WebUIApi(port=server.port).txt2img(**SMALL)
    sampling = {"sample_steps": 20, "sample_method": "euler_a", "guidance": {"txt_cfg": 7}}
    assert same(result.image, native(seed=result.info["seed"], sample_params=sampling))


def test_webuiapi_repeats_and_makes_a_second_pass(webui, native):
    hires = {"enable_hr": True, "hr_scale": 2, "hr_second_pass_steps": 1}
    result = webui.txt2img(**SMALL, **hires, n_iter=2, seed=5, cfg_scale=1, sampler_name="Euler")
    assert result.info["all_seeds"] == [5, 6]
    assert [picture.size for picture in result.images] == [(64, 32)] * 2
    assert same(result.images[1], native(seed=6, hires={"enabled": True, "scale": 2, "steps": 1}))


def test_webuiapi_edits(webui, native):
    common = SMALL | {"images": [START], "seed": 42, "cfg_scale": 1, "sampler_name": "Euler"}
    varied = webui.img2img(**common, denoising_strength=0.4)
    assert same(varied.image, native(init_image=encode(START), strength=0.4))
    assert only_left_changed(webui.img2img(**common, mask_image=LEFT, mask_blur=0).image)


# ---- The calls of other clients ----


def test_web_page_of_sd_server(call):
    capabilities = call("GET /sdcpp/v1/capabilities")
    assert capabilities["features"]["cancel_generating"] is True
    assert capabilities["limits"]["max_queue_size"] == 64
    body = capabilities["defaults"] | ENDLESS | {"batch_count": 8}
    body["sample_params"]["sample_steps"] = 100
    url = call("POST /sdcpp/v1/img_gen", 202, json=body)["poll_url"]
    until(lambda: call(f"GET {url}")["status"] == "generating")
    call(f"POST {url}/cancel")
    assert until(lambda: call(f"GET {url}")["error"])["code"] == "cancelled"


def test_klein_paint_finds_the_server_ready(call):
    assert call("GET /sdcpp/v1/capabilities")["model"]["stem"] == "dit"


def test_sd_cpp_webui(call, native):
    assert call("GET /sdapi/v1/loras")[0]["path"] == FOX[0]["path"]
    body = SMALL | {"seed": 42, "lora": FOX}
    assert same(call("POST /sdapi/v1/txt2img", json=body)["images"][0], native(lora=FOX))
    varied = call("POST /sdapi/v1/img2img", json=body | {"init_images": [encode(START)]})
    assert same(varied["images"][0], native(lora=FOX, init_image=encode(START)))
    prompt = with_extra_args(seed=3, steps=2, cfg_scale=1, sampler_name="euler")
    edited = call("POST /v1/images/edits", data={"prompt": prompt}, files={"image[]": png(START)})
    assert same(edited["data"][0]["b64_json"], native(seed=3, init_image=encode(START)))


def test_sd_cpp_webui_polls_during_a_generation(call):
    with generating(call):
        assert call("GET /sdapi/v1/sd-models")[0]["title"] == "dit"
        assert call("GET /sdapi/v1/options")["sd_model_checkpoint"] == "dit"
        assert call("GET /v1/models")["data"][0]["id"] == "sd-cpp-local"
        assert call("GET /sdapi/v1/progress")["state"]["job_count"] > 0


def test_later_sd_cpp_webui(call, native):
    meant = {"lora": FOX, "hires": {"enabled": True, "scale": 2, "steps": 1}}
    tiling = {"enabled": True, "tile_size_w": 256, "tile_size_h": 256}
    unused = {"preview": "proj", "vae_tiling_params": tiling, "ref_image_args": "", "cache_mode": "disabled"}
    assert same(native(**meant, **unused, scm_policy_dynamic=True), native(**meant))


def test_lemonade(call, native):
    call("GET /")
    sampling = {"sample_steps": 3, "sample_method": "heun", "flow_shift": 1.5, "guidance": {"txt_cfg": 2}}
    fields = {"prompt": with_extra_args(seed=9, sample_params=sampling), "size": "32x16", "n": 1}
    made = call("POST /v1/images/generations", json=fields)
    assert same(made["data"][0]["b64_json"], native(seed=9, sample_params=sampling))
    edited = call("POST /v1/images/edits", data=fields, files={"image[]": png(START), "mask": png(LEFT)})
    assert only_left_changed(edited["data"][0]["b64_json"])


def test_llama_swap(call, native):
    assert call("GET /health")["status"] == "ok"
    assert len(call("GET /sdapi/v1/loras?model=alias")) == 2
    body = SMALL | {"model": "alias", "size": "32x16", "seed": 42}
    assert same(call("POST /v1/images/generations", json=body)["data"][0]["b64_json"], native())
    assert same(call("POST /sdapi/v1/txt2img", json=body)["images"][0], native())
    varied = call("POST /sdapi/v1/img2img", json=body | {"init_images": [encode(START)]})
    assert same(varied["images"][0], native(init_image=encode(START)))


def test_open_webui_as_openai(call, native):
    token = {"headers": {"Authorization": "Bearer anything"}, "params": {"api-version": "2025-04-01"}}
    fields = {"model": "dall-e-2", "prompt": PROMPT, "n": 1, "size": "32x16", "response_format": "b64_json"}
    (item,) = call("POST /v1/images/generations", json=fields, **token)["data"]
    assert "url" not in item and same(item["b64_json"], native())
    for name in ("image", "image[]"):
        (item,) = call("POST /v1/images/edits", data=fields, files={name: png(OTHER)}, **token)["data"]
        assert same(item["b64_json"], native(init_image=encode(OTHER)))


def test_open_webui_as_automatic1111(call, native):
    (model,) = call("GET /sdapi/v1/sd-models")
    assert model["model_name"] == "dit"
    options = call("GET /sdapi/v1/options") | {"sd_model_checkpoint": model["title"]}
    call("POST /sdapi/v1/options", json=options)
    answer = call("POST /sdapi/v1/txt2img", json=SMALL | {"batch_size": 1, "steps": 2})
    assert same(answer["images"][0], native(seed=json.loads(answer["info"])["seed"]))


def test_sillytavern_as_sd_cpp(call, native):
    call("OPTIONS /v1/images/generations", 204)
    body = SMALL | {"model": call("GET /v1/models")["data"][0]["id"], "seed": 42, "clip_skip": 1}
    assert same(call("POST /sdapi/v1/txt2img", json=body)["images"][0], native())


def test_sillytavern_as_automatic1111(call, native):
    def names(route):
        return [item["name"] for item in call(f"GET /sdapi/v1/{route}")]

    assert call("GET /sdapi/v1/options")["sd_model_checkpoint"] == call("GET /sdapi/v1/sd-models")[0]["title"]
    assert "Lanczos" in names("upscalers") and "Latent" in names("latent-upscale-modes")
    assert call("GET /sdapi/v1/sd-vae") == []
    call("POST /sdapi/v1/interrupt")  # while idle, it must not touch the next job
    idle = call("GET /sdapi/v1/progress")
    assert (idle["progress"], idle["state"]["job_count"]) == (0, 0)
    body = SMALL | {"sampler_name": names("samplers")[0], "scheduler": names("schedulers")[0], "seed": 42}
    assert same(call("POST /sdapi/v1/txt2img", json=body)["images"][0], native())


def test_gimp_plugins(call, native):
    assert "heun" in call("GET /sdcpp/v1/capabilities")["samplers"]
    body = SMALL | {"sampler_name": "heun", "seed": 42}
    made = call("POST /sdapi/v1/txt2img", json=body)["images"][0]
    assert same(made, native(sample_params={"sample_method": "heun"}))
    varied = call("POST /sdapi/v1/img2img", json=body | {"init_images": [made]})["images"][0]
    assert same(varied, native(sample_params={"sample_method": "heun"}, init_image=made))


def test_stable_gimpfusion(call, native):
    assert call("GET /sdapi/v1/options")["sd_model_checkpoint"] == call("GET /sdapi/v1/sd-models")[0]["title"]
    call("GET /controlnet/model_list", 404)
    assert same(call("POST /sdapi/v1/txt2img", json=SMALL | {"seed": 42})["images"][0], native())
    masked = {"init_images": [encode(START)], "mask": encode(LEFT), "mask_blur": 0}
    assert only_left_changed(call("POST /sdapi/v1/img2img", json=SMALL | masked)["images"][0])


def test_cyanic_sd(call):
    for route in ("options", "sd-models", "samplers", "upscalers", "loras"):
        assert call(f"GET /sdapi/v1/{route}")
    for route in ("sd-vae", "hypernetworks", "prompt-styles", "face-restorers"):
        assert call(f"GET /sdapi/v1/{route}") == []
    assert call("GET /sdapi/v1/embeddings")["loaded"] == {}
    assert call("GET /sdapi/v1/scripts")["txt2img"] == []
    call("GET /controlnet/version", 404)
    call("POST /sdapi/v1/extra-single-image", 404, json={"image": encode(START)})
    with generating(call) as progress:
        assert 0 < progress["progress"] < 1 and progress["state"]["sampling_steps"] == 100
    right = Image.eval(LEFT, lambda value: 255 - value)
    masked = {"init_images": [encode(START)], "mask": encode(right), "mask_blur": 0}
    answer = call("POST /sdapi/v1/img2img", json=SMALL | masked | {"inpainting_mask_invert": 1})
    assert only_left_changed(answer["images"][0])
