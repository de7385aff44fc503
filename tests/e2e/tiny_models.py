"""Tiny models of each family, with the real files' tensor names and seeded random weights.

    python tests/e2e/tiny_models.py OUTDIR

writes OUTDIR/{klein,anima,krea2}/{dit,encoder,vae}.safetensors. Every value is exact in bf16, and depends
only on its tensor's name and shape. After changing anything here, run tools/make_expected.py.

Widths that the real models happen to share differ here where they can, so that a mix-up shows.
"""

import argparse
import functools
import math
import zlib
from pathlib import Path

import numpy as np
from containers import round_to_bf16, store, write_safetensors

FAMILIES = ("klein", "anima", "krea2")
PARTS = ("dit", "encoder", "vae")
BLOCKS = 2  # of each kind, in every denoiser


class Scope:
    """Adds tensors under a prefix."""

    def __init__(self, tensors, prefix=""):
        self.tensors, self.prefix = tensors, prefix

    def __truediv__(self, name):
        return type(self)(self.tensors, f"{self.prefix}{name}.")

    def random(self, name, shape, mean, deviation):
        """Uniform values. RandomState, unlike Generator, gives the same ones in every numpy version."""
        name = self.prefix + name
        unit = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape) - 0.5
        self.tensors[name] = round_to_bf16(mean + deviation * math.sqrt(12) * unit)

    def norm(self, name, shape, mean=1.0):
        self.random(name, shape, mean, 0.25)

    def linear(self, name, outputs, inputs, gain=1.0, bias=False, kernel=()):
        """`gain` is the ratio of the output's size to the input's. A still image meets one time slice."""
        fan_in = inputs * math.prod(kernel[-2:])
        self.random(f"{name}.weight", (outputs, inputs, *kernel), 0, gain / math.sqrt(fan_in))
        if bias:
            self.random(f"{name}.bias", outputs, 0, 0.2 * min(gain, 1))

    def conv(self, name, outputs, inputs, kernel, gain=1.0):
        self.linear(name, outputs, inputs, gain, True, kernel)


# Norms of queries and keys lie above 1, which makes attention sharp enough for positions and masks to show.
SHARP = 1.3


def qwen3(s, layers, width, heads=6, kv_heads=2, head_dim=16, mlp=64):
    # Prompt weights divide by the mean of the states, so it must not be near zero.
    s.random("embed_tokens.weight", (151936, width), 0.3, 1)
    for i in range(layers):
        layer = s / f"layers.{i}"
        layer.norm("input_layernorm.weight", width)
        layer.linear("self_attn.q_proj", heads * head_dim, width)
        layer.linear("self_attn.k_proj", kv_heads * head_dim, width)
        layer.linear("self_attn.v_proj", kv_heads * head_dim, width)
        layer.norm("self_attn.q_norm.weight", head_dim, SHARP)
        layer.norm("self_attn.k_norm.weight", head_dim, SHARP)
        layer.linear("self_attn.o_proj", width, heads * head_dim, 2 / math.sqrt(layers))
        layer.norm("post_attention_layernorm.weight", width)
        layer.linear("mlp.gate_proj", mlp, width)
        layer.linear("mlp.up_proj", mlp, width)
        layer.linear("mlp.down_proj", width, mlp, 2 / math.sqrt(layers))
    s.norm("norm.weight", width)


def klein_encoder(s):
    qwen3(s / "model", layers=28, width=32)


def anima_encoder(s):
    qwen3(s / "model", layers=4, width=64)


def krea2_encoder(s):
    qwen3(s / "model.language_model", layers=36, width=32)
    tower = s / "model.visual"  # never run, so two of its layers will do
    tower.conv("patch_embed.proj", 8, 3, (2, 16, 16))
    tower.linear("deepstack_merger_list.0.linear_fc1", 32, 32, bias=True)


def klein_dit(s, width=64, head_dim=32, doubles=BLOCKS, singles=BLOCKS, text=32, time=32):
    mlp = 3 * width

    def head_norms(block):
        block.norm("norm.query_norm.scale", head_dim, SHARP)
        block.norm("norm.key_norm.scale", head_dim, SHARP)

    s.linear("img_in", width, 128)
    s.linear("txt_in", width, 3 * text)
    s.linear("time_in.in_layer", width, time, 2)
    s.linear("time_in.out_layer", width, width)
    for stream in ("img", "txt"):
        s.linear(f"double_stream_modulation_{stream}.lin", 6 * width, width)
        for i in range(doubles):
            block = s / f"double_blocks.{i}"
            block.linear(f"{stream}_attn.qkv", 3 * width, width)
            head_norms(block / f"{stream}_attn")
            block.linear(f"{stream}_attn.proj", width, width, 1.5)
            block.linear(f"{stream}_mlp.0", 2 * mlp, width)
            block.linear(f"{stream}_mlp.2", width, mlp)
    s.linear("single_stream_modulation.lin", 3 * width, width)
    for i in range(singles):
        block = s / f"single_blocks.{i}"
        block.linear("linear1", 3 * width + 2 * mlp, width)
        head_norms(block)
        block.linear("linear2", width, width + mlp, 1.5)
    s.linear("final_layer.adaLN_modulation.1", 2 * width, width)
    s.linear("final_layer.linear", 128, width)


