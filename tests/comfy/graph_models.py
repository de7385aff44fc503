"""ComfyUI folders of checkpoints with seeded weights. After a change, run tools/make_comfy_expected.py.

A kit is one family's files at one size. Those whose names end in "wide" have the published width in every
network, and few blocks. The others are narrow too, so that many graphs can be tried.
"""

import json
import struct
from dataclasses import dataclass, field

import control_models
import family_models as fm
import numpy as np
import tiny_models as tm
from containers import store
from PIL import Image
from spellings import prefixed

WIDE_VAE, NARROW_VAE = (128, 256, 512, 512), (32, 64, 128, 128)
NARROW_UNET = (64, 64, 128, 64)


def built(builder, *arguments, seed=""):
    return (
        control_models.seeded(seed, builder, *arguments, scope=fm.Packed)
        if seed
        else fm.build((builder, *arguments), fm.Packed)
    )


def checkpoint(family, **parts):
    tensors = {}
    for part, prefix in fm.PREFIXES[family].items():
        tensors |= prefixed(prefix, parts[part])
    return tensors


def sd1(widths, clip, vae, channels=4):
    unet = built(fm.unet, widths, (1, 1, 1, 0, 1), clip)
    unet |= built(tm.Scope.conv, "input_blocks.0.0", widths[0], channels, tm.SQUARE)
    return checkpoint("sd1", dit=unet, clip_l=built(fm.clip_l, clip, 3), vae=built(fm.vae, 4, vae, 2))


def sdxl(widths, clip_l, clip_g, vae):
    return checkpoint(
        "sdxl",
        dit=built(fm.unet, widths, (0, 1, 1, 1), clip_l + clip_g, clip_g + 6 * 256),
        clip_l=built(fm.clip_l, clip_l, 3),
        clip_g=built(fm.clip_g, clip_g, 3),
        vae=built(fm.vae, 4, vae, 2),
    )


def refiner():
    return checkpoint(
        "sdxl-refiner",
        dit=built(fm.unet, (64, 128, 64, 128), (0, 1, 1, 0, 1), 128, 128 + 5 * 256),
        clip_g=built(fm.clip_g, 128, 3),
        vae=built(fm.vae, 4, NARROW_VAE, 2),
    )


def controlnet(widths, clip):
    half = control_models.unet_half(built(fm.unet, widths, (1, 1, 1, 0, 1), clip, seed="control"))
    return prefixed(
        "control_model.", half | built(control_models.hint_and_outputs, widths, (16, 32, 96, 256))
    )


def esrgan(s, width=64, growth=32):
    """One block of the 23, and four times the size."""
    s.conv("conv_first", width, 3, tm.SQUARE)
    for dense in (1, 2, 3):
        for i in range(5):
            s.conv(
                f"body.0.rdb{dense}.conv{i + 1}", growth if i < 4 else width, width + i * growth, tm.SQUARE
            )
    for name in ("conv_body", "conv_up1", "conv_up2", "conv_hr"):
        s.conv(name, width, width, tm.SQUARE, 1.3)
    s.linear("conv_last", 3, width, 0.3, kernel=tm.SQUARE)
    s.random("conv_last.bias", 3, 0.5, 0.05)


def lora(s, layers):
    """`layers` has each one's outputs and inputs, by its name in the file."""
    for name, (outputs, inputs) in layers.items():
        s.linear(f"{name}.lora_down", 4, inputs)
        s.linear(f"{name}.lora_up", outputs, 4, 0.7)
        s.random(f"{name}.alpha", (), 3, 0)


def sdxl_lora(width, clip_l, clip_g):
    block = "lora_unet_middle_block_1_transformer_blocks_0"
    return built(
        lora,
        {
            f"{block}_attn2_to_v": (width, clip_l + clip_g),
            f"{block}_attn1_to_q": (width, width),
            "lora_unet_time_embed_2": (width, width) if width > 128 else (256, 256),
            "lora_te1_text_model_encoder_layers_0_mlp_fc1": (4 * clip_l, clip_l),
            "lora_te2_text_model_encoder_layers_1_self_attn_v_proj": (clip_g, clip_g),
        },
    )


def qwen3(layers, width, heads=1, kv_heads=1, mlp=64):
    return prefixed("model.", built(tm.qwen3, layers, width, heads, kv_heads, 128, mlp))


