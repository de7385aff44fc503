"""Depth Anything V2 and YOLOv8 with random weights, in the published layouts.

After a change, run tools/make_vision_expected.py.
"""

import math
import re
import zlib

import numpy as np
from containers import Module, store, write_safetensors, write_torch

PATCH, NORM_EPS = 14, 1e-3


class Weights(dict):
    def normal(self, name, shape, deviation, mean=0):
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(mean, deviation, shape)
        self[name] = values.astype(np.float16).astype(np.float32)

    def layer(self, name, *shape, gain=1, bias=0):
        self.normal(f"{name}.weight", shape, gain / math.sqrt(math.prod(shape[1:])))
        if bias is not None:
            self.normal(f"{name}.bias", shape[0], 0.1, bias)

    def norm(self, name, width):
        self.normal(f"{name}.weight", width, 0.1, 1)
        self.normal(f"{name}.bias", width, 0.1)


# ---- Depth Anything, in the makers' names ----

DEPTH = {"width": 128, "layers": 8, "grid": 3, "necks": (8, 16, 24, 40), "features": 16}


def depth_anything(width, layers, grid, necks, features):
    w = Weights()
    w.layer("pretrained.patch_embed.proj", width, 3, PATCH, PATCH)
    w.normal("pretrained.cls_token", (1, 1, width), 1)
    w.normal("pretrained.mask_token", (1, width), 1)
    w.normal("pretrained.pos_embed", (1, 1 + grid**2, width), 1)
    for block in (f"pretrained.blocks.{i}" for i in range(layers)):
        for n in (1, 2):
            w.norm(f"{block}.norm{n}", width)
            w.normal(f"{block}.ls{n}.gamma", width, 0.3, 0.7)
        for name, outs, ins in (
            ("attn.qkv", 3, 1),
            ("attn.proj", 1, 1),
            ("mlp.fc1", 4, 1),
            ("mlp.fc2", 1, 4),
        ):
            w.layer(f"{block}.{name}", outs * width, ins * width, gain=1.4)
    w.norm("pretrained.norm", width)
    for i, (neck, kernel) in enumerate(zip(necks, (4, 2, 0, 3), strict=True)):
        w.layer(f"depth_head.projects.{i}", neck, width, 1, 1)
        if kernel:
            w.layer(f"depth_head.resize_layers.{i}", neck, neck, kernel, kernel, gain=kernel if i < 2 else 1)
        w.layer(f"depth_head.scratch.layer{i + 1}_rn", features, neck, 3, 3, bias=None)
        stage = f"depth_head.scratch.refinenet{i + 1}"
        w.layer(f"{stage}.out_conv", features, features, 1, 1)
        for conv in ("1.conv1", "1.conv2", "2.conv1", "2.conv2"):
            w.layer(f"{stage}.resConfUnit{conv}", features, features, 3, 3)
    w.layer("depth_head.scratch.output_conv1", features // 2, features, 3, 3)
    w.layer("depth_head.scratch.output_conv2.0", 32, features // 2, 3, 3)
    w.layer("depth_head.scratch.output_conv2.2", 1, 32, 1, 1, bias=2)
    return w


IN_TRANSFORMERS = {
    r"pretrained.patch_embed.proj": "backbone.embeddings.patch_embeddings.projection",
    r"pretrained.pos_embed": "backbone.embeddings.position_embeddings",
    r"pretrained.(\w+_token)": r"backbone.embeddings.\1",
    r"pretrained.blocks": "backbone.encoder.layer",
    r"pretrained.norm": "backbone.layernorm",
    r"attn.proj": "attention.output.dense",
    r"ls(\d).gamma": r"layer_scale\1.lambda1",
    r"depth_head.projects.(\d)": r"neck.reassemble_stage.layers.\1.projection",
    r"depth_head.resize_layers.(\d)": r"neck.reassemble_stage.layers.\1.resize",
    r"depth_head.scratch.layer(\d)_rn": lambda m: f"neck.convs.{int(m[1]) - 1}",
    r"depth_head.scratch.refinenet(\d)": lambda m: f"neck.fusion_stage.layers.{4 - int(m[1])}",
    r"resConfUnit(\d).conv": r"residual_layer\1.convolution",
    r"out_conv": "projection",
    r"depth_head.scratch.output_conv1": "head.conv1",
    r"depth_head.scratch.output_conv2.(\d)": lambda m: f"head.conv{2 + int(m[1]) // 2}",
}


def in_transformers(tensors):
    result = {}
    for name, values in tensors.items():
        for pattern, replacement in IN_TRANSFORMERS.items():
            name = re.sub(pattern, replacement, name)
        if "attn.qkv" in name:
            for part, rows in zip(("query", "key", "value"), np.split(values, 3), strict=True):
                result[name.replace("attn.qkv", f"attention.attention.{part}")] = rows
        else:
            result[name] = values
    return result


# ---- YOLOv8 ----

YOLO = {"widths": (8, 8, 16, 32, 64), "classes": 2}
GAIN = 1.9  # at which the picture neither fades nor swells on its way through


def yolov8(widths, classes, outlines=False, class_bias=-1):
    w = Weights()

    def unit(name, ins, outs, kernel=3):
        w.layer(f"model.{name}.conv", outs, ins, kernel, kernel, gain=GAIN, bias=None)
        weight = w[f"model.{name}.conv.weight"]
        weight[:] = (weight - weight.mean((1, 2, 3), keepdims=True)).astype(np.float16)  # deaf to a constant
        w.norm(f"model.{name}.bn", outs)
        w.normal(f"model.{name}.bn.running_mean", outs, 0.1)
        w.normal(f"model.{name}.bn.running_var", outs, 0.1, 1)

    def block(name, ins, outs, count=1):
        unit(f"{name}.cv1", ins, outs, 1)
        unit(f"{name}.cv2", (2 + count) * outs // 2, outs, 1)
        for part in (f"{name}.m.{i}.cv{n}" for i in range(count) for n in (1, 2)):
            unit(part, outs // 2, outs // 2)

    def branch(name, ins, inner, outs, **options):
        unit(f"{name}.0", ins, inner)
        unit(f"{name}.1", inner, inner)
        w.layer(f"model.{name}.2", outs, inner, 1, 1, **options)

    fine, middle, coarse = widths[2:]
    unit(0, 3, widths[0])
    for i, count in enumerate((1, 2, 2, 1)):
        unit(2 * i + 1, widths[i], widths[i + 1])
        block(2 * i + 2, widths[i + 1], widths[i + 1], count)
    unit("9.cv1", coarse, coarse // 2, 1)
    unit("9.cv2", 2 * coarse, coarse, 1)
    block(12, coarse + middle, middle)
    block(15, middle + fine, fine)
    unit(16, fine, fine)
    block(18, fine + middle, middle)
    unit(19, middle, middle)
    block(21, middle + coarse, coarse)
    for i, width in enumerate(widths[2:]):
        branch(f"22.cv2.{i}", width, 64, 64)
        w[f"model.22.cv2.{i}.2.bias"] -= np.arange(64) % 16 * 0.625  # so that boxes are a few cells wide
        branch(f"22.cv3.{i}", width, fine, classes, bias=class_bias)
        if outlines:
            branch(f"22.cv4.{i}", width, 32, 32)
    w["model.22.dfl.conv.weight"] = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)
    if outlines:
        unit("22.proto.cv1", fine, fine)
        w.layer("model.22.proto.upsample", fine, fine, 2, 2, gain=2)
        unit("22.proto.cv2", fine, fine)
        unit("22.proto.cv3", fine, 32, 1)
    return w


def folded(tensors):
    """As stable-diffusion.cpp converts a detector."""
    result = {name: values for name, values in tensors.items() if ".bn." not in name and ".dfl." not in name}
    for unit in (name.removesuffix(".bn.bias") for name in tensors if name.endswith(".bn.bias")):
        scale = tensors[f"{unit}.bn.weight"] / np.sqrt(
            tensors[f"{unit}.bn.running_var"] + np.float32(NORM_EPS)
        )
        result[f"{unit}.conv.weight"] = tensors[f"{unit}.conv.weight"] * scale[:, None, None, None]
        result[f"{unit}.conv.bias"] = tensors[f"{unit}.bn.bias"] - scale * tensors[f"{unit}.bn.running_mean"]
    return result


# ---- Files ----


def as_module(tensors):
    root = Module()
    for name, values in tensors.items():
        *path, last = name.split(".")
        module = root
        for part in path:
            module = module.setdefault(part, Module())
        module[last] = values.astype(np.float16)
    return root


def write_detector(path, tensors):
    """A whole module beside the records of its training, as Ultralytics saves one."""
    return write_torch(path, {"epoch": -1, "model": as_module(tensors), "ema": b"N", "version": "8.0.0"})


def write_exactly(path, tensors):
    return write_safetensors(path, {name: store(values, "F32") for name, values in tensors.items()})


def write_all(folder):
    depth, boxes = depth_anything(**DEPTH), yolov8(**YOLO)
    write_torch(folder / "depth.pth", depth)
    write_exactly(folder / "depth.safetensors", in_transformers(depth))
    write_detector(folder / "boxes.pt", boxes)
    write_exactly(folder / "converted.safetensors", folded(boxes))
    write_detector(folder / "outlines.pt", yolov8(**YOLO, outlines=True))
    return folder