def anima_attention(s, output, width, source, head_dim, sharp=SHARP, gain=1.0):
    s.linear("q_proj", width, width)
    s.linear("k_proj", width, source)
    s.linear("v_proj", width, source, gain)
    s.norm("q_norm.weight", head_dim, sharp)
    s.norm("k_norm.weight", head_dim, sharp)
    s.linear(output, width, width, gain)


def anima_adapter(s, width, features=64, head_dim=16, blocks=BLOCKS):
    s.random("embed.weight", (32128, width), 0, 1)
    for i in range(blocks):
        block = s / f"blocks.{i}"
        for name, source in (("self_attn", width), ("cross_attn", features)):
            block.norm(f"norm_{name}.weight", width)
            anima_attention(block / name, "o_proj", width, source, head_dim)
        block.norm("norm_mlp.weight", width)
        block.linear("mlp.0", 4 * width, width, bias=True)
        block.linear("mlp.2", width, 4 * width, bias=True)
    s.linear("out_proj", width, width, bias=True)
    s.norm("norm.weight", width)


def anima_dit(s, width=96, head_dim=32, blocks=BLOCKS, rank=64, adapter=(32,)):
    """`adapter` has the arguments of anima_adapter."""
    text = adapter[0]
    s = s / "net"
    anima_adapter(s / "llm_adapter", *adapter)
    s.linear("x_embedder.proj.1", width, 68)
    s.linear("t_embedder.1.linear_1", width, width)
    s.linear("t_embedder.1.linear_2", 3 * width, width)
    s.norm("t_embedding_norm.weight", width)
    for i in range(blocks):
        block = s / f"blocks.{i}"
        for name in ("self_attn", "cross_attn", "mlp"):
            block.linear(f"adaln_modulation_{name}.1", rank, width)
            block.linear(f"adaln_modulation_{name}.2", 3 * width, rank, 0.5)
        anima_attention(block / "self_attn", "output_proj", width, width, head_dim)
        # The prompt has to be heard among some 500 keys of zero.
        anima_attention(block / "cross_attn", "output_proj", width, text, head_dim, sharp=1.7, gain=1.5)
        block.linear("mlp.layer1", 4 * width, width)
        block.linear("mlp.layer2", width, 4 * width)
    s.linear("final_layer.adaln_modulation.1", rank, width)
    s.linear("final_layer.adaln_modulation.2", 2 * width, rank, 0.5)
    s.linear("final_layer.linear", 64, width)


def krea2_block(s, width, kv_width, head_dim, mlp, gain):
    """Norms are stored minus one."""
    s.norm("prenorm.scale", width, 0)
    for name, outputs in (("wq", width), ("wk", kv_width), ("wv", kv_width), ("gate", width)):
        s.linear(f"attn.{name}", outputs, width)
    s.norm("attn.qknorm.qnorm.scale", head_dim, SHARP - 1)
    s.norm("attn.qknorm.knorm.scale", head_dim, SHARP - 1)
    s.linear("attn.wo", width, width, gain)
    s.norm("postnorm.scale", width, 0)
    s.linear("mlp.gate", mlp, width)
    s.linear("mlp.up", mlp, width)
    s.linear("mlp.down", width, mlp)


def krea2_dit(s, width=256, kv_width=128, head_dim=64, mlp=None, blocks=BLOCKS, fusion=(32, 16, 96), time=96):
    """256 wide, which is the block of a K-quant and the group of ConvRot."""
    text, text_head_dim, text_mlp = fusion
    for i in range(BLOCKS):
        for stack in ("layerwise_blocks", "refiner_blocks"):
            krea2_block(s / f"txtfusion.{stack}.{i}", text, text, text_head_dim, text_mlp, gain=1.5)
    for i in range(blocks):
        krea2_block(s / f"blocks.{i}", width, kv_width, head_dim, mlp or 2 * width, gain=3)
        s.random(f"blocks.{i}.mod.lin", 6 * width, 0, 0.3)
    s.linear("txtfusion.projector", 1, 12)
    s.norm("txtmlp.0.scale", text, 0)
    s.linear("txtmlp.1", width, text, bias=True)
    s.linear("txtmlp.3", width, width, 1.5, bias=True)
    s.linear("first", width, 64, bias=True)
    s.linear("tmlp.0", width, time, bias=True)
    s.linear("tmlp.2", width, width, bias=True)
    s.linear("tproj.1", 6 * width, width, bias=True)
    s.norm("last.norm.scale", width, 0)
    s.random("last.modulation.lin", (2, width), 0, 0.3)
    s.linear("last.linear", 64, width, bias=True)


