"""Trains the demo's autoencoder and then its diffusion transformer, on a GPU.

The folder must hold text_encoder.safetensors. A vae.safetensors in it is used as it is, and a
transformer.safetensors is trained further.
"""

import argparse
import math
import random
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from torch import Tensor

from tools.demo import models
from tools.demo.fit import Trainer
from tools.demo.pictures import draw
from tools.demo.prompts import COLOURS, SHAPES, Prompt, Tokenizer, random_prompt

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PALETTE = torch.tensor(list(COLOURS.values()), device=DEVICE) / 127.5 - 1
# [3, 16]: a 2 x 2 chequerboard in each of three latent channels of a token.
CHEQUERS = torch.kron(torch.eye(3, models.LATENT_CHANNELS), torch.tensor([[1.0, -1, -1, 1]])).to(DEVICE)


def mixed_precision() -> torch.autocast:
    """A CUDA graph cannot use the cache, and most CPUs are slow in bf16."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda", cache_enabled=False)


def random_pictures(count: int) -> Tensor:
    colour, ground = PALETTE[torch.randint(len(PALETTE), (2, count), device=DEVICE)]
    ground = ground.masked_fill(torch.rand(count, 1, device=DEVICE) < 0.25, 1.0)  # white
    shape = torch.randint(len(SHAPES), (count,), device=DEVICE)
    return draw(shape, colour, ground, torch.rand_like(colour))


def encode(vae: AutoencoderKLFlux2, pictures: Tensor) -> Tensor:
    """The mean of the posterior, packed: [n, 16, 8, 8]."""
    with mixed_precision():
        return F.pixel_unshuffle(vae.encode(pictures).latent_dist.mode(), 2).float()


def train_vae(args: argparse.Namespace) -> AutoencoderKLFlux2:
    vae = models.vae().to(DEVICE)

    def loss() -> Tensor:
        pictures = random_pictures(args.vae_batch)
        latents = F.pixel_shuffle(encode(vae, pictures), 2)
        # Noise teaches the decoder to forgive the transformer's errors; the penalty holds the latents' scale.
        noise = 0.2 * torch.rand_like(latents[:, :1, :1, :1]) * torch.randn_like(latents)
        with mixed_precision():
            error = vae.decode(latents + noise).sample.float() - pictures
        return error.abs().mean() + 2 * error.square().mean() + 0.02 * (latents.square().mean() - 1).square()

    Trainer(vae, ("block",), 0.012, 0.003).run(loss, args.vae_seconds, graph=args.graph)
    with torch.no_grad():
        latents = torch.cat([encode(vae, random_pictures(args.vae_batch)) for _ in range(100)])
        vae.bn.running_mean.copy_(latents.mean((0, 2, 3)))
        vae.bn.running_var.copy_(latents.var((0, 2, 3)))
    return vae


def latents_for(
    vae: AutoencoderKLFlux2, prompts: list[Prompt], layouts: Tensor, rng: random.Random
) -> Tensor:
    """One picture for each prompt, as the transformer's tokens: [prompts, 64, 16]."""
    names, labels = list(COLOURS), []
    for prompt in prompts:
        colour = prompt.colour or rng.choice([name for name in names if name != prompt.ground])
        shape = prompt.shape or rng.choice(SHAPES)
        labels.append((SHAPES.index(shape), names.index(colour), names.index(prompt.ground)))
    shapes, colours, grounds = torch.tensor(labels, device=DEVICE).T
    columns = (column.split(128) for column in (shapes, PALETTE[colours], PALETTE[grounds], layouts))
    latents = torch.cat([encode(vae, draw(*batch)) for batch in zip(*columns, strict=True)])
    return (latents.flatten(2).mT - vae.bn.running_mean) / (vae.bn.running_var + vae.bn.eps).sqrt()


def couple(noise: Tensor, layout: Tensor) -> Tensor:
    """Makes three directions of the noise [n, 64, 16] equal to the picture's layout [n, 3].

    Both are standard normal, so the noise keeps its distribution. It then decides the size and position,
    which straightens the flow: with independent noise, a few Euler steps join the edges of different shapes.
    The directions are chequerboards, which nearly cancel over a picture's latent.
    """
    directions = CHEQUERS / (4 * noise.shape[1]) ** 0.5
    return noise + ((layout - noise.sum(1) @ directions.T) @ directions)[:, None]


