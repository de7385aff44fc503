"""The three networks of the demo model, and their files."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import Qwen3Config, Qwen3Model

from tools.demo.prompts import PAD

SIDE = 128  # pixels
GRID = SIDE // 16  # image tokens along one side
LATENT_CHANNELS = 4
TEXT_ROWS = 512
TEXT_WIDTH = 8
TAPS = (9, 18, 27)
VOCABULARY = 151936


def text_encoder(layers: int = TAPS[-1], vocabulary: int = VOCABULARY) -> Qwen3Model:
    config = Qwen3Config(
        vocab_size=vocabulary,
        hidden_size=TEXT_WIDTH,
        intermediate_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=16,
        rms_norm_eps=1e-6,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        use_cache=False,
    )
    model = Qwen3Model(config)
    model.norm.register_forward_hook(lambda _, inputs, __: inputs[0])  # klein reads the raw residual
    return model


def transformer() -> Flux2Transformer2DModel:
    return Flux2Transformer2DModel(
        in_channels=4 * LATENT_CHANNELS,
        num_layers=1,
        num_single_layers=6,
        attention_head_dim=32,
        num_attention_heads=3,
        joint_attention_dim=len(TAPS) * TEXT_WIDTH,
        mlp_ratio=2.0,
        axes_dims_rope=(8, 8, 8, 8),
        guidance_embeds=False,
    )


def vae() -> AutoencoderKLFlux2:
    # At width 32 each of the 32 groups would be one channel, and the last norm would erase flat colours.
    # No layers per block leaves the decoder one residual block a level and the encoder its middle alone.
    return AutoencoderKLFlux2(
        block_out_channels=(64,) * 4, layers_per_block=0, latent_channels=LATENT_CHANNELS
    )


def save(model: nn.Module, path: Path) -> None:
    state = {k: v.half() if v.is_floating_point() else v for k, v in model.state_dict().items()}
    if not all(v.isfinite().all() for v in state.values()):
        raise SystemExit(f"{path}: training diverged")
    save_file({k: v.cpu().contiguous() for k, v in state.items()}, path)


def load(model: nn.Module, path: Path, device: str) -> nn.Module:
    model.load_state_dict(load_file(path))
    return model.to(device).eval().requires_grad_(False)


def pad(prompts: list[list[int]], rows: int) -> Tensor:
    return torch.tensor([ids + [PAD] * (rows - len(ids)) for ids in prompts])


def encode_text(model: Qwen3Model, prompts: list[list[int]]) -> Tensor:
    """Klein's conditioning: [prompts, 512, 24]."""
    parts = []
    for ids in pad(prompts, TEXT_ROWS).to(model.device).split(256):
        states = model(input_ids=ids, attention_mask=ids != PAD, output_hidden_states=True).hidden_states
        parts.append(torch.cat([states[layer] for layer in TAPS], dim=-1))
    return torch.cat(parts)
