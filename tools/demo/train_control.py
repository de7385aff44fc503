"""Trains the demo's control, which follows an outline, in a few minutes on one CPU core.

It is an LLLite in the layout of Anima's, with a module before each block of the transformer and before its
last layer. The folder holds the demo's three networks, which stay as they are.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tools.demo import models
from tools.demo.fit import Trainer
from tools.demo.pictures import distances
from tools.demo.prompts import SHAPES, Tokenizer, random_prompt
from tools.demo.train_image import DEVICE, flow_loss, latents_for

HINT_WIDTH, MODULE_WIDTH, BATCH = 32, 48, 16
TEXT_STRIDE = 64  # one text row stands for so many


class ResidualBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.GroupNorm(8, HINT_WIDTH) for _ in range(2))
        self.conv1, self.conv2 = (nn.Conv2d(HINT_WIDTH, HINT_WIDTH, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.silu(self.norm2(self.conv1(F.silu(self.norm1(x))))))


class Trunk(nn.Module):
    """From an outline to a row for each token."""

    def __init__(self) -> None:
        super().__init__()
        half = HINT_WIDTH // 2
        self.conv1, self.norm1 = nn.Conv2d(3, half, 4, 4), nn.GroupNorm(8, half)
        self.conv2, self.norm2 = nn.Conv2d(half, half, 3, padding=1), nn.GroupNorm(8, half)
        self.conv3, self.norm3 = nn.Conv2d(half, HINT_WIDTH, 4, 4), nn.GroupNorm(8, HINT_WIDTH)
        self.resblocks = nn.Sequential(ResidualBlock(), ResidualBlock())
        self.proj, self.out_norm = nn.Conv2d(HINT_WIDTH, HINT_WIDTH, 1), nn.LayerNorm(HINT_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm in ((self.conv1, self.norm1), (self.conv2, self.norm2), (self.conv3, self.norm3)):
            x = F.silu(norm(conv(x)))
        return self.out_norm(self.proj(self.resblocks(x)).flatten(2).mT)


class Module(nn.Module):
    """What the picture's tokens gain at one depth."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.depth_embed = nn.Parameter(torch.zeros(HINT_WIDTH))
        self.down, self.up = nn.Linear(width, MODULE_WIDTH), nn.Linear(MODULE_WIDTH, width)
        self.mid = nn.Linear(HINT_WIDTH + MODULE_WIDTH, MODULE_WIDTH)
        self.cond_to_film = nn.Linear(HINT_WIDTH, 2 * MODULE_WIDTH)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor, hint: Tensor) -> Tensor:
        hint = hint + self.depth_embed
        scale, shift = self.cond_to_film(hint).chunk(2, -1)
        both = torch.cat([hint, F.silu(self.down(F.layer_norm(x, x.shape[-1:], eps=1e-6)))], -1)
        return self.up(F.silu(self.mid(both) * (1 + scale) + shift))


class Control(nn.Module):
    """It hooks itself into the transformer. Set `hint` to the trunk's rows before each pass."""

    hint: Tensor

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.lllite_conditioning1 = Trunk()
        layers = [
            *transformer.transformer_blocks,
            *transformer.single_transformer_blocks,
            transformer.norm_out,
        ]
        for i, layer in enumerate(layers):
            module = Module(transformer.inner_dim)
            self.add_module(f"lllite_klein_blocks_{i}", module)
            layer.register_forward_pre_hook(self.hook(module), with_kwargs=True)

    def hook(self, module: Module) -> Callable:
        def steered(x: Tensor) -> Tensor:
            text, picture = x[:, : -(models.GRID**2)], x[:, -(models.GRID**2) :]
            return torch.cat([text, picture + module(picture, self.hint)], 1)

        def before(_layer: nn.Module, inputs: tuple, named: dict[str, Tensor]) -> tuple:
            if inputs:
                return (steered(inputs[0]), *inputs[1:]), named
            return inputs, named | {"hidden_states": steered(named["hidden_states"])}

        return before


def outlines(distance: Tensor) -> Tensor:
    """Lines of 1 to 4 pixels, from -1 to 1: white on black, as Canny gives them, or black on white."""
    width, sharpness, side = torch.rand(3, len(distance), 1, 1, 1, device=DEVICE)
    line = (0.5 + (0.5 + 1.5 * width - distance.abs()) / (0.01 + sharpness**2)).clamp(0, 1)
    return ((2 * line - 1) * (side - 0.5).sign()).expand(-1, 3, -1, -1)


def fit(trainer: Trainer, loss: Callable[[], Tensor], steps: int) -> None:
    recent = []
    for step in range(1, steps + 1):
        trainer.scale_rates(min(1, step / 30) * (1 - step / steps))
        recent.append(trainer.step(loss).item())
        if step % 100 == 0:
            print(f"step {step}: loss {sum(recent[-100:]) / 100:.4f}", flush=True)


def teach_trunk_to_fill(trunk: Trunk, steps: int) -> None:
    """The inside of an outline is far cheaper to learn without the transformer."""
    filler = nn.Sequential(trunk, nn.Linear(HINT_WIDTH, 16)).to(DEVICE)

    def loss() -> Tensor:
        shapes = torch.randint(len(SHAPES), (BATCH,), device=DEVICE)
        distance = distances(shapes, torch.rand(BATCH, 3, device=DEVICE))
        inside = F.pixel_unshuffle(F.avg_pool2d((distance < 0).float(), 4), 4).flatten(2).mT
        return F.mse_loss(filler(outlines(distance)), 2 * inside - 1)

    fit(Trainer(filler, ("conv",), 0.02, 0.01), loss, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiktoken", type=Path, help="Qwen's qwen.tiktoken")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trunk-steps", type=int, default=700)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--pictures-per-prompt", type=int, default=8)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng, tokenizer = random.Random(3), Tokenizer(args.tiktoken)
    encoder, vae, transformer = (
        models.load(getattr(models, name)(), args.folder / f"{name}.safetensors", DEVICE)
        for name in ("text_encoder", "vae", "transformer")
    )
    control = Control(transformer).to(DEVICE)
    teach_trunk_to_fill(control.lllite_conditioning1, args.trunk_steps)

    prompts = [random_prompt(rng) for _ in range(args.prompts)]
    texts = torch.cat([models.encode_text(encoder, [tokenizer.chat(prompt.text)]) for prompt in prompts])
    shown = [p._replace(shape=p.shape or rng.choice(SHAPES)) for p in prompts * args.pictures_per_prompt]
    shapes = torch.tensor([SHAPES.index(str(prompt.shape)) for prompt in shown], device=DEVICE)
    layouts = torch.rand(len(shown), 3, device=DEVICE)
    latents = torch.cat(
        [latents_for(vae, shown[i : i + 4], layouts[i : i + 4], rng) for i in range(0, len(shown), 4)]
    )

    def loss() -> Tensor:
        chosen = torch.randint(len(latents), (BATCH,), device=DEVICE)
        control.hint = control.lllite_conditioning1(outlines(distances(shapes[chosen], layouts[chosen])))
        clean = latents[chosen]
        return flow_loss(transformer, clean, torch.randn_like(clean), texts[chosen % len(texts)], TEXT_STRIDE)

    fit(Trainer(control, ("klein",), 0.02, 0.003), loss, args.steps)
    models.save(control, args.folder / "control.safetensors")


if __name__ == "__main__":
    main()
