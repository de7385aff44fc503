"""Tiny controls, vision encoders and the models that they steer, in the published layouts.

No weight is zero, though training starts many at zero. After a change, run tools/make_control_expected.py.
"""

import functools
import math
import re

import family_cases
import family_models
import numpy as np
import qwen_image_tensors
import tiny_models
from containers import write_safetensors, write_torch
from family_models import Repeating, layer_norm
from family_spellings import diffusers_flux1, diffusers_unet, diffusers_z_image
from qwen_image_models import diffusers_denoiser
from spellings import prefixed, rename
from tiny_models import POINT, SHARP, SQUARE, Scope

# The transformers are deeper than those of tests/families, so that it shows which block a residual follows.
Z_LAYERS, FLUX_DOUBLES, FLUX_SINGLES = 6, 3, 5
QWEN_IMAGE, QWEN_BLOCKS = "qwen-image-2.1", 4
RECIPES = {
    family: dict(family_models.SIZES["tiny"][family])
    for family in ("sd1", "sdxl", "z-image", "flux1", QWEN_IMAGE)
}
RECIPES["anima"] = {
    "dit": (tiny_models.anima_dit,),
    "encoder": (tiny_models.anima_encoder,),
    "vae": (tiny_models.qwen_vae,),
}
RECIPES[QWEN_IMAGE]["dit"] = (*RECIPES[QWEN_IMAGE]["dit"][:-1], QWEN_BLOCKS)
RECIPES["z-image"]["dit"] = (*RECIPES["z-image"]["dit"][:-1], Z_LAYERS)
RECIPES["flux1"]["dit"] = (*RECIPES["flux1"]["dit"][:-2], FLUX_DOUBLES, FLUX_SINGLES)

# Models with more input channels: the family, and how many.
WIDENED = {
    "sd1-inpaint": ("sd1", 9),
    "sdxl-inpaint": ("sdxl", 9),
    "flux1-fill": ("flux1", 384),
    "flux1-canny": ("flux1", 128),
}

HINT_WIDTHS = (16, 24, 32, 48)
SINUSOIDS = 16  # for each number of the tiny SDXL's label, and for each type of a union
CLIP_WIDTH, CLIP_PROJECTION, SIGLIP_WIDTH = 128, 80, 1152
RESAMPLER = (96, 128, CLIP_WIDTH)
TRANSFORMER_WIDTH = 96


def seeded(seed, builder, *arguments, scope=Scope):
    """What `builder` makes, with other values for each seed."""
    tensors = {}
    builder(scope(tensors) / seed, *arguments)
    return {name.removeprefix(f"{seed}."): values for name, values in tensors.items()}


def matching(tensors, pattern):
    return {name: values for name, values in tensors.items() if re.search(pattern, name)}


def family_of(model):
    return WIDENED[model][0] if model in WIDENED else model


def input_layer(model):
    """That of a widened model."""
    family, channels = WIDENED[model]
    if family == "flux1":
        return seeded(model, Scope.linear, "img_in", TRANSFORMER_WIDTH, channels, 1.5, True)
    return seeded(model, Scope.conv, "input_blocks.0.0", RECIPES[family]["dit"][1][0], channels, SQUARE, 1.5)


def write_model(folder, model):
    """Returns the flags that load it."""
    family = family_of(model)
    parts = {part: dict(family_models.stored_once(recipe)) for part, recipe in RECIPES[family].items()}
    parts["dit"] |= input_layer(model) if model in WIDENED else {}
    if family not in family_models.PREFIXES:
        return family_models.write_parts(folder, parts)
    return [
        "-m",
        write_safetensors(folder / f"{model}.safetensors", family_models.single_file(family, **parts)),
    ]


def lora(family):
    """For the UNet alone."""
    return matching(family_cases.lora(family), "^lora_unet_")


def unet_half(tensors):
    return matching(tensors, r"^(time_embed|label_emb|input_blocks|middle_block)\.")


