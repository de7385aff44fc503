"""The library on the command line: tiny files in ComfyUI's and Forge's folders, called by their stems."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from containers import write_safetensors, write_shards
from PIL import Image
from tiny_models import weights

TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS / folder) for folder in ("control", "families", "edit", "lora", "vision")]

import control_models  # noqa: E402
from family_cases import inversion  # noqa: E402
from family_models import write_model  # noqa: E402
from lora_files import random_adapter, spell  # noqa: E402
from vision_models import write_all  # noqa: E402

JOB = ("-W", 32, "-H", 32, "--steps", 1, "--cfg-scale", 1, "-s", 1, "--backend", "cpu", "-o", "out.png")
UPSCALER = TESTS / "upscale/data/real-x2.pth"
ENCODER = "circlestone-labs/Anima/split_files/text_encoders/qwen_3_06b_base.safetensors"


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, path))


def write_lora(path, seed=0, metadata=None):
    adapter = random_adapter("lora", weights("anima", "dit"), r"blocks\.0\.", seed=seed)
    return write_safetensors(path, spell(adapter), metadata)


def library(user, *flags, **options):
    return {e["name"]: e for e in json.loads(user("list", "--json", *flags, **options).stdout)["library"]}


def picture(user, *arguments, prompt="a cat"):
    user("run", *arguments, "-p", prompt, *JOB)
    return np.asarray(Image.open(user.home / "out.png")).tolist()


@pytest.fixture
def models(user, tiny_models):
    """ComfyUI's models folder, with a fine-tune of Anima and its parts."""
    folder = user.home / "ComfyUI/models"
    put(tiny_models / "anima/dit.safetensors", folder / "diffusion_models/anime/mix_v1.5.safetensors")
    put(tiny_models / "anima/encoder.safetensors", folder / "text_encoders/qwen_3_06b_base.safetensors")
    put(tiny_models / "anima/vae.safetensors", folder / "vae/qwen_image_vae.safetensors")
    return folder


def test_a_model_its_parts_a_lora_and_an_upscaler_by_their_stems(user, models, model_flags):
    lora = write_lora(user.home.parent / "elsewhere/ink.safetensors")
    forge = user.home.parent / "forge"
    (forge / "models/Stable-diffusion").mkdir(parents=True)
    put(lora, forge / "models/Lora/styles/ink.safetensors")
    put(UPSCALER, forge / "models/ESRGAN/2x.pth")
    user.env["GESSO_COMFYUI"] = str(forge)
    tagged, by_path = "a cat <lora:ink:1>", (*model_flags("anima"), "--lora-model-dir", lora.parent)
    expected = picture(user, *by_path, "--upscale-model", UPSCALER, prompt=tagged)
    assert expected != picture(user, *by_path, "--upscale-model", UPSCALER) and len(expected) == 64
    by_stem = ("mix_v1.5", "--vae", "qwen_image_vae", "--upscale-model", "2x")
    assert picture(user, *by_stem, prompt=tagged) == expected
    user("run", "--from", "out.png", "--backend", "cpu", "-o", "again.png")
    assert np.asarray(Image.open(user.home / "again.png")).tolist() == expected
    hires = ("--hires", "--hires-steps", 1, "--hires-prompt", tagged)
    assert picture(user, "mix_v1.5", *hires) == picture(user, *by_path, *hires)
    user("upscale", "out.png", "--upscale-model", "2x", "-o", "large.png")
    assert Image.open(user.home / "large.png").width == 128


