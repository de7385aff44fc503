"""Qwen-Image 2.1, and Krea2 with references: pictures against diffusers', other layouts, and refusals."""

import functools
import json
import math
import re

import pictures
import pytest
from containers import write_gguf, write_safetensors
from edits import scene
from family_cases import EXPECTED, random_adapter
from family_models import FLAGS, SIZES, Packed, Shapes, build, weights, write_parts, write_sparse
from lora_files import in_f32, merge, spell
from qwen_image_models import (
    CASES,
    FAMILY,
    KREA2_TOWER,
    TINY,
    diffusers_autoencoder,
    diffusers_denoiser,
    llama_cpp_text,
    llama_cpp_tower,
    write_model,
)

EDIT = "qwen-image-references"


@pytest.fixture
def cases():
    return CASES


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return functools.cache(lambda family, _="": write_model(tmp_path_factory.mktemp("qwen"), family))


@pytest.mark.parametrize("case", CASES)
def test_picture_agrees_with_diffusers(check, device, case):
    check(case, "--backend", device)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_sixteen_bits_agree_in_small_buffers(check, device, kind):
    check("qwen-image-lora", "--backend", device, "--type", kind, "--max-buffer", 1, precision="auto")


def test_the_prefix_is_packed_in_bf16_whatever_the_processor(check):
    check("qwen-image-lora", "--backend", "diffusion=ref,te=cpu,vae=cpu", "--type", "bf16", precision="auto")


def test_picture_agrees_on_lavapipe(check, lavapipe, sanitised, tmp_path):
    if not lavapipe or sanitised:
        pytest.skip("this needs `make lavapipe`, and the optimised build")
    environment = lavapipe | {"XDG_CACHE_HOME": str(tmp_path)}
    check(
        "qwen-image-lora", "--backend", "vulkan0", "--without", "coopmat", precision="auto", env=environment
    )


@pytest.fixture
def large_prefix(tmp_path):
    """Flags for a deep denoiser and a large reference."""
    deep = write_parts(tmp_path, {"dit": build((*TINY["dit"][:-1], 32), Packed)})
    scene(320, 256).save(tmp_path / "large.png")
    return (*deep, "--steps", 1, "--ref-image-args", "resize_before_vae=0", "-r", tmp_path / "large.png")


@pytest.fixture
def plan(run, published, large_prefix):
    settings = ("--backend", "cpu", "-t", 1, "--precision", "f32", "--cfg-scale", 3)
    return functools.partial(run, "gesso", "plan", *published(FAMILY), *large_prefix, *settings)


def test_without_room_for_the_prefix_each_step_computes_it(draw, plan, large_prefix):
    def stages(*flags):
        return [s["name"] for s in json.loads(plan("-W", 96, "-H", 64, *flags, "--json").stdout)["stages"]]

    little = ("--max-ram", 0.05)
    assert ("prefix" in stages(), "prefix" in stages(*little)) == (True, False)
    job = ("qwen-image", *large_prefix)
    pictures.assert_close(draw(*job, *little), draw(*job), "f32")


def test_advice_holds_where_it_makes_room_for_the_prefix_alone(plan):
    size = ("-W", 1024, "-H", 1024)
    advice = re.search(r"pass (--max-ram) (\d\.\d+)", plan(*size, "--max-ram", 0.05, status=1).stderr)
    plan(*size, *advice.groups())


def test_a_second_pass_has_the_prefix_too(draw, tmp_path):
    """Its schedule starts from pure noise, so it gives the picture of a single pass."""
    sigmas = ("--sigmas", "1,0.5,0")
    again = ("--hires", "--hires-scale", 1, "--hires-sigmas", sigmas[1], "--hires-upscaler", "Latent")
    pictures.assert_close(draw(EDIT, "--steps", 1, *again), draw(EDIT, *sigmas), "f32")


def test_previews_have_an_eighth_of_each_side(draw, tmp_path):
    draw("qwen-image-init", "--preview", "proj")
    preview = pictures.read(tmp_path / "preview.png")
    assert preview.shape == (8, 12, 3)
    assert (preview == preview[::2, ::2].repeat(2, 0).repeat(2, 1)).all()
    assert len({tuple(colour) for colour in preview.reshape(-1, 3)}) == 24


def test_a_diffusers_folder(check, tmp_path):
    parts = {
        "transformer": diffusers_denoiser(weights(FAMILY, "dit")),
        "vae": diffusers_autoencoder(weights(FAMILY, "vae")),
        "text_encoder": weights(FAMILY, "encoder"),
    }
    for name, tensors in parts.items():
        write_safetensors(tmp_path / f"model/{name}/model.safetensors", tensors)
    check("qwen-image-lora", model=["-m", tmp_path / "model"])


def test_a_gguf_encoder_needs_its_tower_only_for_references(check, fail, tmp_path):
    encoder = weights(FAMILY, "encoder")
    flags = ["--diffusion-model", write_gguf(tmp_path / "dit.gguf", weights(FAMILY, "dit"))]
    flags += ["--llm", write_gguf(tmp_path / "llm.gguf", llama_cpp_text(encoder), architecture="qwen3vl")]
    check("qwen-image", *flags)
    assert "with --llm_vision" in fail(EDIT, *flags)
    tower = write_gguf(tmp_path / "mmproj.gguf", llama_cpp_tower(encoder), architecture="clip")
    check(EDIT, *flags, "--llm_vision", tower)


