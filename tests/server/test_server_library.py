"""gesso serve with the library: what it offers, files that come and go, previews and downloads."""

import json
import shutil
import sys
import threading
from pathlib import Path

import jsonschema_rs
import pytest
from containers import write_safetensors
from lora_files import random_adapter, spell
from server_support import decode, encode, noise, to_file, until
from tiny_models import weights

TESTS = Path(__file__).parent.parent
sys.path.append(str(TESTS / "store"))

from fake_hub import FakeHub  # noqa: E402

DOCUMENT = json.loads((TESTS.parent / "apps/server/apis/openapi.json").read_text())
QUICK = ("-W", 32, "-H", 32, "--steps", 1, "--cfg-scale", 1, "-s", 1, "--backend", "cpu")
PARTS = {
    "dit": "diffusion_models/anima-base-v1.0.safetensors",
    "encoder": "text_encoders/qwen_3_06b_base.safetensors",
    "vae": "vae/qwen_image_vae.safetensors",
}
ANIMA = "circlestone-labs/Anima/split_files/"
DOWNLOAD = "/gesso/v1/download"


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, path))


def write_lora(path, metadata=None):
    adapter = random_adapter("lora", weights("anima", "dit"), r"blocks\.0\.", seed=0)
    return write_safetensors(path, spell(adapter), metadata)


@pytest.fixture
def hub(tiny_models):
    hub = FakeHub()
    hub.files |= {
        ANIMA + key: (tiny_models / f"anima/{p}.safetensors").read_bytes() for p, key in PARTS.items()
    }
    yield hub
    hub.close()


@pytest.fixture
def start(serve, tmp_path, hub):
    env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.endpoint, "no_proxy": "*"}
    return lambda *flags, **options: serve(*flags, *QUICK, env=env, **options)


@pytest.fixture
def models(tmp_path, tiny_models):
    folder = tmp_path / "ComfyUI/models"
    for part, name in (PARTS | {"dit": "diffusion_models/first.safetensors"}).items():
        put(tiny_models / f"anima/{part}.safetensors", folder / name)
    return folder


@pytest.fixture
def library(tmp_path):
    def get(server):
        answer = server.get("/gesso/v1/library")
        jsonschema_rs.validate(DOCUMENT | {"$ref": "#/components/schemas/Library"}, answer.json)
        assert str(tmp_path).encode() not in answer.body
        return answer.json

    return get


def names(entries):
    return [entry["name"] for entry in entries if entry["ready"]]


def offered(server):
    return [model["id"] for model in server.get("/v1/models").json["data"]]


def picture(server, prompt="a cat", **fields):
    answer = server.post("/sdapi/v1/txt2img", {"prompt": prompt, **fields})
    assert answer.status == 200, answer.body
    return decode(answer.json["images"][0]).tobytes()


