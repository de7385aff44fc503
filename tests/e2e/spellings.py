"""The tiny models' weights under the other names that published files use.

tools/make_expected.py loads the diffusers spellings strictly into diffusers' modules, and compares them
with the output of diffusers' own converters.
"""

import re

import numpy as np
from tiny_models import weights

# What FLUX.1 and FLUX.2 share in diffusers.
FLUX_RULES = [
    (r"^final_layer\.linear", "proj_out"),
    (r"^final_layer\.adaLN_modulation\.1", "norm_out.linear"),
    (r"^double_blocks", "transformer_blocks"),
    (r"^single_blocks", "single_transformer_blocks"),
    (r"img_attn\.([qkv])\.", r"attn.to_\1."),
    (r"txt_attn\.([qkv])\.", r"attn.add_\1_proj."),
    (r"img_attn\.proj", "attn.to_out.0"),
    (r"txt_attn\.proj", "attn.to_add_out"),
    (r"txt_attn\.norm\.(.)\w+\.scale", r"attn.norm_added_\1.weight"),
    (r"(?:img_attn\.)?norm\.(.)\w+\.scale", r"attn.norm_\1.weight"),
]

LLAMA_CPP_RULES = [
    (r"^embed_tokens", "token_embd"),
    (r"^norm", "output_norm"),
    (r"^layers", "blk"),
    (r"self_attn\.o_proj", "attn_output"),
    (r"self_attn\.(.)_proj", r"attn_\1"),
    (r"self_attn\.", "attn_"),
    (r"input_layernorm", "attn_norm"),
    (r"post_attention_layernorm", "ffn_norm"),
    (r"mlp\.(\w+)_proj", r"ffn_\1"),
]

# What the autoencoders of Qwen-Image and Qwen-Image 2.1 share in diffusers.
WAN_RULES = [
    (r"^conv1", "quant_conv"),
    (r"^conv2", "post_quant_conv"),
    (r"coder\.conv1", "coder.conv_in"),
    (r"head\.0", "norm_out"),
    (r"head\.2", "conv_out"),
    (r"middle\.1", "mid_block.attentions.0"),
    (r"middle\.(\d)", lambda m: f"mid_block.resnets.{int(m[1]) // 2}"),
    (r"residual\.(\d)", lambda m: {"0": "norm1", "2": "conv1", "3": "norm2", "6": "conv2"}[m[1]]),
    (r"shortcut", "conv_shortcut"),
]


def rename(tensors, rules):
    """Applies every (pattern, replacement) to every name, in order."""
    renamed = {}
    for name, values in tensors.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        renamed[name] = values
    assert len(renamed) == len(tensors)
    return renamed


def prefixed(prefix, tensors):
    return {prefix + name: values for name, values in tensors.items()}


def bare_dit(family):
    return rename(weights(family, "dit"), [(r"^net\.", "")])


def comfy_dit(family):
    """As ComfyUI saves a denoiser again."""
    rules = [(r"_norm\.scale$", "_norm.weight")]
    return prefixed("model.diffusion_model.", rename(bare_dit(family), rules))


def bare_encoder(family):
    """The text model alone, as transformers' Qwen3Model saves it."""
    text = {name: values for name, values in weights(family, "encoder").items() if ".visual." not in name}
    return rename(text, [(r"^model\.(language_model\.)?", "")])


def llama_cpp_encoder(family):
    return rename(bare_encoder(family), LLAMA_CPP_RULES)


def all_in_one(family, vae_prefix):
    encoder = {"klein": "qwen3_4b", "anima": "qwen3_06b", "krea2": "qwen3vl_4b"}[family]
    return (
        comfy_dit(family)
        | prefixed(f"text_encoders.{encoder}.transformer.", weights(family, "encoder"))
        | {f"text_encoders.{encoder}.logit_scale": np.array(4.6, np.float32)}
        | prefixed(vae_prefix, weights(family, "vae"))
    )


def diffusers_klein():
    tensors = {}
    for name, values in weights("klein", "dit").items():
        if ".qkv." in name:
            for letter, third in zip("qkv", np.split(values, 3), strict=True):
                tensors[name.replace("qkv", letter)] = third
        elif "adaLN" in name:  # scale, then shift
            tensors[name] = np.concatenate(np.split(values, 2)[::-1])
        else:
            tensors[name] = values
    rules = [
        (r"^img_in", "x_embedder"),
        (r"^txt_in", "context_embedder"),
        (r"^time_in\.in_layer", "time_guidance_embed.timestep_embedder.linear_1"),
        (r"^time_in\.out_layer", "time_guidance_embed.timestep_embedder.linear_2"),
        (r"\.lin\.", ".linear."),
        *FLUX_RULES,
        (r"_mlp\.0", "_mlp.linear_in"),
        (r"_mlp\.2", "_mlp.linear_out"),
        (r"img_mlp", "ff"),
        (r"txt_mlp", "ff_context"),
        (r"linear1", "attn.to_qkv_mlp_proj"),
        (r"linear2", "attn.to_out"),
    ]
    return rename(tensors, rules)