def flux1_files(width, t5, clip, vae):
    """`t5` has its width, heads and hidden width."""
    return {
        "diffusion_models/flux1-kontext": lambda: built(fm.flux1, width, 128, t5[0], clip, 1, 1),
        "text_encoders/t5": lambda: built(fm.t5, t5[0], t5[1], 64, t5[2], 1),
        "text_encoders/clip_l": lambda: built(fm.clip_l, clip, 3),
        "vae/ae": lambda: built(fm.vae, 16, vae, 2),
    }


def narrow_flux1():
    return built(fm.flux1, 128, 128, 80, 64, 1, 1)


def siglip():
    """ComfyUI needs two layers."""
    layers = built(control_models.vision_layers, control_models.SIGLIP_WIDTH, 2)
    return built(control_models.siglip) | prefixed("vision_model.", layers)


def klein():
    return built(tm.klein_dit, 128, 128, 1, 1) | built(tm.Scope.linear, "time_in.in_layer", 128, 256, 2)


def z_image():
    """ComfyUI takes the time's hidden width to be the model's, up to 1024."""
    time = built(tm.Scope.linear, "t_embedder.mlp.0", 384, 256, 2, True)
    return (
        built(fm.z_image, 384, 128, 32, 2, 2)
        | time
        | built(tm.Scope.linear, "t_embedder.mlp.2", 256, 384, 1, True)
    )


def lllite(channels):
    return built(control_models.anima_lllite, channels, seed="lllite")


def krea2():
    tensors = built(tm.krea2_dit, 256, 128, 128, 768, 1) | built(tm.Scope.linear, "tmlp.0", 256, 256, 1, True)
    for stack in ("layerwise_blocks", "refiner_blocks"):
        for i in range(tm.BLOCKS):
            tensors |= prefixed(
                f"txtfusion.{stack}.{i}.", built(tm.krea2_block, 32, 32, 16, 128, 1.5, seed=f"{stack}{i}")
            )
    return tensors


@dataclass
class Kit:
    files: dict  # what makes each file's tensors, by its path without the extension
    sizes: dict = field(
        default_factory=dict
    )  # those that ComfyUI has as constants, by the network that takes them


def clip_sizes(clip_l, clip_g=1280):
    return {"clip": {768: clip_l, 1280: clip_g}}


NARROW = {"vae": {"ch": NARROW_VAE[0]}}
SMALL_QWEN = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}

