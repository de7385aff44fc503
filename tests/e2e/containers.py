"""Writers of safetensors, GGUF and PyTorch files.

Safetensors is written directly: its numpy binding has no bf16 or fp8, and always aligns the data.
"""

import json
import struct
import zipfile
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

NUMPY_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "I64": "<i8",
    "I8": "i1",
    "U8": "u1",
}


class Stored(NamedTuple):
    """A tensor as a file holds it. `dtype` is the container's word for the type, such as BF16 or Q4_K."""

    dtype: str
    shape: tuple
    data: bytes


def round_to_bf16(values):
    """f32 values that are exact in bf16; ties go to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000)).view(np.float32)


def store(values, dtype=None):
    """By default floats become bf16 and integers I64. What is already stored stays as it is."""
    if isinstance(values, Stored):
        return values
    values = np.asarray(values)
    dtype = dtype or ("I64" if values.dtype.kind == "i" else "BF16")
    if dtype == "BF16":
        data = (round_to_bf16(values).view(np.uint32) >> 16).astype("<u2")
    else:
        data = values.astype(NUMPY_TYPES[dtype])
    return Stored(dtype, values.shape, data.tobytes())


def safetensors_parts(tensors):
    """The header, as a dictionary, and the data, which keeps the order of `tensors`."""
    header, chunks, offset = {}, [], 0
    for name, values in tensors.items():
        dtype, shape, data = store(values)
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [offset, offset + len(data)]}
        chunks.append(data)
        offset += len(data)
    return header, b"".join(chunks)


def safetensors_bytes(header, data, misalign=0):
    """The data starts `misalign` bytes past a multiple of 8."""
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * ((misalign - len(text)) % 8)
    return b"".join([struct.pack("<Q", len(text)), text, data])


def write_safetensors(path, tensors, metadata=None, misalign=0):
    header, data = safetensors_parts(tensors)
    if metadata:
        header["__metadata__"] = metadata
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors_bytes(header, data, misalign))
    return path


def write_shards(folder, stem, tensors, count):
    """Numbered shards and their index, as the Hugging Face libraries save them. Returns the index."""
    names, weight_map = list(tensors), {}
    for i in range(count):
        file = f"{stem}-{i + 1:05d}-of-{count:05d}.safetensors"
        write_safetensors(folder / file, {name: tensors[name] for name in names[i::count]}, {"format": "pt"})
        weight_map |= dict.fromkeys(names[i::count], file)
    index = folder / f"{stem}.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))
    return index


def write_gguf(path, tensors, true_shapes=None, architecture="flux"):
    """Arrays are stored as ggml's tools would: vectors in f32, no outer dimensions of 1, four at most.

    `true_shapes` gives the shapes that ComfyUI-GGUF records for the tensors that it has reshaped.
    """
    writer = gguf.GGUFWriter(path, architecture)
    for name, shape in (true_shapes or {}).items():
        writer.add_array(f"comfy.gguf.orig_shape.{name}", [int(side) for side in shape])
    for name, values in tensors.items():
        is_vector = isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.squeeze().ndim < 2
        dtype, shape, data = store(values, "F32" if is_vector else None)
        while len(shape) > 4 or (len(shape) > 1 and shape[0] == 1):
            shape = (shape[0] * shape[1], *shape[2:])
        rows = np.frombuffer(data, np.uint8).reshape(*shape[:-1], -1)
        writer.add_tensor(name, rows, raw_dtype=gguf.GGMLQuantizationType[dtype])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


class Module(dict):
    """It is pickled as an object, as a torch.nn.Module is."""


def write_torch(path, tree):
    """As torch.save does, for dictionaries and tuples of arrays. See pickletools for the opcodes."""
    storages = []

    def pickled(value):
        if isinstance(value, Module):
            tensors = {name: item for name, item in value.items() if isinstance(item, np.ndarray)}
            state = {"_parameters": tensors, "_modules": {n: m for n, m in value.items() if n not in tensors}}
            return b"cultralytics.nn.tasks\nDetectionModel\n)\x81" + pickled(state) + b"b"
        if isinstance(value, dict):
            return b"}(" + b"".join(pickled(key) + pickled(item) for key, item in value.items()) + b"u"
        if isinstance(value, np.ndarray):
            kind = {"float32": b"Float", "float16": b"Half", "uint8": b"Byte"}[value.dtype.name]
            stored = np.array(value, order="C")
            storages.append(stored.tobytes())
            storage = ("storage", b"ctorch\n%sStorage\n" % kind, str(len(storages) - 1), "cpu", stored.size)
            view = (
                pickled(storage) + b"Q",
                0,
                stored.shape,
                tuple(s // stored.itemsize for s in stored.strides),
                b"\x89",
                b"ccollections\nOrderedDict\n)R",
            )
            return b"ctorch._utils\n_rebuild_tensor_v2\n" + pickled(view) + b"R"
        if isinstance(value, tuple):
            return b"(" + b"".join(map(pickled, value)) + b"t"
        if isinstance(value, str):
            return b"X" + struct.pack("<I", len(value)) + value.encode()
        return value if isinstance(value, bytes) else b"J" + struct.pack("<i", value)

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\2" + pickled(tree) + b".")
        for i, data in enumerate(storages):
            archive.writestr(f"archive/data/{i}", data)
        archive.writestr("archive/version", "3\n")
    return path
