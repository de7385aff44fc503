"""Writes a model at full size, with random bf16 weights, and prints its flags.

    python bench/random_model.py FAMILY FOLDER
    python bench/random_model.py klein|anima|krea2 FOLDER [TYPE]
    python bench/random_model.py klein|anima|krea2 FOLDER lora
    python bench/random_model.py sdxl FOLDER controls

TYPE, such as Q4_K, makes the denoiser a quantised GGUF file. `lora` writes FAMILY-lora, of rank 32 on every
layer of the blocks, and `controls` a ControlNet and an IP-Adapter. stable-diffusion.cpp loads
these files too.
"""

import functools
import json
import math
import struct
import sys
import zlib
from pathlib import Path

import gguf
import numpy as np
from PIL import Image

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS), *(str(TESTS / folder) for folder in ("e2e", "families", "control", "edit", "lora"))]

import control_models  # noqa: E402
import family_models  # noqa: E402
import tiny_models  # noqa: E402
import weight_types  # noqa: E402

QWEN_VAE = (tiny_models.qwen_vae, (96, 192, 384, 384))


def qwen3_06b(s):
    tiny_models.qwen3(s / "model", 28, 1024, heads=16, kv_heads=8, head_dim=128, mlp=3072)


FULL_SIZES = {
    "klein": {
        "dit": (tiny_models.klein_dit, 3072, 128, 5, 20, 2560, 256),
        "encoder": (family_models.qwen3_4b,),
        "vae": (family_models.flux2_vae, *family_models.REAL_VAE),
    },
    "anima": {
        "dit": (tiny_models.anima_dit, 2048, 128, 28, 256, (1024, 1024, 64, 6)),
        "encoder": (qwen3_06b,),
        "vae": QWEN_VAE,
    },
    "krea2": {
        "dit": (tiny_models.krea2_dit, 6144, 1536, 128, 16384, 28, (2560, 128, 6912), 256),
        "encoder": (family_models.qwen3_4b,),
        "vae": QWEN_VAE,
    },
}

POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)  # a prime, so that rows differ


class Recipes(family_models.Scope):
    def random(self, name, shape, mean, deviation):
        deviation = min(deviation, mean / 10) if name.endswith("running_var") else deviation  # never negative
        self.tensors[self.prefix + name] = (shape if isinstance(shape, tuple) else (shape,), mean, deviation)


@functools.lru_cache(64)
def pool(mean, deviation):
    return ((POOL * np.float32(deviation) + np.float32(mean)).view(np.uint32) >> 16).astype("<u2")


@functools.lru_cache(64)
def pool_of_blocks(type_name, deviation):
    values = POOL[: 3889 * 256].reshape(-1, 256) * np.float32(deviation)  # 3889 is a prime too
    return np.frombuffer(weight_types.to_gguf({"pool": values}, type_name)[0]["pool"].data, np.uint8)


def write_repeated(file, source, start, count):
    while count > 0:
        count -= file.write(source[start : start + count]) // source.itemsize
        start = 0


def write_gguf(path, recipes, type_name):
    """Large matrices take the type, and the rest is bf16."""
    writer, sources = gguf.GGUFWriter(path, "flux"), []
    for name, (shape, mean, deviation) in recipes.items():
        is_large = len(shape) == 2 and min(shape) >= 256 and shape[1] % 256 == 0
        kind = gguf.GGMLQuantizationType[type_name if is_large else "BF16"]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(shape) // block_values * block_bytes
        source = pool_of_blocks(type_name, deviation) if is_large else pool(mean, deviation).view(np.uint8)
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        sources.append((source, zlib.crc32(name.encode()) % (len(source) // block_bytes) * block_bytes, size))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        for source, start, size in sources:
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            write_repeated(file, source, start, size)
    return path


def write(path, recipes):
    header, offset = {}, 0
    for name, (shape, _, _) in recipes.items():
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, (shape, mean, deviation) in recipes.items():
            write_repeated(
                file, pool(mean, deviation), zlib.crc32(name.encode()) % len(POOL), math.prod(shape)
            )
    return path


def write_in_parts(family, folder, type_name=None):
    parts = {part: family_models.build(recipe, Recipes) for part, recipe in FULL_SIZES[family].items()}
    for part, recipes in parts.items():
        if part == "dit" and type_name:
            file = write_gguf(folder / f"{family}-{type_name}.gguf", recipes, type_name)
        else:
            file = folder / f"{family}-{part}.safetensors"
            file = file if file.exists() else write(file, recipes)
        print(family_models.FLAGS[part], file)


def write_family(family, folder):
    parts = {
        part: family_models.build(recipe, Recipes)
        for part, recipe in family_models.SIZES["full"][family].items()
    }
    if prefixes := family_models.PREFIXES.get(family):
        whole = {prefixes[part] + name: recipe for part in parts for name, recipe in parts[part].items()}
        print("-m", write(folder / f"{family}.safetensors", whole))
    else:
        for part, recipes in parts.items():
            flag = "--t5xxl" if (family, part) == ("flux1", "encoder") else family_models.FLAGS[part]
            print(flag, write(folder / f"{family}-{part}.safetensors", recipes))


def write_lora(family, folder, rank=32):
    recipes = {}
    for name, (shape, _, _) in family_models.build(FULL_SIZES[family]["dit"], Recipes).items():
        is_of_text = "txtfusion" in name or "llm_adapter" in name
        if len(shape) == 2 and "blocks." in name and name.endswith(".weight") and not is_of_text:
            layer = "diffusion_model." + name.removesuffix(".weight").removeprefix("net.")
            recipes[f"{layer}.lora_down.weight"] = ((rank, shape[1]), 0, shape[1] ** -0.5)
            recipes[f"{layer}.lora_up.weight"] = ((shape[0], rank), 0, 0.03)
    print("--lora-model-dir", write(folder / f"{family}-lora.safetensors", recipes).parent)


def write_controls(family, folder):
    def build(*recipe):
        return family_models.build(recipe, Recipes)

    unet = family_models.SIZES["full"][family]["dit"]
    hint = build(control_models.hint_and_outputs, unet[1], (16, 32, 96, 256))
    for flag, recipes in {
        "control-net": control_models.unet_half(build(*unet)) | hint,
        "ip-adapter": build(control_models.ip_adapter, unet, (1280, 1280, 1280)),
        "clip_vision": build(control_models.clip_vision, 1280, 14, 32, 1024, 5120),
    }.items():
        print(f"--{flag}", write(folder / f"{family}-{flag}.safetensors", recipes))
    picture = folder / "control.png"
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).resize((1024, 1024)).save(picture)
    print("--control-image", picture, "--ip-adapter-image", picture)


def main(family, folder, kind=None):
    if kind in ("lora", "controls"):
        (write_lora if kind == "lora" else write_controls)(family, Path(folder))
    elif family in FULL_SIZES:
        write_in_parts(family, Path(folder), kind)
    else:
        write_family(family, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
