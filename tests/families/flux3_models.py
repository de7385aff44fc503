"""FLUX.3-klein's variants, other spellings and jobs. family_models.py has its tensors.

After changing anything here, run tools/make_flux3_expected.py.
"""

from dataclasses import dataclass

import numpy as np
from family_cases import BOX, FLOW, FOXES, UNGUIDED, Case, peft_adapter
from family_models import SIZES, Packed, build, build_once, stored_once, write_parts
from spellings import rename

TINY = SIZES["tiny"]["flux3"]


def as_variant(tensors, variant):
    return {name: v for name, v in tensors.items() if not (variant == "base" and "ref_time_in" in name)}


def weights(part, variant=""):
    return as_variant(build_once(TINY[part]), variant)


def write_model(folder, variant="", size="tiny"):
    """In its makers' layout. Returns the flags that load it."""
    flags = []
    for part, recipe in SIZES[size]["flux3"].items():
        tensors = stored_once(recipe) if size == "tiny" else build(recipe, Packed)
        flags += write_parts(folder, {part: as_variant(tensors, variant)})
    return flags


def diffusers_flux3(tensors):
    tensors = tensors | {n: np.concatenate(np.split(v, 2)[::-1]) for n, v in tensors.items() if "adaLN" in n}
    rules = [
        (r"^emb_in", "x_embedders"),
        (r"^txt_in", "context_embedder"),
        (r"^time_in", "timestep_embedder"),
        (r"^ref_time_in", "target_timestep_embedder"),
        (r"^content_", ""),
        (r"^single_blocks", "single_transformer_blocks"),
        (r"^final_layer\.image\.adaLN_modulation\.1", "norm_out.linear"),
        (r"^final_layer\.image\.linear", "proj_out"),
        (r"\.in_layer", ".linear_1"),
        (r"\.out_layer", ".linear_2"),
        (r"\.lin\.", ".linear."),
        (r"\.([qkv])_proj", r".attn.to_\1"),
        (r"attn_out", "attn.to_out.0"),
        (r"norm\.([qk])\w+_norm\.scale", r"attn.norm_\1.weight"),
        (r"mlp_(in|out)", r"ff.linear_\1"),
    ]
    return rename(tensors, rules)


def fused(tensors):
    """With q, k and v as one matrix, as in ComfyUI's quantised files."""
    whole = {
        name.replace("q_proj", "qkv"): np.concatenate([tensors[name.replace("q_", f"{x}_")] for x in "qkv"])
        for name in tensors
        if ".q_proj." in name
    }
    return {name: values for name, values in tensors.items() if "_proj." not in name} | whole


def lora():
    """Of every layer, as diffusers saves it."""
    return peft_adapter(diffusers_flux3(weights("dit")))


SHIFT = 16  # the makers' own; diffusers and stable-diffusion.cpp have their earlier 6.93


@dataclass(frozen=True)
class Flux3Case(Case):
    family: str = "flux3"
    scheduler = "simple"

    def adapter(self):
        return lora()

    def flags(self, folder):
        return ["--flow-shift", SHIFT, *super().flags(folder)]


TWO = ((32, 64), (70, 35))  # the second is cropped

CASES = {
    "flux3": Flux3Case(steps=4, **UNGUIDED),
    "flux3-base": Flux3Case(variant="base", negative="", references=((64, 64),), **FLOW),
    "flux3-long": Flux3Case(variant="base", pieces=((FOXES * 6, 1),), **FLOW),
    "flux3-many-steps": Flux3Case(steps=40, size=(32, 32), cfg_scale=1),
    "flux3-references": Flux3Case(references=TWO, **UNGUIDED),
    "flux3-lora": Flux3Case(lora=True, references=TWO, **UNGUIDED),
    "flux3-init": Flux3Case(steps=10, strength=0.2, **UNGUIDED),
    "flux3-mask": Flux3Case(steps=4, strength=0.6, mask=BOX, cfg_scale=1),
}
