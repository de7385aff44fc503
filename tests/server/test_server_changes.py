"""Files that change under a server, and batches that end early. "pause N" is a command to faulty.c."""

import os
import shutil
from pathlib import Path

import pytest
from containers import write_safetensors
from server_support import decode, until
from tiny_models import weights

TINY = {"prompt": "a fox", "width": 16, "height": 16, "seed": 1}
QUICK = ("--steps", 2, "--cfg-scale", 1, "-W", 16, "-H", 16)


def pixels_of(job):
    return [decode(image["b64_json"]).tobytes() for image in job["result"]["images"]]


@pytest.fixture
def model(tiny_models, tmp_path):
    return shutil.copytree(tiny_models / "anima", tmp_path / "models" / "anima")


@pytest.fixture(scope="module")
def other_dit(tmp_path_factory):
    """The tiny Anima's denoiser with other values."""
    changed = {name: -value if "mlp" in name else value for name, value in weights("anima", "dit").items()}
    return write_safetensors(tmp_path_factory.mktemp("other") / "dit.safetensors", changed)


@pytest.fixture(scope="module")
def other_picture(serve_module, model_flags, other_dit):
    return pixels_of(
        serve_module(*model_flags("anima", dit=other_dit), *QUICK, "--backend", "cpu").generate(TINY)
    )


def rename_onto(source, target):
    os.replace(shutil.copy(source, target.with_suffix(".new")), target)


@pytest.mark.parametrize("replace", [shutil.copyfile, rename_onto])
def test_an_idle_server_opens_a_file_as_it_now_is(serve, model, other_dit, other_picture, replace):
    server = serve(model, *QUICK, "--backend", "cpu")
    assert pixels_of(server.generate(TINY)) != other_picture
    replace(other_dit, model / "dit.safetensors")
    assert pixels_of(server.generate(TINY)) == other_picture


@pytest.mark.parametrize("part", ["dit", "encoder", "vae"])
def test_a_file_that_is_cut_short_fails_requests_until_it_is_whole(serve, model, tiny_models, part):
    server = serve(model, *QUICK, "--backend", "cpu")
    expected, name = pixels_of(server.generate(TINY)), f"{part}.safetensors"
    os.truncate(model / name, 1000)
    for path in ("/sdcpp/v1/img_gen", "/gesso/v1/plan", "/sdapi/v1/txt2img"):
        answer = server.post(path, TINY | {"prompt": "another"})
        assert (answer.status, name in answer.json["error"]) == (500, True)
    shutil.copyfile(tiny_models / "anima" / name, model / name)
    assert pixels_of(server.generate(TINY)) == expected


@pytest.mark.parametrize("threads", [1, 4])
def test_a_busy_server_outlives_a_copy_onto_its_model(serve, model, other_dit, other_picture, threads):
    """The file is emptied in the midst of a step, which reads it through its mapping."""
    server = serve(model, *QUICK, "--backend", "cpu", "-t", threads)
    for _ in range(3):
        url = server.start(TINY | {"width": 256, "height": 256, "sample_params": {"sample_steps": 1000}})
        until(lambda url=url: (server.get(url).json["progress"] or {}).get("step"))
        os.truncate(model / "dit.safetensors", 0)
        job = server.finish(url)
        assert (job["status"], job["result"]) == ("failed", None)
        assert f"'{model / 'dit.safetensors'}'" in job["error"]["message"]
        shutil.copyfile(other_dit, model / "dit.safetensors")
    assert pixels_of(server.generate(TINY)) == other_picture


def pause_at_third(server, path="/sdcpp/v1/img_gen", **fields):
    """Sends a batch of 6, and gives its connection once the third picture has begun."""
    counts = {"batch_count": 6, "batch_size": 6, "n": 6}
    connection = server.send("POST", path, TINY | counts | {"prompt": "pause 3"} | fields)
    until(lambda: (s := server.get("/sdapi/v1/progress").json["state"])["job_no"] == 2 and s["sampling_step"])
    return connection


def go_on(server):
    (Path(server.folder.name) / "go").touch()