def test_files_come_and_go(start, library, models, tmp_path, tiny_models, model_flags):
    lora = write_lora(tmp_path / "given/ink.safetensors", {"modelspec.trigger_phrase": "<i>ink"})
    plain = start(*model_flags("anima"), "--lora-model-dir", lora.parent)
    expected = picture(plain, "a cat <lora:ink:1>")
    server = start()
    assert offered(server) == ["first"] and picture(server) == picture(plain) != expected

    second = put(models / "diffusion_models/first.safetensors", models / "checkpoints/second.safetensors")
    put(lora, models / "loras/styles/ink.safetensors")
    put(TESTS / "upscale/data/real-x2.pth", models / "upscale_models/2x.pth")
    assert picture(server, "a cat <lora:ink:1>", model="second") == expected
    assert server.post("/sdcpp/v1/upscale", {"image": encode(noise(4, 4)), "upscaler": "2x"}).status == 200
    native = {"prompt": "a cat", "lora": [{"path": "ink"}]}
    made = server.generate(native)["result"]["images"][0]["b64_json"]
    assert (
        decode(made).tobytes() == decode(plain.generate(native)["result"]["images"][0]["b64_json"]).tobytes()
    )
    assert (
        server.post("/gesso/v1/settings", {"image": made})
        .json["request"]["lora"][0]["path"]
        .startswith("ink")
    )
    assert picture(server, enable_hr=True, hr_upscaler="2x", hr_second_pass_steps=1)
    assert [entry["name"] for entry in server.get("/sdapi/v1/loras").json] == ["ink"]

    put(tiny_models / "klein/dit.safetensors", models / "unet/lone.safetensors")
    (models / "checkpoints/half.safetensors").write_bytes(second.read_bytes()[:5000])
    found = library(server)
    assert names(found["models"]) == offered(server) == ["first", "second"]
    unready = {entry["name"]: entry for entry in found["models"] if not entry["ready"]}
    assert len(unready["lone"]["lacks"]) == 2 and "half.safetensors" in unready["half"]["problem"]
    assert found["loras"][0]["triggers"] == ["<i>ink"] and names(found["upscalers"]) == ["2x"]

    (models / "diffusion_models/first.safetensors").unlink()
    assert offered(server) == ["second"] and picture(server, "a cat <lora:ink:1>") == expected
    assert server.post("/sdapi/v1/txt2img", {"prompt": "a", "model": "first"}).status == 400
    second.unlink()
    assert offered(server) == ["demo"] and picture(server)


def test_a_model_that_is_only_listed_answers_everywhere(start, models):
    for name in ("b", "c", "d", "e"):
        put(models / "diffusion_models/first.safetensors", models / f"unet/{name}.safetensors")
    made = start().post("/sdapi/v1/txt2img", {"prompt": "a", "model": "e"}).json["images"][0]
    server = start()
    assert "loading model" not in server.log()
    assert server.get("/sdcpp/v1/capabilities?model=b").json["model"]["family"] == "anima"
    assert server.post("/sdapi/v1/options", {"sd_model_checkpoint": "c"}).status == 200
    assert server.get("/sdapi/v1/options").json["sd_model_checkpoint"] == "c"
    assert server.post("/v1/images/generations", {"prompt": "a", "model": "d"}).status == 200
    assert server.post("/gesso/v1/settings", {"image": made}).json["request"]["model"] == "e"
    assert server.post("/sdapi/v1/refresh-checkpoints").status == 200