POINT, SQUARE, CUBE = (1, 1), (3, 3), (3, 3, 3)
PIXEL_GAIN = 0.55  # keeps nearly all pixels inside [-1, 1]


def group_norm(s, width):
    s.norm("weight", width)
    s.random("bias", width, 0, 0.2)


def flux2_resnet(s, outputs, inputs):
    group_norm(s / "norm1", inputs)
    s.conv("conv1", outputs, inputs, SQUARE)
    group_norm(s / "norm2", outputs)
    s.conv("conv2", outputs, outputs, SQUARE)
    if outputs != inputs:
        s.conv("nin_shortcut", outputs, inputs, POINT)


def flux2_middle(s, width):
    flux2_resnet(s / "block_1", width, width)
    group_norm(s / "attn_1.norm", width)
    for name in ("q", "k", "v", "proj_out"):
        s.conv(f"attn_1.{name}", width, width, POINT, SHARP)
    flux2_resnet(s / "block_2", width, width)


def kl_vae(s, channels, widths, blocks, encoder_gain=1, decoder_gain=1):
    """The encoder and decoder of Stable Diffusion and FLUX."""
    encoder, width = s / "encoder", widths[0]
    encoder.conv("conv_in", width, 3, SQUARE)
    for level, outputs in enumerate(widths):
        for i in range(blocks):
            flux2_resnet(encoder / f"down.{level}.block.{i}", outputs, width)
            width = outputs
        if level < 3:
            encoder.conv(f"down.{level}.downsample.conv", width, width, SQUARE)
    flux2_middle(encoder / "mid", width)
    group_norm(encoder / "norm_out", width)
    encoder.conv("conv_out", 2 * channels, width, SQUARE, encoder_gain)

    decoder = s / "decoder"
    decoder.conv("conv_in", width, channels, SQUARE, decoder_gain)
    flux2_middle(decoder / "mid", width)
    for level in (3, 2, 1, 0):
        for i in range(blocks + 1):
            flux2_resnet(decoder / f"up.{level}.block.{i}", widths[level], width)
            width = widths[level]
        if level > 0:
            decoder.conv(f"up.{level}.upsample.conv", width, width, SQUARE, 0.8)
    group_norm(decoder / "norm_out", width)
    decoder.conv("conv_out", 3, width, SQUARE, PIXEL_GAIN)


def flux2_vae(s):
    """One residual block less in each level than the real one."""
    s.tensors["bn.num_batches_tracked"] = np.array(400000, np.int64)
    s.random("bn.running_mean", 128, 0, 0.3)
    s.random("bn.running_var", 128, 3, 1)
    kl_vae(s, 32, (32, 32, 64, 64), 1)
    s.conv("encoder.quant_conv", 64, 64, POINT)
    s.conv("decoder.post_quant_conv", 32, 32, POINT, 0.5)


def qwen_resnet(s, outputs, inputs):
    s.norm("residual.0.gamma", (inputs, 1, 1, 1))
    s.conv("residual.2", outputs, inputs, CUBE)
    s.norm("residual.3.gamma", (outputs, 1, 1, 1))
    s.conv("residual.6", outputs, outputs, CUBE)
    if outputs != inputs:
        s.conv("shortcut", outputs, inputs, (1, 1, 1))


def qwen_ends(s, inputs, first, middle, last, outputs, gain):
    """What encoder and decoder share: the first convolution, the middle and the head."""
    s.conv("conv1", first, inputs, CUBE)
    qwen_resnet(s / "middle.0", middle, middle)
    s.norm("middle.1.norm.gamma", (middle, 1, 1))
    s.conv("middle.1.to_qkv", 3 * middle, middle, POINT, SHARP)
    s.conv("middle.1.proj", middle, middle, POINT)
    qwen_resnet(s / "middle.2", middle, middle)
    s.norm("head.0.gamma", (last, 1, 1, 1))
    s.conv("head.2", outputs, last, CUBE, gain)