def hint_and_outputs(s, widths, hint_widths=HINT_WIDTHS):
    """What a ControlNet has beside its copy of the UNet's first half."""
    channels = [3, *(width for width in hint_widths for _ in range(2))][:-1] + [widths[0]]
    for i in range(8):
        s.conv(f"input_hint_block.{2 * i}", channels[i + 1], channels[i], SQUARE, 1.8)
    for i, width in enumerate([widths[0], *(width for width in widths for _ in range(3))][:-1]):
        s.conv(f"zero_convs.{i}.0", width, width, POINT, 0.4)
    s.conv("middle_block_out.0", widths[-1], widths[-1], POINT, 0.4)


def controlnet(family, seed="control"):
    """In the original names."""
    recipe = RECIPES[family]["dit"]
    return unet_half(seeded(seed, *recipe)) | seeded(seed, hint_and_outputs, recipe[1])


def diffusers_controlnet(tensors):
    rules = [
        (r"^input_hint_block\.0\.", "controlnet_cond_embedding.conv_in."),
        (r"^input_hint_block\.14", "controlnet_cond_embedding.conv_out"),
        (r"^input_hint_block\.(\d+)", lambda m: f"controlnet_cond_embedding.blocks.{int(m[1]) // 2 - 1}"),
        (r"^zero_convs\.(\d+)\.0", r"controlnet_down_blocks.\1"),
        (r"^middle_block_out\.0", "controlnet_mid_block"),
    ]
    return diffusers_unet(rename(tensors, rules))


def union(types):
    def additions(s, width):
        s.random("task_embedding", (types, width), 0, 1)
        s.linear("control_add_embedding.linear_1", 4 * width, types * SINUSOIDS, 2, bias=True)
        s.linear("control_add_embedding.linear_2", 4 * width, 4 * width, bias=True)
        s.linear("spatial_ch_projs", width, width, 0.5, bias=True)
        block = s / "transformer_layes.0"
        block.random("attn.in_proj_weight", (3 * width, width), 0, 1 / math.sqrt(width))
        block.random("attn.in_proj_bias", 3 * width, 0, 0.2)
        block.linear("attn.out_proj", width, width, bias=True)
        block.linear("mlp.c_fc", 4 * width, width, 2, bias=True)
        block.linear("mlp.c_proj", width, 4 * width, bias=True)
        layer_norm(block, "ln_1", width)
        layer_norm(block, "ln_2", width)

    return diffusers_controlnet(controlnet("sdxl")) | seeded("union", additions, RECIPES["sdxl"]["dit"][1][0])


def control_lora(family, rank=4):
    """Each matrix is a change to the checkpoint's. Vectors replace its own, except in the middle block."""

    def changes(s):
        for name, values in unet_half(controlnet(family)).items():
            if values.ndim > 1:
                layer, kernel = s / name.removesuffix(".weight"), values.shape[2:]
                layer.random("down", (rank, *values.shape[1:]), 0, 1 / math.sqrt(values[0].size))
                layer.random("up", (len(values), rank, *(1 for _ in kernel)), 0, 0.25)
            elif not name.startswith("middle_block"):
                s.tensors[s.prefix + name] = values
        hint_and_outputs(s, RECIPES[family]["dit"][1])

    return seeded("lora", changes) | {"lora_controlnet": np.zeros(0, np.float32)}


def flux_controlnet(doubles, singles, modes=0, has_guidance=True):
    def additions(s, width):
        s.linear("controlnet_x_embedder", width, 64, bias=True)
        for stack, count in (("controlnet_blocks", doubles), ("controlnet_single_blocks", singles)):
            for i in range(count):
                s.linear(f"{stack}.{i}", width, width, 0.3, bias=True)
        if modes:
            s.random("controlnet_mode_embedder.weight", (modes, width), 0, 3)

    copy = seeded("control", *RECIPES["flux1"]["dit"][:-2], doubles, singles)
    copy = matching(copy, r"^(?!final_layer)" if has_guidance else r"^(?!final_layer|guidance_in)")
    return diffusers_flux1(copy) | seeded("control", additions, TRANSFORMER_WIDTH)


