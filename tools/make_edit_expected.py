"""Makes tests/edit/expected: what diffusers, torch and Pillow make, in f32, of tests/edit/edits.py.

    python tools/make_edit_expected.py FOLDER

It needs what make_expected.py does, and in FOLDER the makers' taesd.py (github.com/madebyollin/taesd) and
taehv.py (github.com/madebyollin/taehv).

klein's editing and inpainting come from diffusers' whole pipelines. The other jobs use its networks and its
scheduler, with stable-diffusion.cpp's counts of steps.
"""

import math
import runpy
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import torch.nn.functional as F
from diffusers.image_processor import VaeImageProcessor
from make_expected import Anima, Klein, Krea2, Model, Tokenizers, ancestral_step, load, schedule, to_pixels
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "edit"))

from cases import Case
from edits import EDITS, EXPECTED, LATENT_UPSCALERS, Edit, scene
from tiny_models import weights

LANCZOS = Image.Resampling.LANCZOS


def klein_pipeline(model: Klein, kind: Any) -> Any:
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipeline = kind(
        scheduler=scheduler, vae=model.vae, text_encoder=None, tokenizer=None, transformer=model.dit
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def encode(model: Model, picture: Image.Image) -> Tensor:
    image = VaeImageProcessor().preprocess(picture)
    if isinstance(model, Klein):
        return klein_pipeline(model, diffusers.Flux2KleinPipeline)._encode_vae_image(image, None)[0]
    mean, deviation = (torch.tensor(model.vae.config[f"latents_{k}"]) for k in ("mean", "std"))
    latent = model.vae.encode(image[:, :, None]).latent_dist.mode()[0, :, 0]
    return (latent - mean[:, None, None]) / deviation[:, None, None]


def decode(model: Model, latent: Tensor) -> Image.Image:
    return Image.fromarray(to_pixels(model.decode(latent).permute(1, 2, 0)))


def decode_tiny(makers: Path, family: str, latent: Tensor) -> Image.Image:
    state = weights(family, "tiny")
    if family == "klein":
        decoder = load(runpy.run_path(str(makers / "taesd.py"))["Decoder"](32, use_midblock_gn=True), state)
        image = decoder(diffusers.Flux2KleinPipeline._unpatchify_latents(latent[None]))[0]
    else:
        network = runpy.run_path(str(makers / "taehv.py"))["TAEHV"](None)
        load(network.decoder, {name.removeprefix("decoder."): values for name, values in state.items()})
        (image,) = network.decode_video(latent[None, None], show_progress_bar=False)[0]
    return Image.fromarray(to_pixels(2 * image.permute(1, 2, 0) - 1))


def steps_at(steps: int, strength: float) -> int:
    return min(math.floor(steps * Fraction(str(strength))) + 1, steps)


def run_pipeline(
    model: Klein, edit: Edit, case: Case, kind: Any = diffusers.Flux2KleinPipeline, **options: Any
) -> Any:
    prompts = [model.condition([(text, 1)])[0][None] for text in (case.prompt, case.negative_prompt)]
    options.setdefault("image", [scene(*reference) for reference in edit.references])
    options.setdefault("generator", torch.Generator().manual_seed(case.seed))
    return klein_pipeline(model, kind)(
        prompt_embeds=prompts[0],
        negative_prompt_embeds=prompts[1],
        width=case.width,
        height=case.height,
        num_inference_steps=case.steps,
        guidance_scale=case.cfg_scale,
        **options,
    ).images[0]


def inpaint_by_pipeline(model: Klein, edit: Edit) -> Image.Image:
    """It always shows the model the init picture as a reference, and its strength is the share of steps."""
    assert edit.references == (edit.init,)
    init, mask = scene(*edit.init), edit.mask_picture()
    strength = steps_at(edit.steps, edit.strength) / edit.steps
    kind = diffusers.Flux2KleinInpaintPipeline
    painted = run_pipeline(model, edit, edit.case, kind, image=init, mask_image=mask, strength=strength)
    return Image.composite(painted, init, mask)


def velocity(model: Model, references: list[Tensor], x: Tensor, sigma: Tensor, prompt: Any) -> Tensor:
    if not references:
        return model.velocity(x, sigma, *prompt)
    pipeline, pictures = diffusers.Flux2KleinPipeline, [latent[None] for latent in references]
    rows = model.dit(
        hidden_states=torch.cat([pipeline._pack_latents(latent) for latent in (x[None], *pictures)], dim=1),
        encoder_hidden_states=prompt[0][None],
        timestep=sigma[None],
        img_ids=torch.cat(
            [pipeline._prepare_latent_ids(x[None]), pipeline._prepare_image_ids(pictures)], dim=1
        ),
        txt_ids=pipeline._prepare_text_ids(prompt[0][None]),
    ).sample[0]
    return rows[: x[0].numel()].T.reshape(x.shape)


def sample(
    model: Model, edit: Edit, case: Case, image: Tensor | None, strength: float, mask: Tensor | None = None
) -> Tensor:
    prompts = [model.condition([(text, 1)]) for text in (case.prompt, case.negative_prompt)]
    references = [encode(model, scene(*reference)) for reference in edit.references]
    generator = torch.Generator().manual_seed(case.seed)
    noise = torch.randn(
        model.channels, case.height // model.cell, case.width // model.cell, generator=generator
    )
    sigmas = schedule(case, model.shift)[-1 - steps_at(case.steps, strength) :]
    x = noise if image is None else torch.lerp(image, noise, sigmas[0])
    for sigma, target in zip(sigmas[:-1], sigmas[1:], strict=True):
        conditional, unconditional = (velocity(model, references, x, sigma, prompt) for prompt in prompts)
        v = unconditional + case.cfg_scale * (conditional - unconditional)
        if case.sampler == "euler_a" and target > 0:
            x = ancestral_step(x, v, sigma, target, torch.randn(x.shape, generator=generator))
        else:
            x = x + (target - sigma) * v
        if mask is not None and image is not None:  # as diffusers' inpainting pipelines do
            x = torch.lerp(torch.lerp(image, noise, target), x, mask)
    return x


def inpaint(model: Model, edit: Edit) -> Image.Image:
    init, mask = scene(*edit.init), edit.mask_picture().filter(ImageFilter.GaussianBlur(edit.blur))
    box = (0, 0, *init.size)
    if edit.padding is not None:
        box = VaeImageProcessor.get_crop_region(mask, *edit.size, pad=edit.padding)
    region = init.crop(box)
    levels = torch.tensor(np.array(mask.crop(box).resize(edit.size, Image.Resampling.BILINEAR))) / 255
    image, cells = encode(model, region.resize(edit.size, LANCZOS)), F.max_pool2d(levels[None], model.cell)
    painted = decode(model, sample(model, edit, edit.case, image, edit.strength, cells))
    init.paste(painted.resize(region.size, LANCZOS), box, mask.crop(box))
    return init


def second_pass(model: Model, edit: Edit, draft: Tensor) -> Tensor:
    width, height = edit.hires
    if edit.upscaler in LATENT_UPSCALERS:
        mode, antialias = LATENT_UPSCALERS[edit.upscaler]
        size = (height // model.cell, width // model.cell)
        image = F.interpolate(draft[None], size, mode=mode, antialias=antialias)[0]
    else:
        image = encode(
            model, decode(model, draft).resize(edit.hires, Image.Resampling[edit.upscaler.upper()])
        )
    case = replace(edit.case, width=width, height=height, steps=int(edit.steps / 0.3))
    return sample(model, edit, case, image, 0.3)


def generate(model: Model, edit: Edit, makers: Path) -> Image.Image:
    if edit.mask:
        return inpaint_by_pipeline(model, edit) if isinstance(model, Klein) else inpaint(model, edit)
    if edit.references and not edit.upscaler:
        return run_pipeline(model, edit, edit.case)
    image = None
    if edit.init:  # a whole number of pixels is cut off before scaling, which ImageOps.fit does not do
        init = scene(*edit.init)
        width, height = ImageOps.contain(Image.new("1", edit.size), init.size).size
        left, top = (init.width - width) // 2, (init.height - height) // 2
        image = encode(model, init.crop((left, top, left + width, top + height)).resize(edit.size, LANCZOS))
    latent = sample(model, edit, edit.case, image, edit.strength if edit.init else 1)
    if edit.upscaler:
        latent = second_pass(model, edit, latent)
    return decode_tiny(makers, edit.case.family, latent) if edit.tiny else decode(model, latent)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    text = Tokenizers()
    models: dict[str, Model] = {"klein": Klein(text), "anima": Anima(text), "krea2": Krea2(text)}
    for name, edit in EDITS.items():
        picture = generate(models[edit.case.family], edit, Path(sys.argv[1]))
        picture.save(EXPECTED / f"{name}.png", optimize=True)
        pixels = np.array(picture)
        deviation, clipped = pixels.std((0, 1)).mean(), np.isin(pixels, (0, 255)).mean()
        print(f"{name:28} deviation {deviation:.0f}, {clipped:.1%} clipped")


if __name__ == "__main__":
    main()