@pytest.mark.parametrize(
    ("damage", "words"), [("absent", "cannot open"), ("cut", "cut short"), ("other", "not Qwen3-VL's")]
)
def test_a_bad_tower_fails_only_the_jobs_that_need_it(check, fail, published, tmp_path, damage, words):
    *_, vae, _, tower = published("krea2")
    bad = tmp_path / "bad.gguf"
    if damage != "absent":
        bad.write_bytes(tower.read_bytes()[:-100] if damage == "cut" else vae.read_bytes())
    check("krea2-unseen", "--llm_vision", bad)
    assert words in fail("krea2-edit", "--llm_vision", bad)


def test_parts_convert_to_one_file(run, check, published, tmp_path):
    run("sd-cli", "-M", "convert", *published(FAMILY), "-o", tmp_path / "all.gguf")
    check(EDIT, model=["-m", tmp_path / "all.gguf"])


def test_an_adapter_of_the_fused_layer_reaches_its_halves(draw, tmp_path):
    base = weights(FAMILY, "dit")
    adapter = random_adapter("lora", base, "gate_up")
    merged = write_safetensors(tmp_path / "merged.safetensors", in_f32(merge(base, (adapter, 1))))
    expected = draw(EDIT, "--diffusion-model", merged)
    assert pictures.psnr(expected, pictures.read(EXPECTED / f"{EDIT}.png")) < 30

    write_safetensors(tmp_path / "extra.safetensors", spell(adapter, "diffusion_model."))
    job = ("-p", CASES[EDIT].pieces[0][0] + "<lora:extra:1>", "--lora-model-dir", tmp_path)
    for layout in (base, diffusers_denoiser(base)):
        pictures.assert_close(draw(EDIT, *write_parts(tmp_path, {"dit": layout}), *job), expected, "f32")


def test_a_picture_records_its_preset(run, draw, published, tmp_path):
    first = draw("krea2-fixed", "--ref-image-args", "vae_input_max_pixels=1024")
    references = ("-r", "reference0.png", "-r", "reference1.png")
    run(
        "gesso",
        "run",
        *published("krea2"),
        "--backend",
        "cpu",
        "--from",
        "picture.png",
        *references,
        cwd=tmp_path,
    )
    pictures.assert_close(pictures.read(tmp_path / "output.png"), first, "f32")


@pytest.mark.parametrize(
    ("case", "flags", "words"),
    [
        (EDIT, ["--img-cfg-scale", 2], "has no image guidance"),
        (EDIT, ["--ref-image-args", "pass_to_vlm=0"], "pass_to_vlm=0: Gesso does not support this for Qwen"),
        (EDIT, ["--taesd", "OTHER"], "no tiny autoencoder for Qwen-Image 2.1"),
        (EDIT, ["--llm_vision", "OTHER"], "this is not Qwen3-VL's vision tower"),
        (EDIT, ["--vae", "OTHER"], "It holds the Qwen-Image autoencoder"),
        ("krea2-edit", ["--ref-image-args", "vlm_size=16000"], "the limit is 20000"),
        ("krea2-edit", ["--ref-image-args", "vlm_resize_mode=big"], "must be one of: area, longest_side"),
        ("krea2-edit", ["--llm_vision", ""], "with --llm_vision"),
    ],
)
def test_settings_that_do_not_suit_are_refused(fail, published, case, flags, words):
    other = published("krea2")[5]
    assert words in fail(case, *(other if flag == "OTHER" else flag for flag in flags))


def sparse_flags(folder, parts):
    files = {part: write_sparse(folder / f"{part}.safetensors", own) for part, own in parts.items()}
    return [word for part, path in files.items() for word in (FLAGS.get(part, "--llm_vision"), path)]


@pytest.mark.parametrize(
    ("part", "name", "shape", "words"),
    [
        ("dit", "txt_in.in_layer.weight", (96, 4096), "takes Qwen3-VL-8B-Instruct"),
        ("dit", "modulation.1.weight", (96, 96), "'modulation.1.weight' of shape [96, 96]"),
        ("dit", "transformer_blocks.1.img_mlp.gate_up.weight", (575, 96), "of shape [575, 96]"),
        ("vae", "decoder.upsamples.3.upsamples.2.resample.1.weight", (8, 32, 3, 3), "does not fit"),
        ("tower", "model.visual.merger.linear_fc2.weight", (2560, 512), "it gives 2560 features"),
        ("tower", "model.visual.pos_embed.weight", (2300, 128), "of shape [2300, 128]"),
        ("tower", "model.visual.blocks.7.norm2.bias", None, "blocks.7.norm2.bias' is missing"),
    ],
)
def test_what_cannot_run_is_refused_by_name(fail, tmp_path, part, name, shape, words):
    parts = {own: build(recipe, Shapes) for own, recipe in (TINY | {"tower": KREA2_TOWER}).items()}
    parts[part] = {own: sides for own, sides in (parts[part] | {name: shape}).items() if sides}
    assert words in fail(EDIT, model=sparse_flags(tmp_path, parts))


# What diffusers and transformers count, without the encoder's head.
PARAMETERS = {"dit": 7115124736, "encoder": 8144793840, "vae": 337740404}


@pytest.mark.parametrize("references", [0, 1])
def test_the_full_model_plans_within_two_gibibytes(run, tmp_path, references):
    parts = {part: build(recipe, Shapes) for part, recipe in SIZES["full"][FAMILY].items()}
    counts = {part: sum(map(math.prod, shapes.values())) for part, shapes in parts.items()}
    assert counts == PARAMETERS
    scene(1024, 1024).save(tmp_path / "reference.png")
    flags = [
        "--device-profile",
        "rtx-2080-ti",
        "--max-vram",
        2,
        *["-r", tmp_path / "reference.png"] * references,
    ]
    plan = json.loads(run("gesso", "plan", *sparse_flags(tmp_path, parts), *flags, "--json").stdout)
    assert plan["planned_device_bytes"] <= 2 << 30
    assert plan["width"] == 1024