def test_forge_has_checkpoints_embeddings_and_controls(user, tmp_path):
    forge = user.home / "stable-diffusion-webui-forge"
    checkpoint = write_model(tmp_path, "sd1")[1]
    net = control_models.write_file(tmp_path, "sd1-net")
    vectors = write_safetensors(tmp_path / "given/wash.safetensors", inversion("sd1"))
    Image.radial_gradient("L").resize((32, 32)).save(tmp_path / "edges.png")
    steered = ("--control-image", tmp_path / "edges.png", "--control-net")
    expected = picture(user, checkpoint, *steered, net, "--embd-dir", vectors.parent, prompt="a wash")
    assert expected != picture(user, checkpoint, *steered, net, prompt="a wash")
    put(checkpoint, forge / "models/Stable-diffusion/dream_8.safetensors")
    put(net, forge / "models/ControlNet/edges.safetensors")
    put(vectors, forge / "embeddings/wash.safetensors")
    assert picture(user, "dream_8", *steered, "edges", prompt="a wash") == expected
    assert {name: (e["kind"], e["family"]) for name, e in library(user).items()} == {
        "dream_8": ("model", "Stable Diffusion 1.x"),
        "edges": ("control", "ControlNet"),
        "wash": ("embedding", "Stable Diffusion 1.x"),
    }


def test_image_encoders_and_depth_models_are_found_unasked(user, tmp_path):
    names = ("sd1-net", "sd1-ip", "sd1-ip-plus", "clip", "clip-other")
    net, plain, plus, encoder, other = (control_models.write_file(tmp_path, name) for name in names)
    depth = write_all(tmp_path) / "depth.safetensors"
    Image.radial_gradient("L").resize((32, 32)).save(given := tmp_path / "given.png")
    job = (*write_model(tmp_path, "sd1"), "--control-net", net, "--control-image", given)
    job += ("--preprocessor", "depth", "--ip-adapter-image", given, "--ip-adapter")
    expected = [
        picture(user, *job, a, "--clip-vision", encoder, "--depth-model", depth) for a in (plain, plus)
    ]
    put(other, user.home / "ComfyUI/models/clip_vision/a.safetensors")
    put(encoder, user.home / "ComfyUI/models/clip_vision/b.safetensors")
    put(depth, user.home / "ComfyUI/models/depthanything/depth.safetensors")
    assert [picture(user, *job, adapter) for adapter in (plain, plus)] == expected


def test_headers_tell_the_kind_whatever_the_folder(user, tiny_models, tmp_path):
    folder = tmp_path / "heap"
    write_lora(folder / "a.safetensors")
    put(UPSCALER, folder / "b.pth")
    put(tiny_models / "anima/vae.safetensors", folder / "c.safetensors")
    write_shards(folder, "d", weights("anima", "encoder"), 2)
    tower = {"vision_model.encoder.layers.0.mlp.fc1.weight": np.zeros((4, 4), np.float32)}
    write_safetensors(folder / "e.safetensors", tower)
    (folder / "vision").mkdir()
    write_all(folder / "vision")
    found = library(user, "--models-dir", folder)
    kinds = {name[0]: e["kind"] for name, e in found.items() if "/vision/" not in e["path"]}
    assert kinds == {"a": "lora", "b": "upscaler", "c": "vae", "d": "text_encoder", "e": "clip_vision"}
    assert {e["kind"] for e in found.values() if "/vision/" in e["path"]} == {"detector", "depth_model"}
    assert sum(e["kind"] == "text_encoder" for e in found.values()) == 1
    assert found["a"]["families"] == ["Anima"] and found["b"]["bytes"] == UPSCALER.stat().st_size


def test_what_a_model_lacks_and_files_that_cannot_be_used(user, models):
    (models / "text_encoders/qwen_3_06b_base.safetensors").unlink()
    cut = put(models / "vae/qwen_image_vae.safetensors", models / "checkpoints/half.safetensors")
    os.truncate(cut, 5000)
    (cut.parent / "empty.ckpt").touch()
    (cut.parent / "coming.safetensors.crdownload").touch()
    os.mkfifo(cut.parent / "pipe.safetensors")
    for name in ("a", "b", "c"):
        (cut.parent / name).symlink_to(models)
    write_safetensors(cut.parent / "strange.safetensors", {"x.weight": np.zeros(3, np.float32)})
    write_lora(models / "loras" / os.fsdecode(b"\xff.safetensors"))
    found = library(user)
    assert sorted(found) == ["empty", "half", "mix_v1.5", "qwen_image_vae", "strange"]
    assert [name for name, e in found.items() if e["ready"]] == ["qwen_image_vae"]
    assert all(found[name]["problem"] for name in ("empty", "half", "strange"))
    assert found["mix_v1.5"]["lacks"] == [{"what": "Qwen3-0.6B-Base text encoder", "pull": ENCODER}]
    assert f"gesso pull {ENCODER}" in user("list").stdout
    assert "half.safetensors" in user("run", "half", "-p", "a", *JOB, status=1).stderr


