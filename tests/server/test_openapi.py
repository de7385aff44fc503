"""/openapi.json is true to the server: schemathesis makes valid and invalid requests from it, and
checks each answer's status, type and shape against it."""

import json
import os
import re
from pathlib import Path

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies
from schemathesis import GenerationMode, checks
from server_support import PATIENCE, encode, noise, to_file, until

SOURCE = Path(__file__).parents[2] / "apps" / "server" / "apis"
UPSCALERS = Path(__file__).parents[1] / "upscale" / "data"
DOCUMENT = json.loads((SOURCE / "openapi.json").read_text())
OPERATIONS = [(method.upper(), path) for path, item in DOCUMENT["paths"].items() for method in item]
WITH_INPUT = [
    (m, p) for m, p in OPERATIONS if {"parameters", "requestBody"} & set(DOCUMENT["paths"][p][m.lower()])
]
PICTURES = [encode(noise(16, 16, 1)), "data:image/png;base64," + encode(noise(9, 20, 2))]
EXAMPLES = int(os.environ.get("GESSO_API_EXAMPLES", 6))  # of each operation, valid and invalid

# Valid values above these would only cost time.
CAPS = {
    **dict.fromkeys(["width", "height", "target_width", "target_height", "hr_resize_x", "hr_resize_y"], 16),
    **dict.fromkeys(["steps", "sample_steps", "num_inference_steps", "hr_steps", "hr_second_pass_steps"], 2),
    **dict.fromkeys(
        ["n", "controlnet_processor_res", "n_iter", "batch_size", "batch_count", "scale", "hr_scale"], 2
    ),
}


@pytest.fixture(scope="module")
def server(serve_module, model_flags, anima_lora_dir):
    folders = ("--lora-model-dir", anima_lora_dir, "--hires-upscalers-dir", UPSCALERS)
    folders += ("--control-net-dir", UPSCALERS, "--ad-model-dir", UPSCALERS)
    return serve_module(*model_flags("anima"), "-W", 16, "-H", 16, "--steps", 1, "--cfg-scale", 1, *folders)


@pytest.fixture(scope="module")
def schema(server):
    schemathesis.openapi.format("picture", strategies.sampled_from(PICTURES))
    loaded = schemathesis.openapi.from_dict(server.get("/openapi.json").json)
    loaded.config.update(base_url=server.url)
    return loaded


