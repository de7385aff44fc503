"""FLUX.3-klein: pictures against diffusers', its other layouts, and files that it cannot use."""

import functools
import json
import math

import pictures
import pytest
from containers import write_gguf, write_safetensors
from family_cases import EXPECTED, random_adapter
from family_models import SIZES, Shapes, build, write_parts, write_sparse
from flux3_models import CASES, TINY, as_variant, diffusers_flux3, fused, weights, write_model
from lora_files import in_f32, merge, spell
from spellings import diffusers_kl_vae, llama_cpp_encoder, prefixed


@pytest.fixture
def cases():
    return CASES


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return functools.cache(lambda _, variant: write_model(tmp_path_factory.mktemp("flux3"), variant))


@pytest.mark.parametrize("case", CASES)
def test_picture_agrees_with_diffusers(check, device, case):
    check(case, "--backend", device)


def test_sixteen_bits_agree_in_small_buffers(check, device):
    check("flux3-lora", "--backend", device, "--type", "f16", "--max-buffer", 1, precision="auto")


def test_picture_agrees_on_lavapipe(check, lavapipe, sanitised, tmp_path):
    if not lavapipe or sanitised:
        pytest.skip("this needs `make lavapipe`, and the optimised build")
    environment = lavapipe | {"XDG_CACHE_HOME": str(tmp_path)}
    check("flux3-lora", "--backend", "vulkan0", "--without", "coopmat", precision="auto", env=environment)


def test_the_makers_folder_has_both_spellings(check, tmp_path):
    files = {
        "model": weights("dit"),
        "ae": weights("vae"),
        "transformer/diffusion_pytorch_model": diffusers_flux3(weights("dit")),
        "vae/diffusion_pytorch_model": diffusers_kl_vae(weights("vae")),
        "text_encoder/model": weights("encoder"),
    }
    for name, tensors in files.items():
        write_safetensors(tmp_path / f"model/{name}.safetensors", tensors)
    check("flux3-lora", model=["-m", tmp_path / "model"])


def test_gguf_files_with_one_matrix_for_q_k_and_v(check, tmp_path):
    dit = write_gguf(tmp_path / "dit.gguf", prefixed("model.diffusion_model.", fused(weights("dit"))))
    encoder = write_gguf(tmp_path / "encoder.gguf", llama_cpp_encoder("krea2"), architecture="qwen3vl")
    check("flux3-lora", "--diffusion-model", dit, "--llm", encoder)


def test_parts_convert_to_one_file(run, check, published, tmp_path):
    run("sd-cli", "-M", "convert", *published("flux3", "base"), "-o", tmp_path / "all.gguf")
    check("flux3-base", model=["-m", tmp_path / "all.gguf"])


@pytest.mark.parametrize(("prefix", "layout"), [("diffusion_model.", dict), ("lora_unet_", fused)])
def test_adapters_in_the_makers_names_equal_merged_weights(draw, tmp_path, prefix, layout):
    base = layout(weights("dit"))
    adapter = random_adapter("lora", base, "")
    merged = write_safetensors(tmp_path / "merged.safetensors", in_f32(merge(base, (adapter, 1))))
    expected = draw("flux3-references", "--diffusion-model", merged)
    assert pictures.psnr(expected, pictures.read(EXPECTED / "flux3-references.png")) < 30

    write_safetensors(tmp_path / "extra.safetensors", spell(adapter, prefix))
    prompt = CASES["flux3-references"].pieces[0][0] + "<lora:extra:1>"
    model = write_parts(tmp_path, {"dit": diffusers_flux3(weights("dit"))})
    actual = draw("flux3-references", *model, "-p", prompt, "--lora-model-dir", tmp_path)
    pictures.assert_close(actual, expected, "f32")


@pytest.mark.parametrize("variant", ["", "base"])
def test_sd_cli_has_the_schedule_of_stable_diffusion_cpp(run, published, tmp_path, variant):
    job = ["-p", "a", "-W", 16, "-H", 16, "--steps", 3, "--backend", "cpu", "--report", "report.json"]
    run("sd-cli", *published("flux3", variant), *job, cwd=tmp_path)
    expected = [6.93 * t / (1 + 5.93 * t) for t in (1, 0.5005, 0.001, 0)]
    assert json.loads((tmp_path / "report.json").read_text())["sigmas"] == pytest.approx(expected, abs=1e-5)


def sparse_flags(folder, parts):
    flags = {"dit": "--diffusion-model", "encoder": "--llm", "vae": "--vae"}
    return [
        word
        for part, own in parts.items()
        for word in (flags[part], write_sparse(folder / f"{part}.safetensors", own))
    ]


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("txt_in.weight", (96, 20480), "FLUX.3-klein takes Qwen3-VL-4B-Instruct"),
        ("content_mode_blocks.image_cond.1.k_proj.weight", None, "image_cond.1.k_proj.weight' is missing"),
        ("ref_time_in.in_layer.weight", None, "'ref_time_in.in_layer.weight' is missing"),
        ("ref_time_in.out_layer.weight", (64, 96), "'ref_time_in.out_layer.weight' of shape [64, 96]"),
        ("single_blocks.1.mlp_in.weight", (288, 96), "'single_blocks.1.mlp_in.weight' of shape [288, 96]"),
        ("single_blocks.2.attn_out.weight", (64, 96), "'single_blocks.2.attn_out.weight' of shape [64, 96]"),
    ],
)
def test_what_cannot_run_is_refused_by_name(fail, tmp_path, name, shape, words):
    parts = {part: build(recipe, Shapes) for part, recipe in TINY.items()}
    parts["dit"] = {own: sides for own, sides in (parts["dit"] | {name: shape}).items() if sides}
    assert words in fail("flux3", model=sparse_flags(tmp_path, parts))


def test_the_tensors_decide_the_variant(fail):
    assert "has no variant 'base'. It has distilled" in fail("flux3", "--variant", "base")


# What diffusers counts in each denoiser.
@pytest.mark.parametrize(("variant", "parameters"), [("", 5548681984), ("base", 5538458368)])
def test_the_full_model_plans_within_two_gibibytes(run, tmp_path, variant, parameters):
    parts = {
        part: as_variant(build(recipe, Shapes), variant) for part, recipe in SIZES["full"]["flux3"].items()
    }
    assert sum(map(math.prod, parts["dit"].values())) == parameters
    limits = ["--device-profile", "rtx-2080-ti", "--max-vram", 2]
    plan = json.loads(run("gesso", "plan", *sparse_flags(tmp_path, parts), *limits, "--json").stdout)
    assert plan["planned_device_bytes"] <= 2 << 30
    assert plan["width"] == 1024
