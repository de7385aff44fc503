"""Qwen-Image 2.1 and Qwen3-VL, in the names of ComfyUI's files. family_models.py has their sizes."""

from tiny_models import POINT, SHARP, SQUARE, qwen3


def denoiser(s, width, head_dim, features, blocks):
    s.linear("img_in", width, 64)
    s.norm("txt_in.text_norm.weight", features, 0)
    s.linear("txt_in.in_layer", width, features)
    s.linear("txt_in.out_layer", width, width, 1.5)
    s.linear("time_text_embed.timestep_embedder.linear_1", width, 256, 2)
    s.linear("time_text_embed.timestep_embedder.linear_2", width, width, 1.5)
    s.linear("modulation.1", 4 * width, width)
    for i in range(blocks):
        block = s / f"transformer_blocks.{i}"
        for letter in "qkv":
            block.linear(f"attn.to_{letter}", width, width)
        block.norm("attn.norm_q.weight", head_dim, SHARP)
        block.norm("attn.norm_k.weight", head_dim, SHARP)
        block.linear("attn.to_out.0", width, width, 2)
        block.linear("img_mlp.gate_up", 6 * width, width)
        block.linear("img_mlp.out", width, 3 * width)
    s.linear("norm_out.linear", width, width)
    s.linear("proj_out", 64, width)


def tower(s, features, width, mlp, blocks):
    def norm(s, width):
        s.norm("weight", width)
        s.random("bias", width, 0, 0.2)

    def merger(s, normed):
        norm(s / "norm", normed)
        s.linear("linear_fc1", 4 * width, 4 * width, bias=True)
        s.linear("linear_fc2", features, 4 * width, 1.5, bias=True)

    s = s / "model.visual"
    s.conv("patch_embed.proj", width, 3, (2, 16, 16))
    s.random("pos_embed.weight", (48 * 48, width), 0, 0.7)
    for i in range(blocks):
        block = s / f"blocks.{i}"
        norm(block / "norm1", width)
        block.linear("attn.qkv", 3 * width, width, SHARP, bias=True)
        block.linear("attn.proj", width, width, 0.5, bias=True)
        norm(block / "norm2", width)
        block.linear("mlp.linear_fc1", mlp, width, bias=True)
        block.linear("mlp.linear_fc2", width, mlp, 0.5, bias=True)
    merger(s / "merger", width)
    for i in range(3):
        merger(s / f"deepstack_merger_list.{i}", 4 * width)


def encoder(s, layers, width, heads, kv_heads, head_dim, mlp, *tower_sizes):
    qwen3(s / "model.language_model", layers, width, heads, kv_heads, head_dim, mlp)
    tower(s, width, *tower_sizes)


def autoencoder(s, encoder_width, decoder_width, blocks):
    flat, point, shares = (1, 3, 3), (1, 1, 1), (1, 2, 4, 8, 8)

    def resnet(s, outputs, inputs):
        s.norm("residual.0.gamma", (inputs, *point))
        s.conv("residual.2", outputs, inputs, flat)
        s.norm("residual.3.gamma", (outputs, *point))
        s.conv("residual.6", outputs, outputs, flat)
        if outputs != inputs:
            s.conv("shortcut", outputs, inputs, point)

    def middle(s, width):
        resnet(s / "middle.0", width, width)
        s.norm("middle.1.norm.gamma", (width, 1, 1))
        s.conv("middle.1.to_qkv", 3 * width, width, POINT, SHARP)
        s.conv("middle.1.proj", width, width, POINT)
        resnet(s / "middle.2", width, width)

    def levels(s, way, width, widths, blocks):
        for level, outputs in enumerate(widths):
            layers = s / f"{way}samples.{level}.{way}samples"
            for i in range(blocks):
                resnet(layers / i, outputs, width)
                width = outputs
            if level < 4:
                layers.conv(f"{blocks}.resample.1", width, width, SQUARE, 0.7)
            if level in ((0, 1, 2) if way == "up" else (1, 2, 3)):  # for video, and never run
                layers.conv(f"{blocks}.time_conv", (2 if way == "up" else 1) * width, width, point)
        s.norm("head.0.gamma", (width, *point))

    s.conv("conv1", 128, 128, point, 4)
    s.conv("encoder.conv1", encoder_width, 4, flat)
    levels(s / "encoder", "down", encoder_width, [encoder_width * n for n in shares], blocks)
    middle(s / "encoder", 8 * encoder_width)
    s.conv("encoder.head.2", 128, 8 * encoder_width, flat)

    s.conv("conv2", 64, 64, point, 0.25)
    s.conv("decoder.conv1", 8 * decoder_width, 64, flat)
    middle(s / "decoder", 8 * decoder_width)
    levels(s / "decoder", "up", 8 * decoder_width, [decoder_width * n for n in reversed(shares)], blocks + 1)
    s.conv("decoder.head.2", 4, decoder_width, flat, 0.9)
