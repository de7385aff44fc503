"""Tiny models whose activations are huge, as real ones' can be, but whose pictures are unchanged.

Every network normalises its residual stream before reading it. So multiplying all that writes to a stream
by one factor changes nothing but the effect of the norms' epsilon. Where a branch is linear in one of its
inner values (attention's values, the plain half of a SwiGLU), the factor goes there, so that the inputs of
matrix products become huge too.
"""

import re

from tiny_models import weights

ALL = slice(None)

QWEN3 = {r"embed_tokens|v_proj|up_proj": ALL}
KREA2_BLOCK = r".*(attn\.wv|mlp\.up)\."
QWEN_VAE = {
    r"^decoder\.(conv1|.*residual\.[26]|.*proj\.bias|.*(shortcut|resample\.1)\.bias)": ALL,
    r"^decoder.*to_qkv": slice(128, None),
}
# klein's fused matrices hold q, k and v of 64 rows each, and SwiGLU's gate and plain half of 192 each.
KLEIN_BLOCKS = {
    r"^img_in": ALL,
    r"\.qkv": slice(128, None),
    r"_mlp\.0": slice(192, None),
    r"linear1": [*range(128, 192), *range(384, 576)],
}

# For each family and place: the parts to change, and in each the rows to multiply, by a pattern of names.
PLACES = {
    "klein": {
        "encoder": {"encoder": QWEN3, "dit": KLEIN_BLOCKS},  # the states enter the denoiser's stream raw
        "dit": {"dit": KLEIN_BLOCKS | {r"^txt_in": ALL}},
        "vae": {
            "vae": {
                r"^decoder\.(conv_in|.*conv[12]|.*attn_1\.v|.*(proj_out|shortcut|sample\.conv)\.bias)": ALL
            }
        },
    },
    "anima": {
        "encoder": {"encoder": QWEN3},
        "adapter": {"dit": {r"llm_adapter\.(embed|.*v_proj|.*mlp\.2|out_proj\.bias)": ALL}},
        "dit": {"dit": {r"^net\.(x_embedder|blocks.*(v_proj|layer2))": ALL}},
        "vae": {"vae": QWEN_VAE},
    },
    "krea2": {
        "encoder": {"encoder": QWEN3, "dit": {"^txtfusion" + KREA2_BLOCK: ALL}},
        "dit": {"dit": {r"^(first|txtmlp\.3)\.|^blocks" + KREA2_BLOCK: ALL}},
    },
}


def plant(family, place, factor):
    """The changed parts. `factor` is a power of two, so that the weights stay exact in bf16."""
    parts = {}
    for part, rules in PLACES[family][place].items():
        tensors = parts[part] = weights(family, part)
        for pattern, rows in rules.items():
            names = [name for name in tensors if re.search(pattern, name)]
            assert names, pattern
            for name in names:
                tensors[name] = tensors[name].copy()
                tensors[name][rows] *= factor
    return parts