def diffusers_anima():
    """Without the adapter, which diffusers keeps apart."""
    rules = [
        (r"^blocks", "transformer_blocks"),
        (r"^x_embedder\.proj\.1", "patch_embed.proj"),
        (r"^t_embedder\.1", "time_embed.t_embedder"),
        (r"^t_embedding_norm", "time_embed.norm"),
        (r"adaln_modulation_self_attn\.", "norm1.linear_"),
        (r"adaln_modulation_cross_attn\.", "norm2.linear_"),
        (r"adaln_modulation_mlp\.", "norm3.linear_"),
        (r"self_attn", "attn1"),
        (r"cross_attn", "attn2"),
        (r"output_proj", "to_out.0"),
        (r"\.([qkv])_proj", r".to_\1"),
        (r"\.([qk])_norm", r".norm_\1"),
        (r"mlp\.layer1", "ff.net.0.proj"),
        (r"mlp\.layer2", "ff.net.2"),
        (r"^final_layer\.adaln_modulation\.", "norm_out.linear_"),
        (r"^final_layer\.linear", "proj_out"),
    ]
    return rename({n: v for n, v in bare_dit("anima").items() if not n.startswith("llm_adapter.")}, rules)


def diffusers_anima_adapter():
    prefix = "llm_adapter."
    return {n.removeprefix(prefix): v for n, v in bare_dit("anima").items() if n.startswith(prefix)}


def diffusers_krea2():
    tensors = weights("krea2", "dit")
    tensors |= {name: values.reshape(6, -1) for name, values in tensors.items() if name.endswith(".mod.lin")}
    layers = {
        "first": "img_in",
        "last": "final_layer",
        "blocks": "transformer_blocks",
        "txtfusion": "text_fusion",
        "tmlp.0": "time_embed.linear_1",
        "tmlp.2": "time_embed.linear_2",
        "tproj.1": "time_mod_proj",
        "txtmlp.0": "txt_in.norm",
        "txtmlp.1": "txt_in.linear_1",
        "txtmlp.3": "txt_in.linear_2",
    }
    rules = [
        *((f"^{re.escape(old)}", new) for old, new in layers.items()),
        (r"mod\w*\.lin$", "scale_shift_table"),
        (r"attn\.wo", "attn.to_out.0"),
        (r"attn\.w?([qkv]|gate)\.", r"attn.to_\1."),
        (r"qknorm\.(.)norm", r"norm_\1"),
        (r"prenorm", "norm1"),
        (r"postnorm", "norm2"),
        (r"\bmlp\b", "ff"),
        (r"scale$", "weight"),
    ]
    return rename(tensors, rules)


def diffusers_dit(family):
    return {"klein": diffusers_klein, "anima": diffusers_anima, "krea2": diffusers_krea2}[family]()


def diffusers_kl_vae(tensors):
    tensors = tensors | {n: v[:, :, 0, 0] for n, v in tensors.items() if ".attn_1." in n and v.ndim == 4}
    rules = [
        (r"^\w+coder\.(\w*quant_conv)", r"\1"),
        (r"\.down\.", ".down_blocks."),
        (r"\.up\.(\d)", lambda m: f".up_blocks.{3 - int(m[1])}"),
        (r"\.block\.", ".resnets."),
        (r"sample\.conv", "samplers.0.conv"),
        (r"mid\.block_(\d)", lambda m: f"mid_block.resnets.{int(m[1]) - 1}"),
        (r"attn_1\.norm", "attn_1.group_norm"),
        (r"attn_1\.([qkv])\.", r"attn_1.to_\1."),
        (r"attn_1\.proj_out", "attn_1.to_out.0"),
        (r"mid\.attn_1", "mid_block.attentions.0"),
        (r"nin_shortcut", "conv_shortcut"),
        (r"norm_out", "conv_norm_out"),
    ]
    return rename(tensors, rules)


def diffusers_qwen_vae():
    def up_block(match):
        level, place = divmod(int(match[1]), 4)
        return f"up_blocks.{level}." + ("upsamplers.0" if place == 3 else f"resnets.{place}")

    rules = [
        *WAN_RULES,
        (r"downsamples", "down_blocks"),
        (r"upsamples\.(\d+)", up_block),
    ]
    return rename(weights("anima", "vae"), rules)


def diffusers_vae(family):
    return diffusers_kl_vae(weights(family, "vae")) if family == "klein" else diffusers_qwen_vae()