KITS = {
    "sd1-wide": Kit(
        {
            "checkpoints/sd1": lambda: sd1(fm.SD1, 768, WIDE_VAE),
            "controlnet/net": lambda: controlnet(fm.SD1, 768),
            "upscale_models/esrgan": lambda: built(esrgan),
        },
        clip_sizes(768),
    ),
    "sdxl-wide": Kit(
        {
            "checkpoints/sdxl": lambda: sdxl(fm.SDXL, 768, 1280, WIDE_VAE),
            "loras/style": lambda: sdxl_lora(1280, 768, 1280),
            "clip_vision/g": lambda: built(control_models.clip_vision, 1664, 14, 2, 1280),
        },
        clip_sizes(768) | {"eye": "config_g"},
    ),
    "flux1-wide": Kit(flux1_files(3072, (4096, 64, 10240), 768, WIDE_VAE), clip_sizes(768) | {"t5": {}}),
    "anima-wide": Kit(
        {
            "diffusion_models/anima": lambda: built(tm.anima_dit, 2048, 128, 1, 256, (1024, 1024, 64)),
            "text_encoders/qwen": lambda: qwen3(2, 1024, 16, 8, 3072),
            "vae/qwen_image": lambda: built(tm.qwen_vae, (96, 192, 384, 384)),
            "loras/style": lambda: built(
                lora,
                {
                    "diffusion_model.llm_adapter.out_proj": (1024, 1024),
                    "diffusion_model.blocks.0.mlp.layer2": (2048, 8192),
                },
            ),
        },
        {
            "qwen": {"num_hidden_layers": 2},
            "denoiser": {"num_blocks": 1},
            "adapter": {"num_layers": tm.BLOCKS},
        },
    ),
    "sd1": Kit(
        {
            "checkpoints/sd1": lambda: sd1(NARROW_UNET, 64, NARROW_VAE),
            "checkpoints/inpainting": lambda: sd1(NARROW_UNET, 64, NARROW_VAE, 9),
            "controlnet/net": lambda: controlnet(NARROW_UNET, 64),
            "embeddings/styles/moss": lambda: built(tm.Scope.random, "emb_params", (3, 64), 0, 2),
        },
        NARROW | clip_sizes(64),
    ),
    "sdxl": Kit(
        {
            "checkpoints/sdxl": lambda: sdxl((64, 64, 128), 64, 128, NARROW_VAE),
            "checkpoints/refiner": refiner,
            "loras/style": lambda: sdxl_lora(128, 64, 128),
        },
        NARROW | clip_sizes(64, 128),
    ),
    "flux1": Kit(
        flux1_files(128, (80, 2, 128), 64, NARROW_VAE)
        | {
            "diffusion_models/schnell": lambda: control_models.matching(narrow_flux1(), "^(?!guidance_in)"),
            "diffusion_models/fill": lambda: (
                narrow_flux1() | built(tm.Scope.linear, "img_in", 128, 384, 1.5, True)
            ),
            "style_models/redux": lambda: built(control_models.redux),
            "clip_vision/siglip": siglip,
            "loras/text": lambda: built(lora, {"diffusion_model.txt_in": (128, 80)}),
        },
        NARROW
        | clip_sizes(64)
        | {
            "t5": {"d_model": 80, "num_heads": 2, "d_ff": 128},
            "redux": {"txt_in_features": 80},
            "eye": "siglip_384",
        },
    ),
    "klein": Kit(
        {
            "diffusion_models/klein": klein,
            "text_encoders/qwen": lambda: qwen3(28, 32),
            "vae/flux2": lambda: built(fm.flux2_vae, NARROW_VAE, 2),
        },
        NARROW | {"qwen": SMALL_QWEN | {"num_hidden_layers": 28}},
    ),
    "z-image": Kit(
        {
            "diffusion_models/z-image": z_image,
            "text_encoders/qwen": lambda: qwen3(36, 32),
            "vae/ae": lambda: built(fm.vae, 16, NARROW_VAE, 2),
        },
        NARROW | {"qwen": SMALL_QWEN},
    ),
    "anima": Kit(
        {
            "diffusion_models/anima": lambda: built(tm.anima_dit, 96, 48, tm.BLOCKS, 64, (32, 32)),
            "text_encoders/qwen": lambda: qwen3(2, 32),
            "vae/qwen_image": lambda: built(tm.qwen_vae),
            "model_patches/lllite": lambda: lllite(3),
            "model_patches/lllite-inpaint": lambda: lllite(4),
        },
        {
            "qwen": SMALL_QWEN | {"num_hidden_layers": 2},
            "denoiser": {
                "num_blocks": tm.BLOCKS,
                "num_heads": 2,
                "crossattn_emb_channels": 32,
                "adaln_lora_dim": 64,
            },
            "adapter": {
                "num_layers": tm.BLOCKS,
                "num_heads": 2,
                "source_dim": 32,
                "target_dim": 32,
                "model_dim": 32,
            },
        },
    ),
    "krea2": Kit(
        {
            "diffusion_models/krea2": krea2,
            "text_encoders/qwen": lambda: built(fm.qwen_image.encoder, 36, 32, 1, 1, 128, 64, 128, 80, 24),
            "vae/qwen_image": lambda: built(tm.qwen_vae),
        },
        {
            "qwen": SMALL_QWEN,
            "tower": {"hidden_size": 128, "intermediate_size": 80},
            "denoiser": {"txtheads": 2, "txtkvheads": 2},
        },
    ),
    "pictures": Kit({}),
}


def write_tensors(path, tensors):
    """One at a time, as a wide checkpoint has gigabytes."""
    header, end = {}, 0
    for name, values in tensors.items():
        dtype, shape, data = tensors[name] = store(values)
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [end, end := end + len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(stored.data for stored in tensors.values())


def write_pictures(folder):
    """Waves with a disc and a little grain. The second has alpha that rises smoothly in a blob."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, width, height) in enumerate([("scene", 67, 50), ("cutout", 64, 48), ("small", 24, 16)]):
        y, x = np.mgrid[:height, :width] / height
        waves = [np.sin((5 + 2 * c + seed) * x + c) * np.cos((7 - c) * y + seed) for c in range(3)]
        disc = np.hypot(x - 0.5, y - 0.45) < 0.3
        grain = np.random.RandomState(seed).random_sample((height, width, 3))
        pixels = 100 + 70 * np.stack(waves, -1) + 70 * disc[..., None] + 10 * grain
        if name == "cutout":
            alpha = 255 * np.clip(4 * np.hypot(x - 0.8, y - 0.5) - 0.7, 0, 1)
            pixels = np.dstack([pixels, alpha])
        Image.fromarray(pixels.round().astype(np.uint8)).save(folder / f"{name}.png")


def write_kit(folder, name):
    for path, make in KITS[name].files.items():
        write_tensors(folder / "models" / f"{path}.safetensors", make())
    write_pictures(folder / "input")
    return folder