def test_a_named_model_keeps_the_library_to_itself(start, library, models, tmp_path):
    write_lora(models / "loras/ink.safetensors")
    (models / "loras/ink.png").write_bytes(to_file(noise(4, 4)))
    server = start("first")
    found = library(server)
    assert (names(found["models"]), found["loras"], found["can_download"]) == (["first"], [], False)
    assert server.get("/sdapi/v1/loras").json == server.get("/models/loras").json == []
    assert server.post("/sdapi/v1/txt2img", {"prompt": "<lora:ink:1>"}).status == 400
    assert server.get("/gesso/v1/library/preview?list=loras&name=ink").status == 404
    assert server.post(DOWNLOAD, {"name": "anima"}).status == 403
    assert start("-m", "demo", program="sd-server").get("/gesso/v1/library").status == 404

    forge = tmp_path / "forge"
    shutil.move(models / "loras", tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", forge / "models/Lora")
    (forge / "models/Stable-diffusion").mkdir()
    server = start("demo", "--models-dir", forge)
    assert names(library(server)["loras"]) == ["ink"] and offered(server) == ["demo"]
    assert server.get("/models/loras").json == ["ink.safetensors"]


def test_previews_and_what_graphs_see(start, library, models, tmp_path):
    metadata = {"ss_output_name": "ink"}
    write_lora(tmp_path / "disk/ink.safetensors", metadata)
    write_lora(models / "loras/bare.safetensors")
    preview = to_file(noise(4, 4), "JPEG")
    (tmp_path / "disk/ink.preview.jpg").write_bytes(preview)
    (models.parent / "extra_model_paths.yaml").write_text("more:\n  loras: ../disk\n")
    server = start()
    assert {e["name"]: e["preview"] for e in library(server)["loras"]} == {"bare": False, "ink": True}
    answer = server.get("/gesso/v1/library/preview?list=loras&name=ink")
    assert (answer.body, answer.headers["Content-Type"]) == (preview, "image/jpeg")
    for query, status in {"loras&name=bare": 404, "models&name=ink": 404, "loras&name=../ink": 400}.items():
        assert server.get("/gesso/v1/library/preview?list=" + query).status == status
    assert server.get("/models/loras").json == ["bare.safetensors", "ink.safetensors"]
    assert server.get("/view_metadata/loras?filename=ink.safetensors").json == metadata
    for query in ("loras?filename=bare.safetensors", "loras?filename=../../../disk/ink.safetensors", "loras"):
        assert server.get("/view_metadata/" + query).status == 404


def test_a_download_is_followed_cancelled_and_resumed(start, library, hub, tmp_path):
    def ended():
        state = server.get(DOWNLOAD).json
        return state["status"] != "running" and state

    def stall(handler):
        data = hub.files[ANIMA + PARTS["dit"]]
        handler.reply(200, {"Content-Length": len(data)}, data[:50_000])
        released.wait(60)

    released = threading.Event()
    server = start()
    assert names(library(server)["models"]) == ["demo"] and server.get(DOWNLOAD).status == 404
    for name in ("cuda", "me/repository/file.safetensors", "anima:q9", ""):
        assert server.post(DOWNLOAD, {"name": name}).status == 400
    assert hub.requests == []

    hub.faults["storage"].append(stall)
    assert server.post(DOWNLOAD, {"name": "anima"}).status == 202
    until(lambda: server.get(DOWNLOAD).json["done_bytes"] == 50_000)
    assert server.post(DOWNLOAD, {"name": "sd15"}).status == 409 and picture(server)
    assert server.request("DELETE", DOWNLOAD).json["status"] == "cancelled"
    released.set()

    assert server.post(DOWNLOAD, {"name": "anima"}).status == 202
    total = sum(map(len, hub.files.values()))
    assert until(ended) == {
        "name": "anima", "status": "completed", "done_bytes": total, "total_bytes": total, "error": None
    }  # fmt: skip
    found = library(server)
    assert names(found["models"]) == names(found["catalog"]) == ["anima"] and picture(server, model="anima")

    assert server.post(DOWNLOAD, {"name": "sd15"}).status == 202
    assert until(ended)["status"] == "failed" and "v1-5" in library(server)["download"]["error"]


def test_only_who_started_a_download_cancels_it(start, hub, tmp_path):
    released = threading.Event()
    hub.faults["storage"].append(lambda handler: released.wait(60))
    (tmp_path / "keys").write_text("first:key-of-the-first\nsecond:key-of-the-second\n")
    first, second = ({"Authorization": f"Bearer key-of-the-{name}"} for name in ("first", "second"))
    server = start("--api-keys", tmp_path / "keys", "--allow-downloads")
    assert server.post(DOWNLOAD, {"name": "anima"}, first).status == 202
    assert server.request("DELETE", DOWNLOAD, headers=second).status == 403
    assert server.request("DELETE", DOWNLOAD, headers=first).json["status"] == "cancelled"
    released.set()


def test_a_server_that_others_reach_downloads_only_if_told(start):
    """127.1 is the loopback address, in a spelling that the server does not know as that."""
    server = start("--listen-ip", "127.1", "--api-key", "secret")
    key = {"Authorization": "Bearer secret"}
    assert server.get("/gesso/v1/library").status == 401
    assert server.post(DOWNLOAD, {"name": "anima"}, key).status == 403
    server = start("--listen-ip", "127.1", "--api-key", "secret", "--allow-downloads")
    assert server.post(DOWNLOAD, {"name": "anima"}, key).status == 202
