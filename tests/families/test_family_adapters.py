"""Adapters that diffusers does not load give the picture of the same adapter merged into f32 weights."""

import numpy as np
import pictures
import pytest
from containers import store, write_safetensors
from family_cases import EXPECTED, random_adapter, with_kernels
from family_models import weights
from family_spellings import diffusers_z_image, transformers_clip_g
from lora_files import change, difference, random_module, spell


@pytest.fixture
def same(draw, tmp_path):
    """same(case, adapter's tensors, flag=merged tensors...)"""

    def compare(name, tensors, **merged):
        flags = []
        for flag, own in merged.items():
            exact = {n: store(v, None if v.size > 1 << 20 else "F32") for n, v in own.items()}
            flags += [f"--{flag}", write_safetensors(tmp_path / f"{flag}.safetensors", exact)]
        expected = draw(name, *flags)
        assert pictures.psnr(expected, pictures.read(EXPECTED / f"{name}.png")) < 30
        write_safetensors(tmp_path / "extra.safetensors", tensors)
        actual = draw(name, "-p", "A lovely cat's portrait, 35mm<lora:extra:1>", "--lora-model-dir", tmp_path)
        pictures.assert_close(actual, expected, "f32")

    return compare


def merged(tensors, adapter):
    flat = {name: tensors[name].reshape(len(tensors[name]), -1) for name in adapter}
    return tensors | {n: (v + change(v, adapter[n])).reshape(tensors[n].shape) for n, v in flat.items()}


def test_every_kind_on_convolutions_and_the_biases_of_norms(same):
    base = weights("sdxl", "dit")
    places = {
        "lora-dora": r"input_blocks\.(1\.0|3)|^out\.2",
        "loha": r"input_blocks\.(0|4\.0)",
        "lokr": r"input_blocks\.(2|6)|output_blocks\.8",
        "lokr-low-dora": r"output_blocks\.5\.2",
        "diff": r"output_blocks\.7\.0\.(in|out)_layers",
    }
    adapter = {n: m for kind, place in places.items() for n, m in random_adapter(kind, base, place).items()}
    whole, adapter = merged(base, adapter), with_kernels(adapter, base)

    name = "output_blocks.6.0.in_layers.2.weight"  # LyCORIS's older DoRA: a magnitude for each input channel
    module = random_adapter("lora", base, name)[name]
    changed = base[name] + difference(module).reshape(base[name].shape)
    norms = np.sqrt((changed**2).sum(axis=(0, 2, 3), keepdims=True))
    magnitudes = (norms * np.linspace(0.5, 1.5, norms.size).reshape(norms.shape)).astype(np.float32)
    whole[name] = changed * magnitudes / norms
    adapter[name] = with_kernels({name: module}, base)[name] | {"dora_scale": store(magnitudes, "F32")}

    for seed, layer in enumerate(
        ["out.0", "output_blocks.7.0.out_layers.3", "input_blocks.4.1.transformer_blocks.0.norm2"]
    ):
        bias = random_module("diff", base[f"{layer}.bias"], seed)["diff"] * 4
        adapter.setdefault(f"{layer}.weight", {})["diff_b"] = bias
        whole[f"{layer}.bias"] = base[f"{layer}.bias"] + bias
    same("sdxl-v", spell(adapter, "lora_unet_"), **{"diffusion-model": whole | {"v_pred": np.zeros(1)}})


def test_dora_reaches_the_transposed_projection(same):
    base = transformers_clip_g(weights("sdxl", "clip_g"))
    adapter = random_adapter("lora-dora", base, r"projection|\.3\.self_attn")
    same("sdxl-v", spell(adapter, "lora_te2_"), clip_g=merged(base, adapter))


def test_kohya_names_reach_flux1_and_t5(same):
    dit, t5 = (
        {n: v for n, v in weights("flux1", p).items() if "guidance" not in n} for p in ("dit", "encoder")
    )
    own, text = random_adapter("lora", dit, "blocks"), random_adapter("lora", t5, r"\.([qkvo]|wi_0)\.")
    tensors = spell(own, "lora_unet_") | spell(text, "lora_te3_")
    same("flux1-schnell", tensors, **{"diffusion-model": merged(dit, own), "t5xxl": merged(t5, text)})


def test_z_image_has_no_shift_and_scale_to_exchange_between_spellings(same):
    base = diffusers_z_image(weights("z-image", "dit"))
    adapter = random_adapter("lora", base, "final_layer")
    same("z-image", spell(adapter), **{"diffusion-model": merged(base, adapter)})