def qwen_vae(s, widths=(16, 32, 64, 64)):
    s.conv("conv1", 32, 32, (1, 1, 1))
    s.conv("conv2", 16, 16, (1, 1, 1), 0.4)

    qwen_ends(s / "encoder", 3, widths[0], widths[3], widths[3], 32, 1)
    width = widths[0]
    for level, outputs in enumerate(widths):
        for i in range(2):
            qwen_resnet(s / f"encoder.downsamples.{3 * level + i}", outputs, width)
            width = outputs
        down = s / f"encoder.downsamples.{3 * level + 2}"
        if level < 3:
            down.conv("resample.1", width, width, SQUARE)
        if level in (1, 2):
            down.conv("time_conv", width, width, (3, 1, 1))

    qwen_ends(s / "decoder", 16, width, width, widths[0], 3, PIXEL_GAIN)
    for level, outputs in enumerate(reversed(widths)):
        for i in range(3):
            qwen_resnet(s / f"decoder.upsamples.{4 * level + i}", outputs, width)
            width = outputs
        up = s / f"decoder.upsamples.{4 * level + 3}"
        if level < 2:
            up.conv("time_conv", 2 * width, width, (3, 1, 1))
        if level < 3:
            up.conv("resample.1", width // 2, width, SQUARE, 0.8)
            width //= 2


def tiny_block(s, width, inputs):
    s.conv("conv.0", width, inputs, SQUARE, 1.4)
    s.conv("conv.2", width, width, SQUARE, 1.4)
    s.conv("conv.4", width, width, SQUARE, 0.5)


def tiny_last(s, name, gain):
    s.linear(name, 3, 64, gain, kernel=SQUARE)
    s.random(f"{name}.bias", 3, 0.5, 0.05)


def taef2(s):
    """The decoder at its real size, under the names of taef2_decoder.pth."""
    s.conv("1", 64, 32, SQUARE)
    for number in (3, 4, 5, 8, 9, 10, 13, 14, 15, 18):
        tiny_block(s / number, 64, 64)
    for number in (3, 4, 5):
        s.linear(f"{number}.pool.0", 256, 64, kernel=POINT)
        group_norm(s / f"{number}.pool.1", 256)
        s.linear(f"{number}.pool.3", 64, 256, 0.5, kernel=POINT)
    for number in (7, 12, 17):
        s.linear(number, 64, 64, 0.7, kernel=SQUARE)
    tiny_last(s, "19", 0.7)


def taew2_1(s):
    """The decoder at its real size."""
    s, widths = s / "decoder", (256, 128, 64, 64)
    s.conv("1", widths[0], 16, SQUARE)
    for level, frames in enumerate((1, 2, 2)):
        first, width = 3 + 6 * level, widths[level]
        for number in range(first, first + 3):
            tiny_block(s / number, width, 2 * width)
        s.linear(f"{first + 4}.conv", frames * width, width, kernel=POINT)
        s.linear(first + 5, widths[level + 1], width, kernel=SQUARE)
    tiny_last(s, "22", 0.5)


BUILDERS = {
    "klein": {"dit": klein_dit, "encoder": klein_encoder, "vae": flux2_vae, "tiny": taef2},
    "anima": {"dit": anima_dit, "encoder": anima_encoder, "vae": qwen_vae, "tiny": taew2_1},
    "krea2": {"dit": krea2_dit, "encoder": krea2_encoder, "vae": qwen_vae, "tiny": taew2_1},
}


@functools.cache
def build(builder):
    tensors = {}
    builder(Scope(tensors))
    for values in tensors.values():
        values.flags.writeable = False
    return tensors


def weights(family, part):
    """A new dictionary of shared, read-only arrays, under the original single file's names."""
    return dict(build(BUILDERS[family][part]))


def as_published(family, part):
    """The weights in the real files' types: bf16, but f32 for FLUX.2's autoencoder and much of Krea2."""

    def is_f32(name, values):
        if (family, part) == ("krea2", "dit"):
            return "blocks." not in name or values.ndim == 1
        return (family, part) == ("klein", "vae") and values.dtype.kind == "f"

    return {n: store(v, "F32" if is_f32(n, v) else None) for n, v in weights(family, part).items()}


def write_family(folder, family):
    """Returns the path of each part."""
    return {p: write_safetensors(Path(folder) / f"{p}.safetensors", as_published(family, p)) for p in PARTS}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("outdir", type=Path)
    outdir = parser.parse_args().outdir
    for family in FAMILIES:
        write_family(outdir / family, family)


if __name__ == "__main__":
    main()
