"""gesso run --workflow and gesso plan --workflow, held to the server's pictures."""

import json

import pytest
from comfy_support import entry_of, graph, node, picture_of, queue
from gesso import Error, run_comfy_workflow
from PIL import Image


@pytest.fixture
def gesso(run, comfyui, tmp_path):
    def run_graph(command, prompt, *flags, **options):
        (tmp_path / "graph.json").write_text(json.dumps(prompt))
        flags = ("--workflow", "graph.json", "--models-dir", comfyui, *flags)
        return run("gesso", command, *flags, cwd=tmp_path, **options)

    return run_graph


def pixels(path):
    return Image.open(path).tobytes()


def test_a_workflow_and_its_picture_give_the_servers_picture(gesso, run, serve, comfyui, tmp_path):
    server = serve("--models-dir", comfyui / "models")
    expected = [picture_of(server, entry_of(server, queue(server, graph(seed)))).tobytes() for seed in (1, 2)]
    assert json.loads(gesso("run", graph(1), "--json").stdout)["files"] == ["fox_00001_.png"]
    gesso("run", graph(1), "--set", "6.seed=2")
    assert [pixels(tmp_path / f"fox_0000{i}_.png") for i in (1, 2)] == expected
    run("gesso", "run", "--from", "fox_00002_.png", "--models-dir", comfyui, "-o", "a/b.png", cwd=tmp_path)
    assert pixels(tmp_path / "a/b.png") == expected[1] != expected[0]
    assert not (comfyui / "output").exists()


def test_previews_are_saved_if_nothing_else_is(gesso, tmp_path):
    gesso("run", graph(save="PreviewImage"), "-o", "only.png")
    gesso("run", graph() | {"9": node("PreviewImage", images=["7", 0])}, "--output-dir", "both")
    assert [pixels(path) for path in (tmp_path / "both").iterdir()] == [pixels(tmp_path / "only.png")]


def test_a_plan_has_the_memory(gesso, tmp_path):
    small, large = (json.loads(gesso("plan", graph(side=side), "--json").stdout) for side in (64, 1024))
    assert 0 < small["host"]["planned_bytes"] < large["host"]["planned_bytes"]
    assert "Host memory" in gesso("plan", graph()).stdout and not list(tmp_path.glob("*.png"))


def test_a_plan_lists_all_that_is_missing(gesso):
    lacking = graph(positive=["9", 0]) | {
        "9": node("AddOnNode", text=["4", 0]),
        "7": node("OtherAddOn", a=["6", 0], b=["3", 0]),
    }
    lacking["1"]["inputs"]["unet_name"] = "gone.safetensors"
    lacking["3"]["inputs"]["vae_name"] = "lost.safetensors"
    message = gesso("plan", lacking, status=1).stderr
    assert all(
        name in message for name in ("AddOnNode", "OtherAddOn", "gone.safetensors", "lost.safetensors")
    )


@pytest.mark.parametrize(
    "flags", [("-s", 3), ("-p", "a"), ("-b", 2), ("--vae", "a"), ("demo",), ("-o", "a.jpg")]
)
def test_a_flag_that_would_do_nothing_is_refused(gesso, flags):
    assert flags[0] in gesso("run", graph(), *flags, status=1).stderr


def test_set_needs_a_workflow(run):
    assert "need a --workflow" in run("gesso", "run", "demo", "-p", "a", "--set", "3.seed=1", status=1).stderr


def test_python_gives_the_same_picture(gesso, built, comfyui, tmp_path):
    gesso("run", graph(1), "--set", "6.seed=2", "-o", "a.png")
    (picture,) = run_comfy_workflow(tmp_path / "graph.json", comfyui, {"6.seed": 2})
    assert picture.tobytes() == pixels(tmp_path / "a.png") and "prompt" in picture.info
    with pytest.raises(Error, match="gone.safetensors"):
        run_comfy_workflow(tmp_path / "a.png", comfyui / "models", {"1.unet_name": "gone.safetensors"})