def test_two_files_of_one_stem(user, models, tiny_models):
    first = models / "diffusion_models/anime/mix_v1.5.safetensors"
    (models / "checkpoints").mkdir()
    (models / "checkpoints/mix_v1.5.safetensors").symlink_to(first)
    expected = picture(user, "mix_v1.5")  # a link is no second file
    put(tiny_models / "klein/dit.safetensors", models / "unet/mix_v1.5.safetensors")
    put(first, models / "unet/anima.safetensors")
    error = user("run", "mix_v1.5", "-p", "a", *JOB, status=1).stderr
    assert "'anime/mix_v1.5' or 'unet/mix_v1.5'" in error
    assert {"anime/mix_v1.5", "unet/mix_v1.5", "anima.safetensors"} < set(library(user))
    assert picture(user, "anime/mix_v1.5") == picture(user, "anima.safetensors") == expected
    assert "gesso pull anima" in user("run", "anima", "-p", "a", *JOB, status=1).stderr


def test_a_mistyped_name_gets_the_nearest_of_its_kind(user, models):
    write_lora(models / "loras/watercolour.safetensors")
    put(models / "diffusion_models/anime/mix_v1.5.safetensors", models / "unet/watercolours.safetensors")
    assert "mean watercolours?" in user("run", "watercolor", "-p", "a", *JOB, status=1).stderr
    assert (
        "mean watercolour?" in user("run", "mix_v1.5", "-p", "<lora:watercolourss:1>", *JOB, status=1).stderr
    )


def test_the_library_comes_before_subfolders_of_the_working_folder(user, models):
    write_lora(models / "loras/ink.safetensors")
    expected = picture(user, "mix_v1.5", prompt="<lora:ink:1>")
    write_lora(user.home / "Downloads/ink.safetensors", seed=1)
    assert picture(user, "mix_v1.5", prompt="<lora:ink:1>") == expected
    write_lora(user.home / "ink.safetensors", seed=1)
    assert picture(user, "mix_v1.5", prompt="<lora:ink:1>") != expected


def test_extra_model_paths(user, models, tmp_path):
    for name in ("disk/one/a", "disk/two/b", "home/ComfyUI/near/c", "home/own/d", "disk/unread/e"):
        write_lora(tmp_path / f"{name}.safetensors")
    settings = models.parent / "extra_model_paths.yaml"
    settings.write_text(
        "# comment\nempty:\nbig:\n  base_path: ${DISK}/\n  loras: |\n    one\n    two/\n  configs: unread\n"
        "near:\n  loras: near\nfirst:\n  base_path: ~/own\n  is_default: true\n  loras: .\n  vae: [odd]\n"
    )
    for flags in ((), ("--models-dir", models)):
        found = library(user, *flags, env={"DISK": tmp_path / "disk"})
        assert [name for name, e in found.items() if e["kind"] == "lora"] == ["d", "a", "b", "c"]
    settings.write_text("a:\n  b: [\n")
    listing = user("list")
    assert (
        "extra_model_paths.yaml: line 3" in listing.stdout + listing.stderr and "mix_v1.5" in listing.stdout
    )