def flow_loss(
    model: Flux2Transformer2DModel, clean: Tensor, noise: Tensor, texts: Tensor, stride: int
) -> Tensor:
    """Flow matching on one text row in every `stride`, each weighted to stand for all of them."""
    cells = torch.arange(models.GRID, device=DEVICE)
    image_ids = F.pad(torch.cartesian_prod(cells, cells), (1, 1))
    rows = torch.arange(0, models.TEXT_ROWS, stride, device=DEVICE)
    rows = rows + torch.randint_like(rows, stride)
    bias = F.pad(torch.full((1, 1, 1, len(rows)), math.log(stride), device=DEVICE), (0, len(image_ids)))
    t = torch.rand(len(clean), device=DEVICE)
    sigma = 5 * t / (1 + 4 * t)  # near the shift of the flux2 schedule at this size
    with mixed_precision():
        velocity = model(
            hidden_states=torch.lerp(clean, noise, sigma[:, None, None]),
            encoder_hidden_states=texts[:, rows],
            timestep=sigma,
            img_ids=image_ids,
            txt_ids=F.pad(rows[:, None], (3, 0)),
            joint_attention_kwargs={"attention_mask": bias} if stride > 1 else None,
        ).sample
    return F.mse_loss(velocity.float(), noise - clean)


def train_transformer(args: argparse.Namespace) -> Flux2Transformer2DModel:
    rng = random.Random(1)
    tokenizer = Tokenizer(args.tiktoken)
    prompts = [random_prompt(rng) for _ in range(args.prompts)]
    encoder = models.load(models.text_encoder(), args.folder / "text_encoder.safetensors", DEVICE)
    texts = models.encode_text(encoder, [tokenizer.chat(prompt.text) for prompt in prompts])
    vae = models.load(models.vae(), args.folder / "vae.safetensors", DEVICE)
    layouts = torch.randn(len(prompts) * args.pictures_per_prompt, 3, device=DEVICE)
    narrowed = 0.5 + args.spread * (torch.special.ndtr(layouts) - 0.5)
    latents = latents_for(vae, prompts * args.pictures_per_prompt, narrowed, rng)

    model = models.transformer().to(DEVICE)
    for name, weight in model.named_parameters():
        if "modulation" in name or name.startswith(("norm_out", "proj_out")):
            torch.nn.init.zeros_(weight)  # adaLN-Zero (Peebles and Xie, 2023)
        elif ".attn.norm_" in name:
            torch.nn.init.constant_(weight, 1.4)  # sharp enough to find an image token among the text
    if (path := args.folder / "transformer.safetensors").exists():
        models.load(model, path, DEVICE).requires_grad_()

    def loss(batch: int, stride: int) -> Tensor:
        chosen = torch.randint(len(latents), (batch,), device=DEVICE)
        clean = latents[chosen]
        noise = torch.randn_like(clean)
        if args.couple:
            noise = couple(noise, layouts[chosen])
        return flow_loss(model, clean, noise, texts[chosen % len(texts)], stride)

    trainer = Trainer(model, ("transformer_blocks",), 0.012, 0.003)
    seconds, share = args.transformer_seconds, args.full_share
    trainer.run(partial(loss, args.batch, 32), (1 - share) * seconds, last=share / 4, graph=args.graph)
    if share:
        trainer.run(partial(loss, args.batch // 2, 1), share * seconds, first=share / 4, graph=args.graph)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiktoken", type=Path, help="Qwen's qwen.tiktoken")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vae-seconds", type=float, default=55)
    parser.add_argument("--vae-batch", type=int, default=16)
    parser.add_argument("--transformer-seconds", type=float, default=110)
    parser.add_argument("--full-share", type=float, default=0.2, help="time spent on all 512 text rows")
    parser.add_argument("--batch", type=int, default=192)
    parser.add_argument("--prompts", type=int, default=8192)
    parser.add_argument("--pictures-per-prompt", type=int, default=24)
    parser.add_argument("--couple", action="store_true", help="let the noise decide size and position")
    parser.add_argument("--spread", type=float, default=1, help="narrows the sizes and positions")
    parser.add_argument("--graph", action=argparse.BooleanOptionalAction, default=DEVICE == "cuda")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)
    if not (args.folder / "vae.safetensors").exists():
        models.save(train_vae(args), args.folder / "vae.safetensors")
    models.save(train_transformer(args), args.folder / "transformer.safetensors")


if __name__ == "__main__":
    main()