def z_image_fun(layers, channels):
    """Version 1 has 16 channels. Version 2.1 has 33, and its refiner has outputs too."""

    def additions(s, width):
        s.linear("control_all_x_embedder.2-1", width, 4 * channels, bias=True)
        for stack, count in [("control_layers", layers), ("control_noise_refiner", 2)][: 1 + (channels > 16)]:
            s.linear(f"{stack}.0.before_proj", width, width, bias=True)
            for i in range(count):
                s.linear(f"{stack}.{i}.after_proj", width, width, 0.3, bias=True)

    copy = matching(seeded("control", *RECIPES["z-image"]["dit"][:-1], layers), r"^(layers|noise_refiner)")
    return prefixed("control_", diffusers_z_image(copy)) | seeded("control", additions, TRANSFORMER_WIDTH)


def qwen_fun(blocks):
    def additions(s, width):
        s.linear("control_img_in", width, 129, bias=True)
        s.linear("control_blocks.0.before_proj", width, width, bias=True)
        for i in range(blocks):
            s.linear(f"control_blocks.{i}.after_proj", width, width, 0.4, bias=True)

    copy = seeded("control", qwen_image_tensors.denoiser, *RECIPES[QWEN_IMAGE]["dit"][1:-1], blocks)
    chain = rename(diffusers_denoiser(matching(copy, "^transformer_")), [("^transformer_", "control_")])
    return chain | seeded("control", additions, TRANSFORMER_WIDTH)