def send(case):
    answer = case.call(timeout=PATIENCE, allow_redirects=False)
    conformance = [
        checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    case.validate_response(answer, checks=conformance)
    return answer


def capped(value, cap=None):
    if isinstance(value, dict):
        return {key: capped(member, CAPS.get(key)) for key, member in value.items()}
    return min(value, cap) if cap and isinstance(value, int | float) else value


def test_the_served_file_is_valid(server, schema):
    assert server.get("/openapi.json").json["paths"] == DOCUMENT["paths"]
    schema.validate()


def test_the_file_has_exactly_the_routes_of_the_source():
    source = "".join(path.read_text() for path in SOURCE.glob("*.c"))
    documented = [(method, re.sub(r"{\w+}", "*", path)) for method, path in OPERATIONS]
    assert sorted(documented) == sorted(re.findall(r'{"([A-Z]+)", "(/[^"]*)",', source))


def test_every_route_succeeds_as_described(server, schema):
    """Generated requests are often refused, so they alone would leave some answers unchecked."""
    cat = {"prompt": "a cat"}
    job = server.generate(cat | {"save": True})
    form = {"body": cat | {"image": to_file(noise(16, 16))}, "media_type": "multipart/form-data"}
    gallery, saved = "/gesso/v1/gallery", f"{job['id']}_0.png"

    def add():
        return server.post(f"{gallery}/add", {"image": PICTURES[0]}).json["name"]

    needs = {
        "/page/{name}": {"path_parameters": {"name": "main.js"}},
        "/gesso/v1/settings": {"body": {"image": job["result"]["images"][0]["b64_json"]}},
        "/sdcpp/v1/jobs/{id}": {"path_parameters": {"id": job["id"]}},
        "/sdcpp/v1/jobs/{id}/cancel": {"path_parameters": {"id": job["id"]}},
        "/gesso/v1/saved/{id}": {"path_parameters": {"id": job["id"]}},
        "/gesso/v1/library/preview": {"query": {"list": "loras", "name": "fox"}},
        "/gesso/v1/queue/{id}/move": {"path_parameters": {"id": job["id"]}, "body": {"place": 0}},
        **{f"{gallery}/{end}": {"query": {"name": saved}} for end in ("picture", "thumbnail")},
        **{f"{gallery}/{end}": {"body": {"names": [saved]}} for end in ("star", "export")},
        f"{gallery}/delete": {"body": {"names": [add()]}},
        f"{gallery}/undelete": {"body": server.post(f"{gallery}/delete", {"names": [add()]}).json},
        f"{gallery}/add": {"body": {"image": PICTURES[0]}},
        "/sdcpp/v1/upscale": {"body": {"image": encode(noise(4, 4)), "upscaler": "real-x2"}},
        "/controlnet/detect": {"body": {"controlnet_module": "canny", "controlnet_input_images": PICTURES}},
        "/v1/images/edits": form,
        "/sdapi/v1/img2img": {"body": cat | {"init_images": PICTURES[:1]}},
    }
    for method, path in OPERATIONS:
        operation = schema[path][method]
        answer = send(operation.Case(**needs.get(path, {"body": cat} if operation.body else {})))
        is_refused = path.endswith(("vid_gen", "library/preview", "download"))  # see test_server_library.py
        assert answer.status_code // 100 == (4 if is_refused else 2), answer.text


def test_an_unfinished_job_is_as_described(server, schema):
    long = {"prompt": "a cat", "width": 128, "height": 128, "batch_count": 8, "preview": "proj"}
    urls = [server.start(long | {"sample_params": {"sample_steps": 100}}) for _ in range(2)]
    running, queued = ({"id": url.split("/")[-1]} for url in urls)

    def ask(method, path, job=None):
        return send(schema[path][method].Case(path_parameters=job)).json()

    until(lambda: ask("GET", "/sdcpp/v1/jobs/{id}", running)["preview"])
    assert ask("GET", "/sdapi/v1/progress")["progress"] > 0
    assert ask("GET", "/sdcpp/v1/jobs/{id}", queued)["status"] == "queued"
    assert ask("POST", "/sdcpp/v1/jobs/{id}/cancel", queued)["error"]
    assert ask("POST", "/sdcpp/v1/jobs/{id}/cancel", running)["cancel_requested"]


@pytest.mark.parametrize(("method", "path"), WITH_INPUT)
def test_generated_requests(schema, method, path):
    operation = schema[path][method]
    for mode in GenerationMode if operation.body else [GenerationMode.POSITIVE]:

        @hypothesis.seed(1)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(mode))
        def check(case):
            case.body = capped(case.body)
            send(case)

        check()


def test_the_table_of_options_completes_the_schemas(server):
    schemas = server.get("/openapi.json").json["components"]["schemas"]
    native, img2img = schemas["Request"]["properties"], schemas["Img2Img"]["allOf"][1]["properties"]
    assert (
        native["clip_skip"]["type"] == schemas["A1111Request"]["properties"]["clip_skip"]["type"] == "integer"
    )
    assert schemas["Sampling"]["properties"]["guidance"]["properties"]["txt_cfg"]["minimum"] == 0
    assert native["mask_blur"]["maximum"] == img2img["mask_blur"]["maximum"] == 1024
    assert server.post("/gesso/v1/plan", {"mask_blur": 1024}).status == 200
    assert server.post("/gesso/v1/plan", {"mask_blur": 1025}).status == 400