@pytest.mark.parametrize("change", ["delete", "overwrite", "replace the model"])
def test_a_batch_keeps_what_it_started_with(serve, model, anima_lora_dir, other_dit, tmp_path, change):
    lora = Path(shutil.copy(anima_lora_dir / "fox.safetensors", tmp_path))
    server = serve(model, *QUICK, "--lora-model-dir", tmp_path, program="faulty")
    fields = {"lora": [{"path": "fox.safetensors"}]}
    expected = pixels_of(server.generate(TINY | fields | {"prompt": "pause 3", "seed": 6}))
    url = server.receive(pause_at_third(server, **fields)).json["poll_url"]
    if change == "delete":
        lora.unlink()
    elif change == "overwrite":
        shutil.copyfile(anima_lora_dir / "styles" / "ink.safetensors", lora)
    else:
        rename_onto(other_dit, model / "dit.safetensors")
    go_on(server)
    assert pixels_of(server.finish(url))[5:] == expected


@pytest.mark.parametrize("path", ["/sdcpp/v1/img_gen", "/sdapi/v1/txt2img", "/v1/images/generations"])
@pytest.mark.parametrize("end", ["cancel", "damage"])
def test_finished_pictures_are_delivered(serve, model, path, end):
    server = serve(model, *QUICK, program="faulty")
    expected = pixels_of(server.generate(TINY | {"prompt": "pause 3", "batch_count": 2}))
    connection = pause_at_third(server, path)
    if end == "cancel":
        server.post("/sdapi/v1/interrupt")
    else:
        os.truncate(model / "vae.safetensors", 0)
        go_on(server)
    answer = server.receive(connection).json
    if "poll_url" in answer:
        job = server.finish(answer["poll_url"])
        assert (job["status"], pixels_of(job)) == ("cancelled" if end == "cancel" else "failed", expected)
    else:
        texts = answer.get("images") or [item["b64_json"] for item in answer["data"]]
        assert [decode(text).tobytes() for text in texts] == expected
        assert answer["warnings"][0].startswith("only 2 of 6 pictures were made: ")


def test_a_server_that_stops_delivers_what_it_has(serve, model):
    server = serve(model, *QUICK, program="faulty")
    connection = pause_at_third(server, "/sdapi/v1/txt2img")
    server.stop()
    assert len(server.receive(connection).json["images"]) == 2


def test_pictures_are_saved_as_they_finish(serve, model, tmp_path):
    server = serve(model, *QUICK, program="faulty")
    folder = Path(server.folder.name) / "outputs"
    server.generate(TINY)
    assert os.listdir(folder) == [".queue"]
    job = server.receive(pause_at_third(server, save=True)).json
    assert sorted(path.name for path in folder.glob("*.png")) == [f"{job['id']}_{i}.png" for i in range(2)]
    go_on(server)
    made = server.finish(job["poll_url"])["result"]["images"]
    saved = serve(model, "--output-dir", folder).get(f"/gesso/v1/saved/{job['id']}").json["images"]
    assert [image["b64_json"] for image in saved] == [image["b64_json"] for image in made]

    answer = server.post("/sdapi/v1/txt2img", TINY | {"save_images": True, "send_images": False}).json
    assert (answer["images"], len(list(folder.glob("*.png")))) == ([], 7)
    assert server.get("/gesso/v1/saved/job_1").status == 404
    unwritable = serve(model, *QUICK, "--output-dir", model / "dit.safetensors").generate(
        TINY | {"save": True}
    )
    not_kept, not_saved = unwritable["warnings"]
    assert (
        pixels_of(unwritable) and "survive a restart" in not_kept and "not saved on the server" in not_saved
    )


def test_refreshing_reads_the_folder_of_models_again(serve, model, tiny_models):
    server = serve("--models-dir", model.parent, *QUICK)

    def refreshed():
        assert server.post("/sdapi/v1/refresh-checkpoints").status == 200
        return [item["title"] for item in server.get("/sdapi/v1/sd-models").json]

    shutil.copytree(tiny_models / "krea2", model.parent / "new")
    (model.parent / "junk.safetensors").write_text("junk")
    assert refreshed() == ["anima", "new"]
    assert (
        "junk.safetensors' is not offered" in server.post("/sdapi/v1/refresh-checkpoints").json["warnings"][0]
    )
    assert server.generate(TINY | {"model": "new"})["status"] == "completed"
    shutil.rmtree(model)
    assert refreshed() == ["new"]
    assert server.generate(TINY)["model"] == "new"
    assert server.get("/sdcpp/v1/capabilities").json["model"]["family"] == "krea2"
    (model.parent / "new").rename(model.parent / "renamed")
    assert refreshed() == ["renamed"]