def sdxl_lllite(s, unet, hint=16, hidden=24):
    """`unet` has the model's tensors. The published files have modules in its first half alone."""
    layers = r"^(input|middle|output_blocks\.3).*(attn1\.to_[qkv]|attn2\.to_q)\.weight"
    for name, weight in matching(unet, layers).items():
        module = s / ("lllite_unet_" + name.removesuffix(".weight").replace(".", "_"))
        is_lowest = re.match(r"input_blocks\.[78]|middle", name)
        module.conv("conditioning1.0", hint // 2, 3, (4, 4), 2)
        module.conv("conditioning1.2", hint // 2 if is_lowest else hint, hint // 2, (4, 4), 2)
        if is_lowest:
            module.conv("conditioning1.4", hint, hint // 2, (2, 2), 2)
        module.linear("down.0", hidden, weight.shape[1], bias=True)
        module.linear("mid.0", hidden, hint + hidden, bias=True)
        module.linear("up.0", weight.shape[1], hidden, 0.6, bias=True)


def anima_lllite(s, channels=3, dilations=(), width=24, hint=16, hidden=32):
    """Its trunk's norms have 4 groups and 8. The second block lacks a module for its keys."""
    trunk = s / "lllite_conditioning1"
    for i, shape in enumerate(
        [(width // 2, channels, (4, 4)), (width // 2, width // 2, SQUARE), (width, width // 2, (4, 4))], 1
    ):
        trunk.conv(f"conv{i}", *shape)
        layer_norm(trunk, f"norm{i}", shape[0])
    for i in range(0 if dilations else 4):
        trunk.conv(f"resblocks.{i // 2}.conv{1 + i % 2}", width, width, SQUARE)
        layer_norm(trunk, f"resblocks.{i // 2}.norm{1 + i % 2}", width)
    pyramid = {f"branches.{i}": (width, SQUARE if step > 1 else POINT) for i, step in enumerate(dilations)}
    pyramid |= {"global_conv": (width, POINT), "proj": (width * (len(dilations) + 1), POINT)}
    for name, shape in pyramid.items() if dilations else ():
        trunk.conv(f"aspp.{name}.0", width, *shape)
        layer_norm(trunk, f"aspp.{name}.1", width)
    trunk.conv("proj", hint, width, POINT)
    layer_norm(trunk, "out_norm", hint)
    layers = [*(f"self_attn_{letter}_proj" for letter in "qkv"), "cross_attn_q_proj", "mlp_layer1"]
    for name in {f"{i}_{layer}" for i in range(tiny_models.BLOCKS) for layer in layers} - {
        "1_self_attn_k_proj"
    }:
        module = s / f"lllite_dit_blocks_{name}"
        module.random("depth_embed", hint, 0, 0.5)
        module.linear("down", hidden, TRANSFORMER_WIDTH, bias=True)
        module.linear("mid", hidden, hint + hidden, bias=True)
        module.linear("cond_to_film", 2 * hidden, hint, 0.7, bias=True)
        module.linear("up", TRANSFORMER_WIDTH, hidden, 0.6, bias=True)


def fooocus_patch():
    """Two of each three tensors change. The bounds are by turns one number, one a row and one a column."""
    patch, random = {}, np.random.RandomState(0)
    for i, (name, weight) in enumerate(family_models.build_once(RECIPES["sdxl"]["dit"]).items()):
        shape = [(), (len(weight), *(1 for _ in weight.shape[1:])), weight.shape[-1:]][i // 3 % 3]
        low, high = (sign * 0.4 * weight.std() * random.uniform(0.8, 1.2, shape) for sign in (-1, 1))
        if i % 3 != 2:
            codes = random.randint(256, size=weight.shape).astype(np.uint8)
            patch[f"diffusion_model.{name}"] = (codes, np.array(low, np.float16), np.array(high, np.float16))
    return patch


def ip_adapter(s, unet, resampler=None):
    """`unet` is a recipe. Plus has a `resampler`: its width, that of its heads together, and CLIP's."""
    _, widths, depths, context, *_ = unet
    levels = list(zip(widths, depths, strict=False))
    down, up = ([width for width, depth in levels for _ in range(blocks * depth)] for blocks in (2, 3))
    for i, width in enumerate([*down, *reversed(up), *[widths[-1]] * depths[-1]]):
        s.linear(f"ip_adapter.{2 * i + 1}.to_k_ip", width, context)
        s.linear(f"ip_adapter.{2 * i + 1}.to_v_ip", width, context)
    s = s / "image_proj"
    if not resampler:
        s.linear("proj", 4 * context, CLIP_PROJECTION, bias=True)
        layer_norm(s, "norm", context)
        return
    width, inner, clip_width = resampler
    s.random("latents", (1, 16, width), 0, 1)
    s.linear("proj_in", width, clip_width, bias=True)
    s.linear("proj_out", context, width, bias=True)
    layer_norm(s, "norm_out", context)
    for i in range(4):
        attention, mlp = s / f"layers.{i}.0", s / f"layers.{i}.1"
        layer_norm(attention, "norm1", width)
        layer_norm(attention, "norm2", width)
        attention.linear("to_q", inner, width, SHARP)
        attention.linear("to_kv", 2 * inner, width, SHARP)
        attention.linear("to_out", width, inner)
        layer_norm(mlp, "0", width)
        mlp.linear("1", 4 * width, width, 2)
        mlp.linear("3", width, 4 * width, 0.5)


def redux(s):
    features = RECIPES["flux1"]["dit"][3]
    s.linear("redux_up", 3 * features, SIGLIP_WIDTH, 2, bias=True)
    s.linear("redux_down", features, 3 * features, bias=True)


def vision_layers(s, width, layers, mlp=272):
    for i in range(layers):
        layer = s / f"encoder.layers.{i}"
        layer_norm(layer, "layer_norm1", width)
        for name in ("q", "k", "v", "out"):
            layer.linear(f"self_attn.{name}_proj", width, width, SHARP, bias=True)
        layer_norm(layer, "layer_norm2", width)
        layer.linear("mlp.fc1", mlp, width, 2, bias=True)
        layer.linear("mlp.fc2", width, mlp, bias=True)
    layer_norm(s, "post_layernorm", width)


def clip_vision(s, width, patch, layers, projection=CLIP_PROJECTION, mlp=272):
    s.linear("visual_projection", projection, width)
    s = s / "vision_model"
    s.random("embeddings.class_embedding", width, 0, 1)
    s.linear("embeddings.patch_embedding", width, 3, kernel=(patch, patch))
    s.random("embeddings.position_embedding.weight", ((224 // patch) ** 2 + 1, width), 0, 0.5)
    layer_norm(s, "pre_layrnorm", width)  # so spelt
    vision_layers(s, width, layers, mlp)


def siglip(s):
    """With the real heads of 72, and the real 384 pixels, of which 27 patches cover 378."""
    s = s / "vision_model"
    s.conv("embeddings.patch_embedding", SIGLIP_WIDTH, 3, (14, 14), 2)
    s.random("embeddings.position_embedding.weight", (27 * 27, SIGLIP_WIDTH), 0, 0.5)
    vision_layers(s, SIGLIP_WIDTH, 1)


FILES = {
    "sd1-net": lambda: prefixed("control_model.", controlnet("sd1")),
    "sd1-net-bare": lambda: controlnet("sd1"),
    "sd1-net-diffusers": lambda: diffusers_controlnet(controlnet("sd1")),
    "sd1-other-net": lambda: controlnet("sd1", "other"),
    "sd1-control-lora": lambda: control_lora("sd1"),
    "sdxl-net": lambda: diffusers_controlnet(controlnet("sdxl")),
    "sdxl-net-original": lambda: prefixed("control_model.", controlnet("sdxl")),
    "sdxl-union": lambda: union(6),
    "sdxl-promax": lambda: union(8),
    "sdxl-control-lora": lambda: control_lora("sdxl"),
    "flux1-net": lambda: flux_controlnet(2, 0),
    "flux1-net-singles": lambda: flux_controlnet(1, 2, has_guidance=False),
    "flux1-union": lambda: flux_controlnet(2, 3, modes=10),
    "fun-1": lambda: z_image_fun(2, 16),
    "fun-2.1": lambda: z_image_fun(3, 33),
    "qwen-fun": lambda: qwen_fun(QWEN_BLOCKS // 2),
    "qwen-fun-dense": lambda: qwen_fun(QWEN_BLOCKS),
    "sdxl-lllite": lambda: seeded("lllite", sdxl_lllite, family_models.build_once(RECIPES["sdxl"]["dit"])),
    "anima-lllite": lambda: seeded("lllite", anima_lllite),
    "anima-lllite-pyramid": lambda: seeded("lllite", anima_lllite, 3, (1, 2, 4)),
    "anima-lllite-inpaint": lambda: seeded("lllite", anima_lllite, 4),
    "anima-lllite-hidden": lambda: seeded("lllite", anima_lllite, 4),
    "sd1-ip": lambda: seeded("ip", ip_adapter, RECIPES["sd1"]["dit"]),
    "sd1-ip-plus": lambda: seeded("plus", ip_adapter, RECIPES["sd1"]["dit"], RESAMPLER),
    "sdxl-ip": lambda: seeded("ip", ip_adapter, RECIPES["sdxl"]["dit"]),
    "sdxl-ip-plus": lambda: seeded("plus", ip_adapter, RECIPES["sdxl"]["dit"], RESAMPLER),
    "redux": lambda: seeded("redux", redux),
    "clip": lambda: seeded("clip", clip_vision, CLIP_WIDTH, 14, 3),
    "clip-b": lambda: seeded("clip", clip_vision, 768, 32, 1, scope=Repeating),  # 12 heads, QuickGELU
    "clip-h": lambda: seeded("clip", clip_vision, 1280, 32, 1, scope=Repeating),  # heads of 80
    "clip-other": lambda: seeded("clip", clip_vision, 64, 32, 2, 48),  # fits no adapter
    "siglip": lambda: seeded("siglip", siglip, scope=Repeating),
}
METADATA = {
    "anima-lllite-pyramid": {"lllite.version": "2", "lllite.aspp_dilations": "1,2,4"},
    "anima-lllite-hidden": {"lllite.inpaint_masked_input": "True"},
}
FOOOCUS_HEAD = "fooocus_inpaint_head.pth"


@functools.cache
def weights(name):
    return FILES[name]()


def nested(tensors):
    """An IP-Adapter as its .bin has it."""
    groups = {"image_proj": {}, "ip_adapter": {}}
    for name, values in tensors.items():
        group, rest = name.split(".", 1)
        groups[group][rest] = values
    return groups


def write_file(folder, name):
    """`name` is one of FILES, an IP-Adapter's with .bin after it, or "fooocus"."""
    if name == "fooocus":
        head = seeded(name, Scope.random, "head", (RECIPES["sdxl"]["dit"][1][0], 5, 3, 3), 0, 0.1)
        write_torch(folder / FOOOCUS_HEAD, head)
        return write_torch(folder / "inpaint.fooocus.patch", fooocus_patch())
    if name.endswith(".bin"):
        return write_torch(folder / name, nested(weights(name.removesuffix(".bin"))))
    return write_safetensors(folder / f"{name}.safetensors", weights(name), METADATA.get(name))
