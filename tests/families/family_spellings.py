"""The same weights under other published names. tools/make_family_expected.py holds those of diffusers and
transformers to diffusers' own converters, and loads them strictly."""

import numpy as np
from spellings import FLUX_RULES, rename


def split(tensors, ending, names, sizes=None):
    """Cuts each layer whose name has `ending` by rows, into equal parts or at `sizes` times its inputs."""
    result = {}
    for name, values in tensors.items():
        if ending not in name:
            result[name] = values
            continue
        cuts = [len(values) * size // sizes[-1] for size in sizes[:-1]] if sizes else len(names)
        result |= {
            name.replace(ending, own): part for own, part in zip(names, np.split(values, cuts), strict=True)
        }
    return result


def diffusers_unet(tensors):
    def down(match):
        level, place = divmod(int(match[1]) - 1, 3)
        return f"down_blocks.{level}." + ("downsamplers.0." if place == 2 else f"{kinds[match[2]]}.{place}.")

    def up(match):
        level, place = divmod(int(match[1]), 3)
        return f"up_blocks.{level}." + ("upsamplers.0.conv." if match[3] else f"{kinds[match[2]]}.{place}.")

    kinds = {"0": "resnets", "1": "attentions"}
    rules = [
        (r"^time_embed\.(\d)", lambda m: f"time_embedding.linear_{int(m[1]) // 2 + 1}"),
        (r"^label_emb\.0\.(\d)", lambda m: f"add_embedding.linear_{int(m[1]) // 2 + 1}"),
        (r"^input_blocks\.0\.0", "conv_in"),
        (r"^input_blocks\.(\d+)\.(\d)\.", down),
        (r"^output_blocks\.(\d+)\.(\d)\.(conv\.)?", up),
        (r"^middle_block\.1", "mid_block.attentions.0"),
        (r"^middle_block\.(\d)", lambda m: f"mid_block.resnets.{int(m[1]) // 2}"),
        (r"^out\.0", "conv_norm_out"),
        (r"^out\.2", "conv_out"),
        (r"\.op\.", ".conv."),
        (r"in_layers\.0", "norm1"),
        (r"in_layers\.2", "conv1"),
        (r"out_layers\.0", "norm2"),
        (r"out_layers\.3", "conv2"),
        (r"emb_layers\.1", "time_emb_proj"),
        (r"skip_connection", "conv_shortcut"),
    ]
    return rename(tensors, rules)


def transformers_clip_g(tensors):
    tensors = split(tensors, "attn.in_proj_", [f"attn.{letter}_proj." for letter in "qkv"])
    rules = [
        (r"^token_embedding", "embeddings.token_embedding"),
        (r"^positional_embedding", "embeddings.position_embedding.weight"),
        (r"^transformer\.resblocks", "encoder.layers"),
        (r"^ln_final", "final_layer_norm"),
        (r"ln_", "layer_norm"),
        (r"\.attn\.", ".self_attn."),
        (r"c_fc", "fc1"),
        (r"c_proj", "fc2"),
        (r"^", "text_model."),
    ]
    projection = tensors.pop("text_projection")
    return rename(tensors, rules) | {"text_projection.weight": projection.T}


def diffusers_z_image(tensors):
    rules = [
        (r"^(x_embedder|final_layer)", r"all_\1.2-1"),
        (r"attention\.out", "attention.to_out.0"),
        (r"\.([qk])_norm", r".norm_\1"),
    ]
    return rename(split(tensors, ".qkv.", [".to_q.", ".to_k.", ".to_v."]), rules)


def diffusers_flux1(tensors):
    tensors = split(tensors, ".qkv.", [".q.", ".k.", ".v."])
    tensors = split(tensors, "linear1", ["attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"], (1, 2, 3, 7))
    tensors |= {n: np.concatenate(np.split(v, 2)[::-1]) for n, v in tensors.items() if "adaLN" in n}
    rules = [
        (r"^img_in", "x_embedder"),
        (r"^txt_in", "context_embedder"),
        (r"^time_in", "time_text_embed.timestep_embedder"),
        (r"^guidance_in", "time_text_embed.guidance_embedder"),
        (r"^vector_in", "time_text_embed.text_embedder"),
        (r"\.in_layer", ".linear_1"),
        (r"\.out_layer", ".linear_2"),
        (r"img_mod\.lin", "norm1.linear"),
        (r"txt_mod\.lin", "norm1_context.linear"),
        (r"modulation\.lin", "norm.linear"),
        *FLUX_RULES,
        (r"_mlp\.0", "_mlp.net.0.proj"),
        (r"_mlp\.2", "_mlp.net.2"),
        (r"img_mlp", "ff"),
        (r"txt_mlp", "ff_context"),
        (r"linear2", "proj_out"),
    ]
    return rename(tensors, rules)


def diffusers_dit(family, tensors):
    return {"z-image": diffusers_z_image, "flux1": diffusers_flux1}.get(family, diffusers_unet)(tensors)


def llama_cpp_t5(tensors):
    rules = [
        (r"^shared", "token_embd"),
        (r"^encoder\.final_layer_norm", "enc.output_norm"),
        (r"^encoder\.block", "enc.blk"),
        (r"layer\.0\.SelfAttention\.relative_attention_bias", "attn_rel_b"),
        (r"layer\.0\.(SelfAttention\.|layer_)", "attn_"),
        (r"layer\.1\.(DenseReluDense\.|layer_)", "ffn_"),
        (r"wi_0", "gate"),
        (r"wi_1", "up"),
        (r"_wo", "_down"),
    ]
    return rename(tensors, rules)
