"""Measures how often the demo model follows a prompt, through diffusers' own pipeline in float32."""

import argparse
import itertools
import random
from pathlib import Path

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline
from diffusers.utils import make_image_grid
from PIL import Image

from tests.demo.shape_classifier import classify
from tools.demo import models
from tools.demo.prompts import SHAPES, Prompt, Tokenizer, random_prompt

# Wordings that training never produces.
UNSEEN = [
    "show me a {} {}",
    "Could you paint a huge {} {} for my daughter?",
    "{} {}, vector art, trending, 8k, award winning",
    "I would like one shiny {} {}, thanks",
    "logo: {} {}",
]


def prompt_sets(count: int) -> dict[str, list[Prompt]]:
    rng = random.Random(2)
    pairs = list(
        itertools.islice(itertools.cycle(itertools.product(["red", "green", "blue"], SHAPES)), count)
    )
    varied = (random_prompt(rng) for _ in itertools.count())
    return {
        "plain": [Prompt(f"a {c} {s} on a white background", c, s, "white") for c, s in pairs],
        "varied": list(itertools.islice((p for p in varied if p.colour and p.shape), count)),
        "unseen": [Prompt(rng.choice(UNSEEN).format(c, s), c, s, "white") for c, s in pairs],
    }


def report(title: str, prompts: list[Prompt], images: list[Image.Image]) -> None:
    readings = [classify(image) for image in images]
    right = np.array([np.equal(p[1:], r[:3], dtype=object) for p, r in zip(prompts, readings, strict=True)])
    colour, shape, ground = right.sum(0)
    overlaps = [reading.overlap for reading in readings]
    print(
        f"{title}: of {len(right)}, colour {colour}, shape {shape}, background {ground},"
        f" all {right.all(1).sum()}; overlap mean {np.mean(overlaps):.3f}, least {min(overlaps):.3f}",
        flush=True,
    )
    for index in np.flatnonzero(~right.all(1))[:3]:
        print(f"  {prompts[index].text!r}: {readings[index]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiktoken", type=Path, help="Qwen's qwen.tiktoken")
    parser.add_argument("folder", type=Path, help="the three safetensors files")
    parser.add_argument("--count", type=int, default=180, help="pictures for each set of prompts")
    parser.add_argument("--steps", type=int, nargs="+", default=[4])
    parser.add_argument("--sheet", type=Path, help="a contact sheet for the first step count")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = Tokenizer(args.tiktoken)
    encoder = models.load(models.text_encoder(), args.folder / "text_encoder.safetensors", device)
    pipeline = Flux2KleinPipeline(
        scheduler=FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=models.load(models.vae(), args.folder / "vae.safetensors", device),
        transformer=models.load(models.transformer(), args.folder / "transformer.safetensors", device),
        text_encoder=None,
        tokenizer=None,
    )
    pipeline.set_progress_bar_config(disable=True)
    batch = 100 if device == "cuda" else 4

    def generate(prompts: list[Prompt], steps: int, first_seed: int) -> list[Image.Image]:
        images = []
        for start in range(0, len(prompts), batch):
            chats = [tokenizer.chat(prompt.text) for prompt in prompts[start : start + batch]]
            images += pipeline(
                prompt_embeds=models.encode_text(encoder, chats),
                width=models.SIDE,
                height=models.SIDE,
                num_inference_steps=steps,
                guidance_scale=1,
                generator=[torch.Generator().manual_seed(first_seed + start + i) for i in range(len(chats))],
            ).images
        return images

    for steps in args.steps:
        sheet = []
        for number, (name, prompts) in enumerate(prompt_sets(args.count).items()):
            images = generate(prompts, steps, number * args.count)
            report(f"{steps} steps, {name}", prompts, images)
            sheet += images[:27]
        if args.sheet and steps == args.steps[0]:
            make_image_grid(sheet[: len(sheet) // 9 * 9], len(sheet) // 9, 9).save(args.sheet)


if __name__ == "__main__":
    main()
