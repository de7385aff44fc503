"""Makes tests/formats/data: files written by the gguf and safetensors packages, which hold the right answers.

A tensor NAME comes with NAME.expected, its true values as the gguf package or torch computes them.
Run it from the repository's root. It needs gguf, safetensors and torch.
"""

import json
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path("tests/formats/data")
ENCODED = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
DECODED = [*ENCODED, "q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs", "f16", "bf16"]


def ggml_type(name: str) -> gguf.GGMLQuantizationType:
    return gguf.GGMLQuantizationType[name.upper()]


def random_blocks(rng: np.random.Generator, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Random bytes and their 512 values, drawn again while a NaN scale would hide a block."""
    values, size = gguf.GGML_QUANT_SIZES[ggml_type(name)]
    while True:
        stored = rng.integers(0, 256, (2, 256 // values * size), dtype=np.uint8)
        with np.errstate(invalid="ignore"):
            expected = gguf.dequantize(stored, ggml_type(name))
        if values == 1 or np.isfinite(expected).all():
            return stored, expected


def encoder_input(rng: np.random.Generator) -> np.ndarray:
    """Blocks of 32 values: the corner cases, then normal values of many sizes."""
    ramp = np.arange(32)
    corners = [
        np.zeros(32),
        np.full(32, 0.3),
        np.where(ramp % 2, 1.0, -1.0),  # peaks of both signs
        np.where(ramp % 2, -1.0, 1.0),
        np.append(ramp[:31] - 15.5, 127),  # halfway between levels
        np.append(ramp[:31] / 2 - 7.5, -8),
        np.append(np.full(31, 0.49999997), 127),
        rng.uniform(5, 6, 32),
    ]
    normal = rng.normal(size=(24, 32)) * np.logspace(-7, 3, 24)[:, None]
    return np.concatenate([corners, normal]).astype(np.float32)


def write_gguf(rng: np.random.Generator) -> None:
    writer = gguf.GGUFWriter(FOLDER / "types.gguf", "test")
    writer.add_custom_alignment(64)
    writer.add_token_list(["a", "", "猫"])
    writer.add_array("nested", [[1.5, 2.5], [3.5]])
    writer.add_array("comfy.gguf.orig_shape.reshaped", [8, 4, 16])
    for name in DECODED:
        stored, expected = random_blocks(rng, name)
        writer.add_tensor(name, stored, raw_dtype=ggml_type(name))
        writer.add_tensor(f"{name}.expected", expected)

    source = encoder_input(rng)
    writer.add_tensor("source", source)
    for name in ENCODED:
        writer.add_tensor(
            f"{name}.encoded", gguf.quantize(source, ggml_type(name)), raw_dtype=ggml_type(name)
        )

    writer.add_tensor("reshaped", np.arange(512, dtype=np.float16).reshape(2, 256))
    writer.add_tensor("five", np.zeros((2, 3, 1, 4, 5), np.float32))
    writer.add_tensor("iq2_xxs", np.zeros((1, 66), np.uint8), raw_dtype=ggml_type("iq2_xxs"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rotation(group: int) -> torch.Tensor:
    four = 0.5 - torch.eye(4, dtype=torch.float64).flip(0)
    return four if group == 4 else torch.kron(four, rotation(group // 4))


def write_safetensors() -> None:
    tensors: dict[str, torch.Tensor] = {"unused": torch.arange(3)}
    in_header = {}

    def add(name: str, stored: torch.Tensor, expected: torch.Tensor) -> None:
        tensors[name] = stored
        tensors[f"{name}.expected"] = expected.float()

    for name, kind in [("f8_e4m3", torch.float8_e4m3fn), ("f8_e5m2", torch.float8_e5m2), ("i8", torch.int8)]:
        every_code = torch.arange(256, dtype=torch.uint8).view(kind)
        add(name, every_code, every_code)
    doubles = torch.randn(64, dtype=torch.float64)
    add("f64", doubles, doubles)

    corners = [0, -0.0, 2**-25, 1.5 * 2**-24, 2**-14 - 2**-25, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8]
    corners += [1 + 3 * 2**-8, 65504, 65519.99, 65520, 3.4e38, 1e-40, float("inf"), -float("inf")]
    source = torch.cat([torch.tensor(corners), torch.randn(240) * torch.logspace(-9, 5, 240)])
    tensors |= {"source": source, "f16.encoded": source.half(), "bf16.encoded": source.bfloat16()}

    for layer, part in [("fp8", "weight_scale"), ("old_fp8", "scale_weight")]:
        stored = (100 * torch.randn(3, 20)).to(torch.float8_e4m3fn)
        tensors[f"{layer}.{part}"] = scale = torch.rand(())
        add(f"{layer}.weight", stored, stored.float() * scale)

    for layer, shape, group in [("int8", (300, 3), 0), ("rot16", (3, 32), 16), ("rot256", (2, 512), 256)]:
        stored = torch.randint(-127, 128, shape, dtype=torch.int8)
        tensors[f"{layer}.weight_scale"] = scale = torch.rand(shape[0], 1) / 127
        description: dict[str, object] = {"format": "int8_tensorwise"}
        expected = stored.double() * scale.double()
        if group:
            description |= {"convrot": True, "convrot_groupsize": group}
            expected = (expected.reshape(-1, group) @ rotation(group)).reshape(shape)
        add(f"{layer}.weight", stored, expected)
        if group == 16:
            in_header[layer] = description
        else:
            tensors[f"{layer}.comfy_quant"] = torch.tensor(list(json.dumps(description).encode())).byte()

    metadata = {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": in_header})}
    save_file(tensors, FOLDER / "types.safetensors", metadata)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(1)
    write_gguf(np.random.default_rng(2))
    write_safetensors()