def test_the_store_and_the_hub_cache(user, tiny_models):
    cache = user.home / ".cache/huggingface/hub"
    for commit in ("a" * 40, "b" * 40):
        write_lora(cache / f"models--me--ink/snapshots/{commit}/pytorch_lora_weights.safetensors")
    write_safetensors(cache / "models--me--bert/snapshots/c/model.safetensors", {"x.weight": np.zeros(3)})
    write_lora(user.store / "me/styles/fox.safetensors")
    published = "circlestone-labs/Anima/split_files/diffusion_models/anima-base-v1.0.safetensors"
    put(tiny_models / "anima/dit.safetensors", user.store / published)
    found = library(user)
    assert sorted(found) == ["anima", "fox", "ink/pytorch_lora_weights"]
    assert [lack["pull"] for lack in found["anima"]["lacks"]] == ["anima", "anima"]


def test_the_index_is_used_follows_changes_and_can_be_lost(user, models):
    lora = write_lora(models / "loras/ink.safetensors", metadata={"modelspec.trigger_phrase": "ink"})
    expected = library(user)
    (index,) = (user.home / ".cache/gesso").glob("library-*.json")
    index.write_text(index.read_text().replace('["ink"]', '["from the index"]'))
    assert library(user)["ink"]["triggers"] == ["from the index"]
    write_lora(lora, metadata={"modelspec.trigger_phrase": "oil"})
    assert library(user)["ink"]["triggers"] == ["oil"]
    write_lora(lora, metadata={"modelspec.trigger_phrase": "ink"})
    for damage in ("", "[1]", '{"a": 1', json.dumps({str(lora): 3})):
        index.write_text(damage)
        assert library(user) == expected
    index.unlink()
    for process in [user.start("list", "--json") for _ in range(4)]:
        assert {e["name"]: e for e in json.load(process.stdout)["library"]} == expected
    assert list(index.parent.iterdir()) == [index] and len(json.loads(index.read_text())) == 4
    assert library(user, env={"XDG_CACHE_HOME": os.devnull}) == expected


def test_many_new_files_are_read_together(user, models):
    for i in range(20):
        write_lora(models / f"loras/{i}.safetensors", metadata={"trigger_words": f"word {i}"})
    first = library(user)
    assert [first[str(i)]["triggers"] for i in range(20)] == [[f"word {i}"] for i in range(20)]
    assert "Reading the headers" not in user("list").stdout and library(user) == first


def test_trigger_words(user, models):
    counts = {"10_fox": {"outdoors": 3, "zfox": 12, "tail": 11}}
    cases = {
        "counted": ({"ss_tag_frequency": json.dumps(counts)}, "", "", ["zfox"]),
        "hostile": ({"modelspec.trigger_phrase": "<b>a</b>\x1b[2J, " + "x" * 999}, "", "", ["<b>a</b>"]),
        "a1111": ({"trigger_words": "no"}, ".json", '{"activation text": "ink, wash"}', ["ink", "wash"]),
        "civitai": (None, ".civitai.info", '{"trainedWords": ["a b,", "c", 3]}', ["a b", "c"]),
        "broken": ({"trigger_words": "yes", "ss_tag_frequency": "{"}, ".json", "{", ["yes"]),
    }
    for name, (metadata, ending, text, _) in cases.items():
        write_lora(models / f"loras/{name}.safetensors", metadata=metadata)
        (models / f"loras/{name}{ending}").write_text(text)
    found = library(user)
    assert {name: found[name]["triggers"] for name in cases} == {n: case[3] for n, case in cases.items()}


def test_sd_cli_knows_no_stems(user, run, models, model_flags):
    write_lora(models / "loras/ink.safetensors")
    options = {"env": user.env, "cwd": models / "vae"}
    run("sd-cli", "-m", "mix_v1.5", "-p", "a", *JOB, status=1, **options)
    done = run("sd-cli", *model_flags("anima"), "-p", "a <lora:ink:1>", *JOB, **options)
    assert "a tag is ignored" in done.stdout + done.stderr


def test_python(user, models, built, monkeypatch):
    import gesso

    monkeypatch.setenv("HOME", str(user.home))
    assert {e["name"]: e for e in gesso.models()["library"]} == library(user) and len(library(user)) == 3
